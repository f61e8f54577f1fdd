//! Drains, closing daemons and freezes.

use bourse_protocol::Drain;

use crate::rig::{Machine, Rig};
use crate::updates::{assert_nothing_lost, serving};

const GENTLY: Option<Drain> = Some(Drain { force: false });

fn empty_without_a_gap(rig: &mut Rig, node: usize, seconds: f64) {
    rig.within(seconds, |rig| {
        assert!(rig.serves_all("shop"), "{}", rig.describe());
        rig.nodes[node].guests.is_empty()
    });
    assert_nothing_lost(rig);
}

#[test]
fn a_drained_node_hands_over_all_its_load_before_it_stops() {
    for (seed, (instances, cores)) in
        (0..12).zip([(1, 0.0), (1, 0.005), (0, 0.4), (2, 0.5), (1, 1.7), (2, 2.8)].into_iter().cycle())
    {
        let mut rig = serving(seed, &[1000; 4], instances, cores);
        let node = rig.holders("shop")[0];
        rig.drain(node, GENTLY);
        empty_without_a_gap(&mut rig, node, 8.0);
        assert!(rig.holders("shop").len() >= instances as usize);
    }
}

#[test]
fn a_drained_node_takes_nothing_even_after_a_restart_until_it_is_undrained() {
    let mut rig = serving(1, &[1000; 2], 1, 0.3);
    let node = rig.holders("shop")[0];
    rig.drain(node, GENTLY);
    empty_without_a_gap(&mut rig, node, 5.0);
    rig.restart(node);
    rig.load("shop", 1.8);
    rig.run(20.0);
    assert!(rig.nodes[node].guests.is_empty());
    rig.drain(node, None);
    rig.within(7.0, |rig| rig.serves_all("shop"));
}

#[test]
fn what_fits_nowhere_else_stays_unless_the_drain_is_forced() {
    let mut rig = serving(1, &[1000; 2], 2, 0.3);
    rig.drain(0, GENTLY);
    rig.run(60.0);
    assert_eq!(rig.nodes[0].guests.len(), 1);
    rig.drain(0, Some(Drain { force: true }));
    empty_without_a_gap(&mut rig, 0, 5.0);
}

#[test]
fn a_closing_node_waits_for_a_slow_start_elsewhere_but_not_for_room_that_nobody_has() {
    let mut rig = serving(1, &[1000; 2], 1, 0.3);
    rig.workload("shop").start_time *= 12;
    let first = rig.holders("shop")[0];
    rig.nodes[first].trader.handle_closing(rig.now);
    empty_without_a_gap(&mut rig, first, 15.0);

    rig.nodes[1 - first].trader.handle_closing(rig.now);
    rig.within(4.0, |rig| rig.instances("shop").is_empty());
}

#[test]
fn a_freeze_stops_the_evening_out_of_load() {
    for cluster_wide in [false, true] {
        let freeze = |rig: &mut Rig, frozen| match cluster_wide {
            true => rig.freeze(frozen),
            false => rig.edit("shop", |app| app.frozen = frozen),
        };
        let mut rig = serving(1, &[1000; 2], 2, 0.2);
        freeze(&mut rig, true);
        // Half of this is most of the small node, and little of the large one.
        rig.nodes[0].config.capacity.cpu.0 = 8.0;
        rig.restart(0);
        rig.run(5.0);
        rig.load("shop", 1.6);
        let trades = |rig: &Rig| rig.reports().map(|(_, report)| report.trades.len()).sum::<usize>();
        rig.run(120.0);
        assert_eq!(trades(&rig), 0);
        freeze(&mut rig, false);
        rig.within(5.0, |rig| trades(rig) > 0);
    }
}

#[test]
fn failover_added_capacity_and_drains_go_on_in_a_freeze() {
    let mut rig = serving(1, &[1000; 3], 1, 0.3);
    rig.freeze(true);
    rig.kill(rig.holders("shop")[0]);
    rig.run(0.5);
    rig.within(4.0, |rig| rig.serves_all("shop"));
    rig.load("shop", 1.7);
    rig.run(0.5);
    rig.within(5.0, |rig| rig.serves_all("shop"));

    rig.nodes.push(Machine::new(&mut rig.rng, 1.0, bourse_protocol::Mib(1000)));
    rig.announce();
    let node = rig.holders("shop")[0];
    rig.drain(node, GENTLY);
    rig.within(8.0, |rig| rig.nodes[node].guests.is_empty() && rig.serves_all("shop"));
}
