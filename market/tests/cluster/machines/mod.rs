//! Machines. The rig itself checks, at every tick, that none runs twice or without a write that it has made.

mod chaos;
mod packing;

use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{
    Amounts, Charter, CharterId, Custody, DiskRecord, Drain, Goal, MachineSpec, Message, Mib, MoveOrder, Occupancy,
    Program, Provenance, RuntimeKind, RuntimeTerms, TitleMessage, TitleStep, VmSpec,
};
use jiff::Timestamp;
use rand::RngExt;

use crate::rig::moves::Step;
use crate::rig::{Rig, app, name};

/// Nodes that run guests, each with 10,000 MiB of disk.
fn cluster(seed: u64, sizes: &[(f64, u64)]) -> Rig {
    let mut rig = Rig::seeded(seed, sizes, 1);
    for node in 0..sizes.len() {
        let runtimes = &mut rig.nodes[node].config.runtimes;
        runtimes.push(RuntimeTerms { kind: RuntimeKind::Vm, ..runtimes[0].clone() });
        restart(&mut rig, node);
    }
    rig
}

fn restart(rig: &mut Rig, node: usize) {
    rig.restart(node);
    give_disk(rig, node, 10_000.0);
}

fn give_disk(rig: &mut Rig, node: usize, disk: f64) {
    rig.nodes[node].trader.handle_host(Occupancy::empty(Amounts { disk, ..Amounts::default() }));
}

/// Starts a machine with a disk of 1,000 MiB on the first node.
fn machine(rig: &mut Rig, called: &str, memory: u64, cores: f64) {
    let (first, witnesses) = (rig.nodes[0].config.id, rig.nodes.iter().map(|node| node.config.id).collect());
    let charter = Charter { first, witnesses, disk: Some(Provenance::Image) };
    let custody = Custody { id: CharterId(1, 0), charter, home: first };
    let mut machine = app(called, 1.0, memory);
    machine.spec.program = Program::Vm(VmSpec { disk: Some(Mib(1000)), ..VmSpec::default() });
    machine.spec.machine = Some(MachineSpec { cpus: 2, ..MachineSpec::default() });
    (machine.spec.singleton, machine.spec.max_instances, machine.custody) = (true, Some(1), Some(custody.clone()));
    let record = DiskRecord { custody, deleted: None, backed_up: None, order: None };
    Arc::make_mut(&mut rig.catalogue).disks.insert(name(called), record);
    let workload = rig.apply(machine);
    (workload.idle_cpu, workload.boot_cpu) = (cores, 0.1);
    rig.within(5.0, |rig| rig.holders(called) == [0]);
}

fn database(seed: u64) -> Rig {
    let mut rig = cluster(seed, &[(1.0, 1000); 3]);
    machine(&mut rig, "db", 400, 0.1);
    rig
}

fn edit_record(rig: &mut Rig, edit: impl FnOnce(&mut DiskRecord)) {
    edit(Arc::make_mut(&mut rig.catalogue).disks.get_mut(&name("db")).unwrap());
    rig.announce();
}

fn order(rig: &mut Rig, node: usize, offline: bool) {
    let disk = rig.nodes.iter().filter_map(|node| node.disk_of(&name("db"))).max();
    let (to, at) = (rig.nodes[node].config.id, Timestamp::UNIX_EPOCH + rig.now.0);
    edit_record(rig, |record| record.order = disk.map(|disk| MoveOrder { disk, to, offline, at }));
}

fn pin(rig: &mut Rig, node: usize) {
    let node = rig.nodes[node].config.id.to_string();
    rig.edit("db", |db| db.spec.machine.as_mut().unwrap().node = Some(node));
}

fn boots(rig: &Rig) -> u32 {
    rig.nodes.iter().map(|node| node.starts).sum()
}

fn disks(rig: &Rig) -> Vec<usize> {
    rig.nodes.iter().map(|node| node.disks.len()).collect()
}

fn setback(rig: &Rig) -> String {
    rig.reports().flat_map(|(_, report)| report.machines).filter_map(|machine| machine.setback).collect()
}

#[test]
fn an_order_moves_it_once_without_a_boot_and_leaves_one_disk() {
    let mut rig = database(1);
    order(&mut rig, 2, false);
    rig.within(5.0, |rig| rig.holders("db") == [2] && disks(rig) == [0, 0, 1]);
    rig.run(60.0);
    assert_eq!((boots(&rig), rig.moves.completed, rig.obstacles("db")), (1, 1, vec![]));
}

#[test]
fn an_offline_move_shuts_it_down_first() {
    let mut rig = database(1);
    order(&mut rig, 1, true);
    rig.within(8.0, |rig| rig.holders("db") == [1] && disks(rig) == [0, 1, 0]);
    assert_eq!((rig.nodes[0].stops, rig.nodes[1].starts), (1, 1));
}

/// Holds the move that has been ordered at `step`, for `seconds`.
fn stall(rig: &mut Rig, step: Step, seconds: u64) {
    rig.within(10.0, |rig| rig.moves.under_way.first().is_some_and(|it| it.next == step));
    rig.moves.under_way[0].due = rig.now + Duration::from_secs(seconds);
}

#[test]
fn room_is_kept_for_as_long_as_an_offline_move_takes_and_no_longer() {
    let mut rig = database(1);
    let booked = |rig: &Rig| rig.nodes[1].trader.occupancy().booked.disk;
    order(&mut rig, 1, true);
    stall(&mut rig, Step::Pause, 200);
    rig.run(190.0);
    assert_eq!(booked(&rig), 1000.0);
    order(&mut rig, 0, false);
    rig.within(80.0, |rig| booked(rig) == 0.0);
}

#[test]
fn a_long_move_does_not_make_its_receiver_sell_a_machine() {
    let mut rig = database(1);
    order(&mut rig, 1, false);
    rig.within(5.0, |rig| rig.holders("db") == [1]);
    machine(&mut rig, "mail", 200, 0.1);
    rig.run(700.0);

    let to = rig.nodes[1].config.id.to_string();
    rig.edit("mail", |mail| mail.spec.machine.as_mut().unwrap().node = Some(to));
    stall(&mut rig, Step::Pause, 200);
    let capacity = Amounts { disk: 10_000.0, ..Amounts::default() };
    rig.nodes[1].trader.handle_host(Occupancy { warn: 0.2, ..Occupancy::empty(capacity) });
    assert!(rig.nodes[1].trader.occupancy().is_hot());
    rig.within(210.0, |rig| rig.holders("mail") == [1]);
    assert_eq!((rig.holders("db"), rig.moves.completed), (vec![1], 2));
    // Heat that outlasts the move does count.
    rig.within(120.0, |rig| rig.holders("db") != [1]);
}

#[test]
fn a_copy_that_never_got_the_title_is_deleted_but_only_on_the_holders_word() {
    let mut rig = database(1);
    order(&mut rig, 1, false);
    stall(&mut rig, Step::Acknowledge, 300);
    rig.run(200.0);
    assert_eq!(disks(&rig), [1, 1, 0]);
    rig.kill(0);
    rig.run(200.0);
    assert_eq!(disks(&rig), [1, 1, 0]);
    order(&mut rig, 0, false);
    restart(&mut rig, 0);
    rig.within(90.0, |rig| rig.holders("db") == [0] && disks(rig) == [1, 0, 0]);
}

#[test]
fn no_node_takes_a_first_title_from_another() {
    let mut rig = database(1);
    let give = TitleMessage { app: name("db"), charter: CharterId(1, 0), step: TitleStep::Give { epoch: 1 } };
    let from = rig.nodes[2].config.id;
    rig.nodes[1].trader.handle_message(rig.now, from, Message::Title(give));
    rig.run(10.0);
    assert_eq!((rig.holders("db"), disks(&rig)), (vec![0], vec![1, 0, 0]));
}

#[test]
fn a_move_that_fails_at_any_step_leaves_it_where_it_was_and_is_given_up() {
    for step in Step::ALL {
        let mut rig = database(1);
        rig.moves.fail_at = Some(step);
        order(&mut rig, 1, false);
        rig.run(120.0);
        let report = &rig.reports().next().unwrap().1.machines[0];
        assert!(report.gave_up && rig.holders("db") == [0] && rig.nodes[1].guests.is_empty(), "{step:?}");
        assert!(step > Step::EndOriginal || boots(&rig) == 1, "{step:?}");
    }
}

#[test]
fn either_node_or_its_daemon_may_die_at_any_moment_of_a_move() {
    for (ticks, victim, power_cut) in
        (0..50).flat_map(|at| [(at, 0, false), (at, 0, true), (at, 1, false), (at, 1, true)])
    {
        let mut rig = database(1);
        rig.network.late = rig.nodes.iter().map(|node| (node.config.id, Duration::from_millis(100))).collect();
        order(&mut rig, 1, false);
        rig.run(f64::from(ticks) * 0.04);
        if power_cut {
            rig.kill(victim);
            rig.run(10.0);
        }
        restart(&mut rig, victim);
        rig.within(90.0, |rig| rig.holders("db") == [1] && disks(rig) == [0, 1, 0]);
    }
}

#[test]
fn an_order_to_stay_calls_a_move_off() {
    let mut rig = database(1);
    order(&mut rig, 1, false);
    rig.run(0.4);
    order(&mut rig, 0, false);
    rig.run(30.0);
    assert_eq!((rig.holders("db"), boots(&rig), rig.moves.completed), (vec![0], 1, 0));
}

#[test]
fn after_its_node_dies_it_waits_for_that_node() {
    let mut rig = database(1);
    rig.kill(0);
    order(&mut rig, 1, false);
    rig.run(600.0);
    assert_eq!(boots(&rig), 1);
    restart(&mut rig, 0);
    rig.within(10.0, |rig| rig.holders("db") == [1]);
}

#[test]
fn a_drained_node_sells_its_machines_to_nodes_with_room_even_under_a_freeze() {
    let mut rig = cluster(1, &[(1.0, 1000), (1.0, 1000), (1.0, 500), (1.0, 500)]);
    give_disk(&mut rig, 1, 900.0);
    ["db", "mail"].into_iter().for_each(|called| machine(&mut rig, called, 400, 0.1));
    rig.freeze(true);
    rig.drain(0, Some(Drain { force: false }));
    rig.within(15.0, |rig| disks(rig) == [0, 0, 1, 1]);
    assert_eq!(boots(&rig), 2);
}

#[test]
fn with_nowhere_to_go_it_runs_on_through_a_drain_and_a_restart_unless_that_is_forced() {
    let mut rig = cluster(1, &[(1.0, 1000), (1.0, 300)]);
    machine(&mut rig, "db", 400, 0.1);
    rig.drain(0, Some(Drain { force: false }));
    restart(&mut rig, 0);
    rig.run(120.0);
    assert_eq!((rig.holders("db"), boots(&rig), &*setback(&rig)), (vec![0], 1, "no other node has room for it"));

    rig.drain(0, Some(Drain { force: true }));
    rig.within(5.0, |rig| rig.instances("db").is_empty());
    rig.drain(0, None);
    rig.within(5.0, |rig| rig.holders("db") == [0]);
}

#[test]
fn a_node_refuses_a_machine_that_would_take_it_past_its_limit_of_load() {
    let mut rig = database(1);
    let capacity = Amounts { disk: 10_000.0, ..Amounts::default() };
    rig.nodes[1].trader.handle_host(Occupancy { warn: 0.1, refuse: 0.1, ..Occupancy::empty(capacity) });
    order(&mut rig, 1, false);
    rig.run(60.0);
    assert!(rig.holders("db") == [0] && setback(&rig).contains("its load would be"), "{}", setback(&rig));
}

/// The first node's CPU is all but full. Of its machines, `db` has the most of that for its memory.
fn hot_node() -> Rig {
    let mut rig = cluster(1, &[(2.0, 4000), (1.0, 4000), (4.0, 4000)]);
    for (called, memory, cores) in [("big", 2000, 0.9), ("db", 400, 0.8), ("idle", 200, 0.2)] {
        machine(&mut rig, called, memory, cores);
    }
    rig
}

#[test]
fn a_node_that_stays_hot_sells_what_relieves_it_most_for_the_least_memory_and_then_rests() {
    let mut rig = hot_node();
    rig.run(45.0);
    assert_eq!(rig.moves.completed, 0);
    rig.within(60.0, |rig| rig.holders("db") == [2]);
    rig.run(900.0);
    assert_eq!((rig.moves.completed, boots(&rig)), (1, 3));
}

#[test]
fn a_hot_node_does_not_copy_machines_for_ever_if_every_move_fails() {
    let mut rig = hot_node();
    rig.moves.fail_at = Some(Step::EndOriginal);
    rig.run(900.0);
    rig.moves.fail_at = None;
    rig.run(300.0);
    assert_eq!((rig.moves.completed, boots(&rig)), (0, 3));
}

#[test]
fn a_short_surge_moves_nothing() {
    let mut rig = hot_node();
    for cores in [0.8, 0.1].repeat(10) {
        rig.workload("db").idle_cpu = cores;
        rig.run(30.0);
    }
    assert_eq!(rig.moves.completed, 0);
}

#[test]
fn a_freeze_or_a_pin_keeps_a_machine_on_a_hot_node() {
    let mut rig = hot_node();
    rig.freeze(true);
    rig.run(300.0);
    assert_eq!(rig.moves.completed, 0);

    pin(&mut rig, 0);
    rig.freeze(false);
    rig.within(60.0, |rig| rig.moves.completed == 1);
    assert_eq!(rig.holders("db"), [0]);
    pin(&mut rig, 1);
    rig.within(10.0, |rig| rig.holders("db") == [1]);
}

#[test]
fn its_disk_is_booked_in_full_and_outlives_it_until_it_is_deleted() {
    let mut rig = database(1);
    let db = rig.app("db").clone();
    rig.run(2.0);
    let occupancy = rig.nodes[0].trader.occupancy();
    assert_eq!((occupancy.booked.disk, occupancy.used.disk), (1000.0, 500.0));

    rig.remove("db");
    rig.run(120.0);
    assert_eq!((rig.instances("db").len(), disks(&rig)), (0, vec![1, 0, 0]));
    rig.apply(db);
    rig.within(5.0, |rig| rig.holders("db") == [0]);

    rig.remove("db");
    edit_record(&mut rig, |record| record.deleted = Some(record.custody.id));
    rig.within(5.0, |rig| disks(rig) == [0, 0, 0]);
}
