use std::path::Path;
use std::sync::Arc;

use bourse_control::*;
use bourse_protocol::*;

use crate::fixture::*;

const CHARTER: CharterId = CharterId(5, 0);

fn machines(names: &[&str], settings: &str) -> Manifest {
    let table = |name: &&str| format!("[machine.{name}]\nmemory = '400MiB'\nport = 1\n{settings}\n");
    Manifest::parse(&names.iter().map(table).collect::<String>(), Path::new("/")).unwrap()
}

/// Nodes that run guests, each with 10 GiB of disk.
fn cluster(nodes: usize) -> Fixture {
    let mut cluster = Fixture::new(nodes);
    for node in &mut cluster.nodes {
        node.runtimes[0].kind = RuntimeKind::Vm;
        node.occupancy = Occupancy::empty(Amounts { cpu: 2.0, memory: 1024.0, disk: 10_240.0, ..Amounts::default() });
    }
    cluster
}

fn db() -> AppName {
    "db".parse().unwrap()
}

/// `db` began on n1, whose copy is not yet deleted, and its title is now on n2.
fn moved() -> Fixture {
    let mut cluster = cluster(3);
    let charter = Charter { first: MemberId(1), witnesses: [].into(), disk: Some(Provenance::Image) };
    let custody = Custody { id: CHARTER, charter, home: MemberId(1) };
    let spec = machines(&["db"], "disk = '4GiB'").apps.remove(&db()).unwrap();
    let app = App { custody: Some(custody.clone()), ..App::new(db(), Revision(1), spec) };
    cluster.catalogue.apps.insert(db(), Arc::new(app));
    cluster.catalogue.disks.insert(db(), DiskRecord { custody, deleted: None, backed_up: None, order: None });
    for (node, epoch) in cluster.nodes.iter_mut().zip([1, 2]) {
        node.deeds.insert(db(), Deed { charter: CHARTER, epoch: 2, holder: Some(MemberId(2)) });
        let id = DiskId { machine: db(), charter: CHARTER, epoch };
        node.disks.push(DiskReport { id, size: Mib(4096), allocated: Mib(10), traffic: Amounts::default() });
    }
    cluster
}

fn charters(changes: &[Change]) -> Vec<&Charter> {
    changes
        .iter()
        .filter_map(|it| if let Change::SetCharter { charter, .. } = it { Some(charter) } else { None })
        .collect()
}

#[test]
fn machines_that_are_applied_together_are_spread_and_refused_if_one_has_no_room() {
    let (view, settings) = (cluster(2).view(), "disk = '6GiB'\nimage = 'a'");
    let plan = Plan::new(&machines(&["a", "b"], settings), &view).unwrap();
    assert!(matches!(charters(&plan.changes)[..], [one, other] if one.first != other.first));
    let refusal = check_placeable(&machines(&["a", "b", "c"], settings), &view).unwrap_err().to_string();
    assert!(refusal.ends_with("too little disk space is free on n1 and n2"), "{refusal}");
}

#[test]
fn a_new_machine_needs_something_to_boot_and_the_node_that_it_is_pinned_to() {
    let refusal = |settings| check_placeable(&machines(&["db"], settings), &cluster(2).view()).unwrap_err().to_string();
    assert!(refusal("disk = '1GiB'").contains("needs an `image`"));
    assert!(refusal("disk = '1GiB'\nimage = 'a'\nnode = 'n9'").contains("pinned to n9"));
}

#[test]
fn a_removed_machine_is_given_no_new_disk_even_while_its_node_is_away() {
    let mut cluster = moved();
    cluster.catalogue.apps.clear();
    let smaller = check_placeable(&machines(&["db"], "disk = '1GiB'"), &cluster.view());
    assert!(smaller.unwrap_err().to_string().contains("cannot shrink"));
    assert!(matches!(Plan::new(&manifest("db", ""), &cluster.view()), Err(Error::DiskKept(_))));

    cluster.silent.push("n2");
    let plan = Plan::new(&machines(&["db"], "disk = '4GiB'\nimage = 'a'"), &cluster.view()).unwrap();
    assert!(matches!(plan.changes[..], [Change::Apply { .. }]));
}

#[test]
fn a_drain_moves_a_machine_from_where_its_title_is_or_is_refused() {
    let mut cluster = moved();
    cluster.nodes[0].occupancy.booked.disk = 8000.0;
    let view = cluster.view();
    let changes = drain(&view, view.node("n2").unwrap(), false).unwrap();
    assert!(matches!(&changes[1], Change::MoveMachine(order) if (order.to, order.disk.epoch) == (MemberId(3), 2)));
    assert_eq!(drain(&view, view.node("n1").unwrap(), false).unwrap().len(), 1);

    cluster.nodes[2].occupancy.booked.memory = 1000.0;
    let view = cluster.view();
    let refusal = drain(&view, view.node("n2").unwrap(), false).unwrap_err().to_string();
    assert!(refusal.contains("the machine db cannot move: too little disk space is free on n1"), "{refusal}");
}

#[test]
fn a_release_keeps_the_latest_disk_that_can_be_reached_and_says_what_is_lost() {
    let mut cluster = moved();
    let mut outcomes = Vec::new();
    for lost in ["n3", "n2", "n1"] {
        cluster.silent.retain(|node| *node != "n3");
        cluster.silent.push(lost);
        let Release { changes, loss, .. } = cluster.view().release("db").unwrap();
        let charter = charters(&changes)[0];
        let epoch = if let Some(Provenance::Inherited(disk)) = &charter.disk { disk.epoch } else { 0 };
        outcomes.push((charter.first.0, epoch, loss.is_some()));
    }
    assert_eq!(outcomes, [(2, 2, false), (1, 1, true), (3, 0, true)]);
}

/// Gives `db` a later charter, whose title has yet to be made.
fn recharter(cluster: &mut Fixture, first: u128, disk: Provenance) {
    let charter = Charter { first: MemberId(first), witnesses: [].into(), disk: Some(disk) };
    let custody = Custody { id: CharterId(6, 0), charter, home: MemberId(first) };
    for node in &mut cluster.nodes {
        node.deeds.insert(db(), Deed { charter: custody.id, epoch: 0, holder: None });
    }
    Arc::make_mut(cluster.catalogue.apps.get_mut(&db()).unwrap()).custody = Some(custody.clone());
    cluster.catalogue.disks.get_mut(&db()).unwrap().custody = custody;
}

/// The node and the disk that a release chooses, and whether it warns of a loss.
fn released(cluster: &Fixture) -> (u128, Provenance, bool) {
    let Release { changes, loss, .. } = cluster.view().release("db").unwrap();
    let charter = charters(&changes)[0];
    (charter.first.0, charter.disk.clone().unwrap(), loss.is_some())
}

#[test]
fn a_second_release_passes_over_no_good_disk() {
    let inherited = |epoch| Provenance::Inherited(DiskId { machine: db(), charter: CHARTER, epoch });
    let mut cluster = moved();
    recharter(&mut cluster, 1, inherited(1));
    assert_eq!(released(&cluster), (1, inherited(1), false));
    assert_eq!(cluster.view().status.machines[0].old_disks, ["n2"]);

    cluster.silent.push("n1");
    assert_eq!(released(&cluster), (2, inherited(2), true));
    cluster.catalogue.disks.get_mut(&db()).unwrap().deleted = Some(CHARTER);
    assert_eq!(released(&cluster).1, Provenance::Image);
}

#[test]
fn a_restore_is_not_undone_before_its_disk_is_made() {
    let mut cluster = moved();
    recharter(&mut cluster, 3, Provenance::Backup);
    let pristine =
        machines(&["db"], &format!("disk = '4GiB'\nimage = '{}'", ContentId(Digest([1; 32])).to_source().display()));
    assert!(matches!(Plan::new(&pristine, &cluster.view()), Err(Error::Restoring(_))));
    assert_eq!(released(&cluster), (3, Provenance::Backup, false));

    let id = DiskId { machine: db(), charter: CharterId(6, 0), epoch: 1 };
    cluster.nodes[2].disks.push(DiskReport { id, size: Mib(4096), allocated: Mib(10), traffic: Amounts::default() });
    assert!(Plan::new(&pristine, &cluster.view()).is_ok());
}

#[test]
fn a_disk_grows_only_into_room_on_its_own_node_even_if_its_machine_was_removed() {
    let mut cluster = moved();
    cluster.nodes[1].occupancy.booked.disk = 8192.0;
    for _ in 0..2 {
        let grow = |size| Plan::new(&machines(&["db"], &format!("disk = '{size}'")), &cluster.view());
        assert!(grow("6GiB").is_ok());
        let refusal = grow("7GiB").unwrap_err().to_string();
        assert!(refusal.contains("cannot grow") && refusal.contains("n2 has"), "{refusal}");
        cluster.catalogue.apps.clear();
    }
}

#[test]
fn a_copy_that_never_got_the_title_is_listed_and_not_released_to() {
    let mut cluster = moved();
    let mut stray = cluster.nodes[1].disks[0].clone();
    stray.id.epoch += 1;
    cluster.nodes[2].disks.push(stray);
    assert_eq!(cluster.view().status.machines[0].stray_disks, ["n3"]);
    assert_eq!(released(&cluster).0, 2);
}
