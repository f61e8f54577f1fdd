//! What is deployed, and the changes that are made to it.

use bourse_protocol::{AppSpec, Catalogue, Change, Charter, Drain, Listen, Mib, Priority, ProcessSpec, Program, Worth};

use crate::rig::{Rig, name};

/// Its minimum and maximum change.
pub const SHOP: &str = "shop";
/// It needs the service.
pub const BLOG: &str = "blog";
pub const SERVICE: &str = "cache";
pub const SINGLETON: &str = "bank";
/// It may be removed, and is never applied again.
pub const DOOMED: &str = "doomed";
pub const APPS: [&str; 4] = [SHOP, BLOG, SINGLETON, DOOMED];

/// A manifest that differs from every other `version`, so that it needs new instances.
pub fn apply(app: &str, version: usize, min_instances: u32, max_instances: Option<u32>) -> Change {
    let program = Program::Process(ProcessSpec { command: vec![version.to_string()], ..ProcessSpec::default() });
    let mut spec = AppSpec { min_instances, max_instances, ..AppSpec::new(Mib(100), program) };
    match app {
        BLOG => spec.needs = [name(SERVICE)].into(),
        SERVICE => (spec.service, spec.memory) = (Some(Listen::Loopback), Mib(50)),
        // Its home is chosen at random, so it has to outrank whatever is there.
        SINGLETON => {
            (spec.singleton, spec.max_instances, spec.worth) = (true, Some(1), Worth::Priority(Priority(20.0)))
        }
        _ => {}
    }
    Change::Apply { app: name(app), spec: Box::new(spec) }
}

pub fn deploy(rig: &mut Rig) {
    let manifests = APPS.into_iter().chain([SERVICE]).map(|app| apply(app, 0, 1, None));
    rig.publish_all(0, manifests.chain(charter(rig, 0)).collect());
    APPS.into_iter().for_each(|app| rig.load(app, 0.1));
}

pub fn rehome(rig: &Rig, node: usize) -> Change {
    Change::SetHome { app: name(SINGLETON), node: rig.id(node) }
}

/// Gives the singleton a new title, with every node as a witness.
pub fn charter(rig: &Rig, home: usize) -> [Change; 2] {
    let charter =
        Charter { first: rig.id(home), witnesses: rig.nodes.iter().map(|node| node.config.id).collect(), disk: None };
    [Change::SetCharter { app: name(SINGLETON), charter }, rehome(rig, home)]
}

/// Leaves just this node drained, or none, and the singleton with a home elsewhere.
pub fn drain_only(rig: &Rig, catalogue: &Catalogue, node: Option<usize>) -> Vec<Change> {
    let order = |node, drain| Change::SetDrain { node, name: String::new(), drain };
    let mut changes: Vec<_> = catalogue.drains.keys().map(|drained| order(*drained, None)).collect();
    if let Some(node) = node {
        changes.push(order(rig.id(node), Some(Drain { force: false })));
        changes.extend((home(rig, catalogue) == Some(node)).then(|| rehome(rig, (node + 1) % rig.nodes.len())));
    }
    changes
}

/// The singleton's, unless that node has lost its disk.
fn home(rig: &Rig, catalogue: &Catalogue) -> Option<usize> {
    let home = catalogue.apps.get(&name(SINGLETON))?.custody.as_ref()?.home;
    (0..rig.nodes.len()).find(|node| rig.id(*node) == home)
}

/// Does what no member can: settles conflicting drains, and releases a singleton whose title may have gone with a disk.
pub fn put_right(rig: &mut Rig, may_stay_drained: bool, lost_a_disk: bool) {
    let catalogue = rig.mesh.peers[0].ledger.catalogue();
    let drained = (0..rig.nodes.len()).find(|node| may_stay_drained && catalogue.drains.contains_key(&rig.id(*node)));
    let mut changes = drain_only(rig, catalogue, drained);
    if lost_a_disk {
        changes.extend(charter(rig, usize::from(drained == Some(0))));
    }
    if !changes.is_empty() {
        rig.publish_all(0, changes);
    }
}
