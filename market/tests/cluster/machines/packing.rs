//! Machines under the goal `pack`.

use super::*;

/// The first of three nodes has the machine, and is the only one that can switch off.
fn packing_database() -> Rig {
    let mut rig = database(1);
    rig.equip(|node, equipment| equipment.switches_off = node == 0);
    rig.tick = Duration::from_millis(50);
    rig
}

#[test]
fn under_pack_a_node_moves_its_machine_away_before_it_sleeps_and_an_order_wakes_it() {
    let mut rig = packing_database();
    rig.set_goal(Goal::Pack);
    rig.within(120.0, |rig| !rig.nodes[0].up);
    assert_eq!((rig.nodes[0].disk_of(&name("db")), rig.holders("db").len(), boots(&rig)), (None, 1, 1));
    order(&mut rig, 0, false);
    rig.within(15.0, |rig| rig.nodes[0].up);
}

#[test]
fn under_pack_a_pinned_machine_or_a_kept_disk_keeps_its_node_on() {
    let mut rig = packing_database();
    pin(&mut rig, 0);
    rig.set_goal(Goal::Pack);
    rig.run(150.0);
    assert_eq!(rig.holders("db"), [0]);
    rig.remove("db");
    rig.run(150.0);
    assert!(rig.nodes[0].up && rig.nodes[0].disk_of(&name("db")).is_some());
}

#[test]
fn under_pack_no_node_is_made_hot_so_that_another_may_rest() {
    let mut rig = cluster(1, &[(2.0, 1000), (1.0, 1000), (1.0, 1000), (1.0, 300)]);
    ["db", "mail", "wiki"].into_iter().for_each(|called| machine(&mut rig, called, 310, 0.48));
    rig.equip(|node, equipment| equipment.switches_off = node == 0);
    rig.tick = Duration::from_millis(50);
    rig.run(200.0);
    rig.set_goal(Goal::Pack);
    rig.run(200.0);
    assert_eq!((disks(&rig), rig.moves.completed), (vec![1, 1, 1, 0], 2));
}

#[test]
fn under_pack_a_hot_node_with_no_buyer_wakes_one_sleeper_that_would_be_one() {
    let mut rig = cluster(1, &[(2.0, 4000), (1.0, 300), (1.0, 300), (1.0, 300), (0.5, 4000), (2.0, 4000), (2.0, 4000)]);
    ["db", "mail"].into_iter().for_each(|called| machine(&mut rig, called, 400, 0.1));
    rig.equip(|node, equipment| equipment.switches_off = node >= 4);
    rig.tick = Duration::from_millis(50);
    rig.set_goal(Goal::Pack);
    rig.within(200.0, |rig| rig.awake().len() == 4);
    ["db", "mail"].into_iter().for_each(|called| rig.workload(called).idle_cpu = 0.95);
    rig.within(300.0, |rig| rig.awake().len() > 4);
    let woken = rig.awake()[4];
    give_disk(&mut rig, woken, 10_000.0);
    rig.within(15.0, |rig| disks(rig)[woken] == 1);
    rig.run(200.0);
    assert!(woken > 4 && rig.nodes.iter().filter(|node| node.plug.wakes > 0).count() == 1);
}

#[test]
fn under_pack_a_machine_that_must_leave_wakes_no_sleeper_with_too_little_disk() {
    let mut rig = cluster(1, &[(1.0, 1000), (1.0, 300), (1.0, 300), (1.0, 1000), (1.0, 1000)]);
    machine(&mut rig, "db", 400, 0.1);
    [3, 4].into_iter().for_each(|node| give_disk(&mut rig, node, 500.0));
    rig.equip(|node, equipment| equipment.switches_off = node >= 3);
    rig.tick = Duration::from_millis(50);
    rig.set_goal(Goal::Pack);
    rig.within(200.0, |rig| rig.awake().len() == 3);
    rig.drain(0, Some(Drain { force: false }));
    rig.run(60.0);
    assert_eq!(rig.awake(), [0, 1, 2]);
}
