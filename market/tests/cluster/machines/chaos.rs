//! Machines under random faults.

use super::*;

/// One mishap, or one thing that an administrator might do whatever the state of the cluster.
fn disturb(rig: &mut Rig) {
    let node = rig.rng.random_range(0..rig.nodes.len());
    match rig.rng.random_range(0..16) {
        choice @ 0..=4 => order(rig, node, choice == 0),
        5 => rig.edit("db", |db| db.revision.0 += 1),
        6 => rig.kill(node),
        7 | 8 => restart(rig, node),
        9 => _ = rig.network.island.insert(rig.nodes[node].config.id),
        10 => rig.nodes[node].stale = rig.nodes[node].stale.take().or_else(|| Some(rig.catalogue.clone())),
        11 => rig.nodes[node].disk_full = true,
        12 => rig.moves.fail_at = Some(Step::ALL[rig.rng.random_range(0..Step::ALL.len())]),
        13 => rig.drain(node, Some(Drain { force: node == 0 })),
        _ => mend(rig),
    }
    rig.announce();
}

fn mend(rig: &mut Rig) {
    rig.network.island.clear();
    rig.moves.fail_at = None;
    for node in 0..rig.nodes.len() {
        (rig.nodes[node].stale, rig.nodes[node].disk_full) = (None, false);
        rig.drain(node, None);
        if !rig.nodes[node].up {
            restart(rig, node);
        }
    }
    rig.announce();
}

#[test]
fn no_mix_of_loss_partitions_crashes_and_orders_runs_it_twice_or_loses_a_write() {
    let mut moves = 0;
    for seed in 0..100 {
        let mut rig = database(seed);
        (rig.network.loss, rig.network.repeats, rig.network.jitter) = (0.3, 0.3, Duration::from_secs(seed % 3));
        for _ in 0..40 {
            disturb(&mut rig);
            let pause = rig.rng.random_range(0.0..2.0_f64).powi(3);
            rig.run(pause);
        }
        moves += rig.moves.completed;

        mend(&mut rig);
        rig.network.loss = 0.0;
        pin(&mut rig, 2);
        rig.within(300.0, |rig| rig.holders("db") == [2] && rig.instances("db").len() == 1);
    }
    assert!(moves > 150, "only {moves} moves");
}
