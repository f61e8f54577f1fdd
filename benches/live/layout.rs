//! Where a careful operator puts fixed replicas.

use std::cmp::Reverse;

/// The applications on each node, as indices into `loads`, which has the load that is expected of each.
///
/// Memory is filled, except that a node has no use for two replicas of one application: they would share its CPU.
pub fn layout(loads: &[f64], nodes: usize, slots: usize) -> Vec<Vec<usize>> {
    let counts = replica_counts(loads, nodes, slots);
    let replica_load = |app: usize| loads[app] / counts[app] as f64;
    let node_load = |node: &[usize]| node.iter().map(|&app| replica_load(app)).sum::<f64>();

    // Those that need many nodes choose while many have room, and the lightest fill the gaps.
    let mut apps: Vec<usize> = (0..loads.len()).collect();
    apps.sort_by(|&a, &b| loads[b].total_cmp(&loads[a]));
    apps.sort_by_key(|&app| Reverse(counts[app]));

    let mut layout = vec![Vec::new(); nodes];
    for app in apps {
        let mut with_room: Vec<&mut Vec<usize>> = layout.iter_mut().filter(|node| node.len() < slots).collect();
        with_room.sort_by(|a, b| node_load(a).total_cmp(&node_load(b)));
        for node in with_room.into_iter().take(counts[app]) {
            node.push(app);
        }
    }
    layout
}

/// One each, and then each spare slot goes to the application with the most load for each replica.
fn replica_counts(loads: &[f64], nodes: usize, slots: usize) -> Vec<usize> {
    let mut counts = vec![1; loads.len()];
    for _ in loads.len()..nodes * slots {
        let replica_load = |app: usize| loads[app] / counts[app] as f64;
        let not_everywhere = (0..loads.len()).filter(|&app| counts[app] < nodes);
        match not_everywhere.max_by(|&a, &b| replica_load(a).total_cmp(&replica_load(b))) {
            Some(app) => counts[app] += 1,
            None => break,
        }
    }
    counts
}
