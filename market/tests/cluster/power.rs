//! The goal `pack`. The rig itself checks that a node which switches off is empty, and has two heirs.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use bourse_market::{Equipment, steward_of};
use bourse_protocol::{
    Card, Charter, CharterId, Cores, Custody, Goal, Mac, Member, MemberId, Network, PowerPhase, PowerReport,
    Reservation, Revision, Stay, WakeMeans, ZONE_LABEL,
};
use jiff::Timestamp;

use crate::rig::{Rig, app, job, name};

const NODES: usize = 6;

/// Nodes of one core that could all sleep, and a shop that needs half of one. The goal is still `balance`.
fn cluster(seed: u64) -> Rig {
    let mut rig = Rig::seeded(seed, &[(1.0, 1000); NODES], 1);
    rig.tick = Duration::from_millis(50);
    rig.equip(|_, _| ());
    rig.apply(app("shop", 1.0, 100));
    rig.load("shop", 0.5);
    rig.run(5.0);
    rig
}

fn pack(rig: &mut Rig, awake: usize) {
    rig.set_goal(Goal::Pack);
    rig.within(200.0, |rig| rig.awake().len() == awake);
}

fn packed(seed: u64) -> Rig {
    let mut rig = cluster(seed);
    pack(&mut rig, 2);
    rig
}

fn power(rig: &Rig) -> Vec<PowerReport> {
    rig.reports().map(|(_, report)| report.power).collect()
}

fn switchings(rig: &Rig) -> u32 {
    rig.nodes.iter().map(|node| node.plug.switchings).sum()
}

fn wakes(rig: &Rig) -> u32 {
    rig.nodes.iter().map(|node| node.plug.wakes).sum()
}

/// Wake-on-LAN alone, on the network 10.0.`subnet`.0/24.
fn on_lan(equipment: &mut Equipment, subnet: u8) {
    let broadcast = Ipv4Addr::new(10, 0, subnet, 255);
    let network = Some(Network::new(broadcast, Ipv4Addr::new(255, 255, 255, 0)));
    equipment.means = WakeMeans { command: false, lan: Some(broadcast.into()) };
    equipment.card = Some(Card { mac: Mac([2; 6]), network });
}

fn label(rig: &mut Rig, node: usize, key: &str, value: &str) {
    rig.nodes[node].config.labels.insert(key.into(), value.into());
    rig.restart(node);
}

/// The nodes in the order in which they are called. They rest in the reverse.
fn by_id(rig: &Rig) -> Vec<usize> {
    let mut nodes: Vec<_> = (0..NODES).collect();
    nodes.sort_by_key(|node| rig.nodes[*node].config.id);
    nodes
}

#[test]
fn under_balance_nothing_rests() {
    let mut rig = cluster(1);
    rig.run(300.0);
    assert_eq!(rig.awake().len(), NODES);
    assert!(power(&rig).iter().all(|power| (power.phase, &power.stays) == (PowerPhase::Trading, &None)));
}

#[test]
fn work_gathers_without_losing_a_request_even_if_messages_are_lost_and_then_stays_put() {
    for seed in 1..=3 {
        let mut rig = cluster(seed);
        rig.network.loss = 0.05;
        for (other, cores) in [("blog", 0.9), ("wiki", 0.8), ("idle", 0.0)] {
            rig.apply(app(other, 1.0, 200));
            rig.load(other, cores);
        }
        rig.run(20.0);
        let lost = |rig: &Rig| rig.failed() + rig.workloads.values().map(|workload| workload.refused).sum::<f64>();
        let before = lost(&rig);
        pack(&mut rig, 3);
        rig.run(300.0);
        assert_eq!((rig.awake().len(), switchings(&rig), rig.holders("idle").len()), (3, 3, 1), "seed {seed}");
        assert!(lost(&rig) - before < 1.0, "seed {seed} lost {} requests", lost(&rig) - before);
        assert!(power(&rig).iter().all(|power| power.stays == Some(Stay::Demand)));
    }
}

#[test]
fn with_no_power_off_command_nodes_only_empty_and_come_back_at_once() {
    let mut rig = cluster(1);
    rig.equip(|_, equipment| equipment.switches_off = false);
    rig.set_goal(Goal::Pack);
    rig.within(200.0, |rig| power(rig).iter().filter(|power| power.phase == PowerPhase::Idle).count() == NODES - 2);
    rig.run(60.0);
    assert_eq!(switchings(&rig), 0);
    rig.load("shop", 4.5);
    rig.within(Rig::WAKE_TIME.as_secs_f64(), |rig| rig.serves_all("shop"));
}

#[test]
fn a_surge_wakes_as_many_as_it_needs_and_balance_wakes_the_rest() {
    let mut rig = packed(1);
    rig.load("shop", 3.5);
    rig.within(25.0, |rig| rig.serves_all("shop"));
    assert!(rig.awake().len() < NODES);
    rig.set_goal(Goal::Balance);
    rig.within(15.0, |rig| rig.awake().len() == NODES && rig.catalogue.sleepers.is_empty());
}

#[test]
fn a_steady_rise_is_met_by_nodes_that_woke_ahead_of_it() {
    let mut rig = packed(1);
    let before = rig.workload("shop").refused;
    for second in 0..400 {
        rig.load("shop", 0.5 + 0.01 * f64::from(second));
        rig.run(1.0);
        let (supply, demand) = (rig.awake().len() as f64, 0.5 + 0.01 * f64::from(second));
        // A node that was woken only once it was needed would be over a tenth of a core late.
        assert!(supply > demand - 0.03, "{supply} nodes for {demand} cores");
    }
    assert!(rig.workload("shop").refused - before < 100.0, "{} refused", rig.workload("shop").refused - before);
}

#[test]
fn demand_that_swings_across_a_node_does_not_make_it_flap() {
    let mut rig = packed(1);
    for swing in 0..30 {
        rig.load("shop", if swing % 2 == 0 { 2.4 } else { 1.4 });
        rig.run(30.0);
    }
    let boots: Vec<_> = rig.nodes.iter().map(|node| node.config.boot).collect();
    assert!(boots.iter().all(|boots| *boots <= 2) && rig.awake().len() == 3, "{boots:?} {:?}", rig.awake());
}

#[test]
fn a_reservation_wakes_nodes_before_it_begins() {
    let mut rig = packed(1);
    let at = |second| Timestamp::from_second(second).unwrap();
    let reservation = Reservation { from: at(400), until: at(500), cpu: Cores(2.5), instances: 4 };
    rig.edit("shop", |shop| shop.reservations.push(reservation));
    // Its instances are started two minutes ahead.
    rig.run(286.0 - rig.now.0.as_secs_f64());
    assert_eq!(rig.holders("shop").len(), 4, "{}", rig.describe());
}

#[test]
fn a_minimum_with_no_room_wakes_the_node_that_suits_it() {
    let mut rig = cluster(1);
    let special = by_id(&rig)[NODES - 1];
    label(&mut rig, special, "gpu", "yes");
    pack(&mut rig, 2);
    let mut model = app("model", 1.0, 100);
    model.spec.requires.insert("gpu".into(), "yes".into());
    rig.apply(model);
    rig.within(20.0, |rig| rig.holders("model") == [special]);
    assert_eq!(rig.awake().len(), 3);

    for big in ["big1", "big2", "big3", "big4"] {
        rig.apply(app(big, 1.0, 700));
    }
    rig.within(30.0, |rig| ["big1", "big2", "big3", "big4"].iter().all(|big| rig.holders(big).len() == 1));
    let before = switchings(&rig);
    rig.run(600.0);
    assert_eq!((rig.awake().len(), switchings(&rig)), (4, before));
}

#[test]
fn an_update_that_only_a_sleeper_can_run_waits_for_it() {
    let mut rig = cluster(1);
    let special = by_id(&rig)[NODES - 1];
    label(&mut rig, special, "gpu", "yes");
    pack(&mut rig, 2);
    rig.nodes[special].plug.deaf = true;
    rig.update("shop", 2, |shop| _ = shop.spec.requires.insert("gpu".into(), "yes".into()));
    rig.run(25.0);
    rig.nodes[special].plug.deaf = false;
    rig.within(40.0, |rig| rig.app("shop").trial.is_none() && rig.holders("shop") == [special]);
}

#[test]
fn what_no_node_could_cure_wakes_none() {
    let mut rig = packed(1);
    let mut capped = app("capped", 1.0, 100);
    (capped.spec.max_instances, capped.spec.max_cpu) = (Some(1), Some(Cores(0.2)));
    rig.apply(capped);
    rig.load("capped", 0.6);
    rig.apply(app("crashing", 1.0, 100)).broken = Some(Revision(1));
    rig.apply(app("huge", 1.0, 5000));
    rig.run(300.0);
    assert_eq!(wakes(&rig), 0);
}

#[test]
fn an_application_that_crashes_where_its_steward_cannot_see_wakes_none() {
    let mut rig = cluster(1);
    let steward = by_id(&rig)[0];
    (0..NODES).filter(|node| *node != steward).for_each(|node| label(&mut rig, node, "gpu", "yes"));
    pack(&mut rig, 2);
    let is_its_ward = |app: &String| steward_of(&name(app), &rig.roster()) == Some(rig.nodes[steward].config.id);
    let called = (0..).map(|number| format!("model{number}")).find(is_its_ward).unwrap();
    let mut model = app(&called, 1.0, 100);
    model.spec.requires.insert("gpu".into(), "yes".into());
    rig.apply(model).broken = Some(Revision(1));
    rig.run(300.0);
    assert!(rig.nodes[steward].up && !rig.obstacles(&called).is_empty());
    assert_eq!(wakes(&rig), 0);
}

#[test]
fn a_sleeper_that_claims_to_be_huge_does_not_keep_the_others_asleep() {
    let mut rig = packed(1);
    let boaster = by_id(&rig)[2];
    rig.nodes[boaster].plug.deaf = true;
    let sleeper = Arc::make_mut(&mut rig.catalogue).sleepers.get_mut(&rig.nodes[boaster].config.id).unwrap();
    (sleeper.profile.capacity.cpu, sleeper.wake_time) = (Cores(1e9), Duration::from_secs(3600));
    rig.announce();
    rig.load("shop", 3.5);
    rig.within(25.0, |rig| rig.awake().len() > 2);
}

#[test]
fn a_cluster_that_grows_too_large_to_pack_wakes_every_sleeper() {
    let mut rig = packed(1);
    // Not the one that would do the waking, if the other's last pulse were still believed.
    let (roster, second) = (rig.roster(), by_id(&rig)[1]);
    let own = roster.get(rig.nodes[second].config.id).unwrap();
    let newcomers = (0..256).map(|id| Member { id: MemberId(id), ..own.clone() });
    rig.nodes[second].trader.handle_roster(rig.now, Arc::new(roster.members().cloned().chain(newcomers).collect()));
    rig.within(2.0, |rig| rig.nodes.iter().all(|node| node.up || node.plug.wakes > 0));
}

#[test]
fn minimums_keep_their_nodes_and_zones() {
    let mut rig = cluster(1);
    let order = by_id(&rig);
    for (node, zone) in order.iter().zip(["a", "a", "a", "a", "a", "b"]) {
        label(&mut rig, *node, ZONE_LABEL, zone);
    }
    rig.edit("shop", |shop| shop.spec.min_instances = 3);
    pack(&mut rig, 3);
    rig.run(200.0);
    assert_eq!(rig.holders("shop"), rig.awake());
    assert!(rig.awake().len() == 3 && rig.awake().contains(&order[5]));
}

#[test]
fn the_death_of_a_waking_node_is_made_good_by_a_sleeper() {
    let mut rig = packed(1);
    rig.kill(rig.awake()[0]);
    rig.within(15.0, |rig| rig.awake().len() == 2 && rig.serves_all("shop"));
}

#[test]
fn a_node_sleeps_only_while_two_others_could_wake_it() {
    let mut rig = cluster(1);
    let order = by_id(&rig);
    rig.equip(|node, equipment| {
        on_lan(equipment, 1);
        equipment.means.lan.take_if(|_| order[..4].contains(&node));
        equipment.card.take_if(|_| node == order[0]);
    });
    pack(&mut rig, 3);
    rig.run(200.0);
    assert!([order[0], order[4], order[5]].iter().all(|node| rig.nodes[*node].up));
    assert!(power(&rig).iter().all(|power| power.stays.is_some()));
}

#[test]
fn wake_on_lan_keeps_two_wakers_on_each_network() {
    let mut rig = cluster(1);
    let order = by_id(&rig);
    rig.equip(|node, equipment| on_lan(equipment, order[3..].contains(&node).into()));
    pack(&mut rig, 4);
    rig.run(200.0);
    let awake = |nodes: &[usize]| nodes.iter().filter(|node| rig.nodes[**node].up).count();
    assert_eq!((awake(&order[..3]), awake(&order[3..])), (2, 2));
}

#[test]
fn a_host_with_a_dispatcher_stays_on_and_takes_the_work() {
    let mut rig = cluster(1);
    let shared = by_id(&rig)[NODES - 1];
    rig.equip(|node, equipment| equipment.host.extend((node == shared).then_some(IpAddr::from([127, 0, 0, 1]))));
    pack(&mut rig, 2);
    let stays = rig.nodes[shared].trader.report(rig.now).power.stays;
    assert!(rig.nodes[shared].up && matches!(stays, Some(Stay::SharesHost { .. })), "{stays:?}");
}

#[test]
fn a_freeze_stops_packing_but_not_waking() {
    let mut rig = cluster(1);
    rig.freeze(true);
    rig.set_goal(Goal::Pack);
    rig.run(200.0);
    assert!(power(&rig).iter().all(|power| power.stays == Some(Stay::Frozen)));
    rig.freeze(false);
    pack(&mut rig, 2);
    rig.freeze(true);
    rig.load("shop", 2.5);
    rig.within(25.0, |rig| rig.serves_all("shop"));
}

#[test]
fn a_failed_power_off_is_shown_and_tried_ever_more_seldom() {
    let mut rig = cluster(1);
    let broken = by_id(&rig)[NODES - 1];
    rig.nodes[broken].plug.broken_switch = true;
    pack(&mut rig, 3);
    rig.run(1500.0);
    let report = rig.nodes[broken].trader.report(rig.now).power;
    assert_eq!((report.failure.as_deref(), rig.nodes[broken].plug.switchings), (Some("exit status 1"), 2));

    let is_listed = |rig: &Rig| rig.catalogue.sleepers.contains_key(&rig.nodes[broken].config.id);
    assert!(report.phase == PowerPhase::Idle && is_listed(&rig));
    rig.load("shop", 2.5);
    rig.within(10.0, |rig| rig.holders("shop").contains(&broken) && !is_listed(rig));
}

#[test]
fn a_host_that_goes_off_late_has_taken_no_work_and_is_woken() {
    let mut rig = cluster(1);
    let late = by_id(&rig)[NODES - 1];
    rig.nodes[late].plug.broken_switch = true;
    pack(&mut rig, 3);
    rig.load("shop", 5.5);
    rig.run(300.0);
    assert!(rig.awake().len() == NODES && rig.nodes[late].guests.is_empty());
    rig.kill(late);
    rig.within(30.0, |rig| rig.holders("shop").contains(&late));
}

#[test]
fn a_failed_wake_is_shown_and_another_sleeper_or_waker_takes_over() {
    let mut rig = packed(1);
    let order = by_id(&rig);
    rig.nodes[order[2]].plug.deaf = true;
    rig.load("shop", 2.5);
    rig.within(80.0, |rig| rig.serves_all("shop"));
    rig.within(80.0, |rig| power(rig).iter().flat_map(|power| &power.wakes).any(|wake| wake.failure.is_some()));

    let mut rig = packed(1);
    rig.nodes[order[0]].plug.broken_waker = true;
    rig.load("shop", 2.5);
    rig.within(60.0, |rig| rig.serves_all("shop"));
}

#[test]
fn a_charter_wakes_its_sleeping_witnesses_and_its_home_then_stays_on() {
    let mut rig = packed(1);
    let home = by_id(&rig)[NODES - 1];
    let (id, witnesses) = (rig.nodes[home].config.id, rig.nodes.iter().map(|node| node.config.id).collect());
    let mut bank = app("bank", 1.0, 100);
    bank.custody =
        Some(Custody { id: CharterId(1, 0), charter: Charter { first: id, witnesses, disk: None }, home: id });
    (bank.spec.singleton, bank.spec.max_instances) = (true, Some(1));
    rig.apply(bank);
    rig.within(40.0, |rig| rig.holders("bank") == [home]);
    pack(&mut rig, 2);
    assert_eq!(rig.nodes[home].trader.report(rig.now).power.stays, Some(Stay::Bound { app: name("bank") }));
    assert_eq!(rig.holders("bank"), [home]);
}

#[test]
fn a_job_that_waits_wakes_no_sleeper_with_too_few_cores_for_it() {
    let mut rig = Rig::for_jobs(1, &[(16.0, 1000), (16.0, 1000), (4.0, 1000), (4.0, 1000), (4.0, 1000)]);
    rig.tick = Duration::from_millis(50);
    rig.equip(|node, equipment| equipment.switches_off = node >= 2);
    pack(&mut rig, 2);
    for node in [0, 1, 0, 1] {
        rig.submit(node, job(16.0, 100, 600));
    }
    rig.run(120.0);
    assert_eq!((rig.awake(), wakes(&rig)), (vec![0, 1], 0));
}

#[test]
fn jobs_that_only_some_sleepers_could_run_wake_as_many_of_those_as_they_need_together() {
    let mut rig = Rig::for_jobs(1, &[(8.0, 1000), (8.0, 1000), (8.0, 1000), (8.0, 1000), (8.0, 1000), (4.0, 1000)]);
    rig.tick = Duration::from_millis(50);
    rig.equip(|node, equipment| equipment.switches_off = node >= 2);
    pack(&mut rig, 2);
    (0..4).for_each(|_| _ = rig.submit(0, job(6.0, 100, 600)));
    let running = |rig: &Rig| rig.nodes.iter().map(|node| node.desk.running.len()).sum::<usize>();
    rig.within(1.8 * Rig::WAKE_TIME.as_secs_f64(), |rig| rig.awake().len() == 4);
    rig.run(60.0);
    assert_eq!((running(&rig), rig.awake().len(), rig.nodes[5].up), (4, 4, false));
}
