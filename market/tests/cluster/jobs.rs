//! Jobs, in a market with applications, restarts, dead nodes and a bad network.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bourse_market::JobRefusal;
use bourse_protocol::{
    AppSpec, Charter, CharterId, Custody, Drain, JobId, JobOutcome, JobStage, Priority, Schedule, Worth,
};
use rand::RngExt;

use crate::rig::{Rig, app, job};

fn outcome(rig: &Rig, job: JobId) -> Option<JobOutcome> {
    let records = rig.nodes.iter().filter(|node| node.up).filter_map(|node| node.desk.archive.held.get(&job));
    match &records.max_by_key(|record| record.progress.order())?.progress.stage {
        JobStage::Ended { outcome } => Some(outcome.clone()),
        _ => None,
    }
}

fn succeeded(rig: &Rig, job: JobId) -> bool {
    outcome(rig, job) == Some(JobOutcome::SUCCESS)
}

/// The nodes that have begun it, once for each time.
fn starts(rig: &Rig, job: JobId) -> Vec<usize> {
    let begun = rig.nodes.iter().enumerate().flat_map(|(at, node)| node.desk.begun.iter().map(move |id| (at, id)));
    begun.filter(|(_, id)| **id == job).map(|(at, _)| at).collect()
}

fn with_retries(mut spec: AppSpec) -> AppSpec {
    spec.job.iter_mut().for_each(|terms| terms.retries = 1);
    spec
}

fn granted(rig: &Rig) -> f64 {
    rig.nodes[0].desk.running.values().map(|run| run.grant.cpu.0).sum()
}

#[test]
fn a_job_has_the_idle_cpu_and_yields_it_to_requests_unless_it_is_worth_more() {
    let mut rig = Rig::for_jobs(1, &[(4.0, 1000)]);
    rig.apply(app("shop", 1.0, 100));
    let batch = rig.submit(0, job(1.0, 100, 600));
    rig.within(3.0, |rig| granted(rig) > 3.5);
    rig.load("shop", 3.5);
    rig.within(8.0, |rig| granted(rig) < 0.1);
    rig.run(5.0);
    assert!(rig.serves_all("shop"));

    rig.nodes[0].trader.cancel_job(rig.now, batch);
    rig.submit(0, AppSpec { worth: Worth::Priority(Priority(5.0)), ..job(2.0, 100, 600) });
    rig.within(8.0, |rig| outcome(rig, batch) == Some(JobOutcome::Cancelled) && rig.served("shop") < 2.5);
}

#[test]
fn a_job_starts_though_requests_take_all_the_cpu() {
    let mut rig = Rig::for_jobs(1, &[(1.0, 1000)]);
    rig.apply(app("shop", 1.0, 100));
    rig.load("shop", 3.0);
    rig.run(10.0);
    let batch = rig.submit(0, job(1.0, 100, 1));
    rig.within(3.0, |rig| succeeded(rig, batch));
}

#[test]
fn an_idle_instance_gives_its_memory_to_a_job_but_a_minimum_does_not() {
    let mut rig = Rig::for_jobs(1, &[(4.0, 1000)]);
    let mut idle = app("idle", 1.0, 400);
    (idle.spec.min_instances, idle.spec.keep_warm) = (0, true);
    rig.apply(idle);
    rig.apply(app("shop", 1.0, 400));
    rig.within(10.0, |rig| rig.nodes[0].guests.values().filter(|guest| guest.healthy).count() == 2);
    let (large, fitting) = (rig.submit(0, job(1.0, 700, 1)), rig.submit(0, job(1.0, 500, 1)));
    rig.within(40.0, |rig| succeeded(rig, fitting));
    assert!(starts(&rig, large).is_empty());
    rig.remove("shop");
    rig.within(40.0, |rig| succeeded(rig, large));
}

#[test]
fn an_order_is_honoured_once_even_after_its_job_is_forgotten() {
    let mut rig = Rig::for_jobs(1, &[(100.0, 10_000), (1.0, 100)]);
    rig.kill(1);
    let (first, order) = rig.order(0, job(0.01, 1, 0));
    for _ in 0..2 {
        assert_eq!(rig.nodes[0].trader.submit_jobs(rig.now, vec![order.clone()]), Ok(vec![first]));
        rig.within(1.0, |rig| succeeded(rig, first));
        rig.restart(0);
    }
    assert_eq!(rig.nodes[1].trader.submit_jobs(rig.now, vec![order.clone()]), Err(JobRefusal::Invalid));

    while rig.nodes[0].desk.archive.held.contains_key(&first) {
        (0..100).for_each(|_| _ = rig.submit(0, job(0.01, 1, 0)));
        rig.within(1.0, |rig| !rig.nodes[0].trader.has_jobs());
        rig.run(0.1);
    }
    rig.restart(0);
    assert_eq!(rig.nodes[0].trader.submit_jobs(rig.now, vec![order]), Err(JobRefusal::Stale));
    assert_eq!(starts(&rig, first), [0]);
    assert!(rig.nodes[0].desk.archive.held.len() <= 2000);
}

#[test]
fn nothing_starts_until_it_is_stored() {
    let mut rig = Rig::for_jobs(1, &[(1.0, 1000)]);
    rig.nodes[0].disk_full = true;
    let batch = rig.submit(0, job(1.0, 100, 1));
    rig.run(5.0);
    assert!(starts(&rig, batch).is_empty());
    rig.nodes[0].disk_full = false;
    rig.within(2.0, |rig| succeeded(rig, batch));
}

#[test]
fn a_job_that_waits_moves_to_a_node_that_has_become_free() {
    let mut rig = Rig::for_jobs(1, &[(1.0, 1000); 2]);
    rig.submit(0, job(1.0, 100, 600));
    rig.submit(1, job(1.0, 100, 10));
    rig.run(1.0);
    let waiting = rig.submit(0, job(1.0, 100, 1));
    rig.within(16.0, |rig| succeeded(rig, waiting));
    assert_eq!(starts(&rig, waiting), [1]);
}

#[test]
fn only_a_job_that_asked_is_retried_when_its_node_dies() {
    let mut rig = Rig::for_jobs(1, &[(2.0, 1000); 3]);
    let (once, again) = (rig.submit(0, job(1.0, 100, 5)), rig.submit(0, with_retries(job(1.0, 100, 5))));
    rig.run(1.0);
    rig.kill(0);
    rig.within(25.0, |rig| succeeded(rig, again));
    rig.restart(0);
    rig.run(30.0);
    assert!(matches!(outcome(&rig, once), Some(JobOutcome::Unknown { .. })));
    assert_eq!((starts(&rig, once).len(), starts(&rig, again).len()), (1, 2));
}

#[test]
fn through_loss_repeats_drains_and_restarts_every_job_runs_exactly_once() {
    for seed in 1..=4 {
        let mut rig = Rig::for_jobs(seed, &[(1.0, 1000); 3]);
        (rig.network.loss, rig.network.repeats, rig.network.jitter) = (0.3, 0.3, Duration::from_millis(400));
        let mut jobs = Vec::new();
        for _ in 0..12 {
            let node = rig.rng.random_range(0..3);
            jobs.extend([3, 1, 2].map(|seconds| rig.submit(node, job(1.0, 100, seconds))));
            rig.drain(node, Some(Drain { force: false }));
            for _ in 0..4 {
                let (pause, other) = (rig.rng.random_range(0.05..1.0), rig.rng.random_range(0..3));
                rig.run(pause);
                rig.restart(other);
            }
            rig.drain(node, None);
        }
        rig.within(120.0, |rig| jobs.iter().all(|job| succeeded(rig, *job)));
        assert!(jobs.iter().all(|job| starts(&rig, *job).len() == 1), "seed {seed}");
        let records = rig.nodes.iter().flat_map(|node| node.desk.archive.held.values());
        assert!(records.filter(|record| record.progress.hops > 0).count() >= 5);
    }
}

#[test]
fn the_runs_of_a_schedule_never_overlap_through_moves_partitions_and_restarts() {
    let mut rig = Rig::for_jobs(1, &[(1.0, 1000); 3]);
    let ids: Vec<_> = rig.nodes.iter().map(|node| node.config.id).collect();
    let mut tick = app("tick", 1.0, 0);
    tick.spec = AppSpec { singleton: true, ..job(1.0, 100, 3) };
    let schedule = Schedule { schedule: "*/2 * * * * *".to_owned(), time_zone: "UTC".to_owned() };
    tick.spec.job.iter_mut().for_each(|terms| terms.schedule = Some(schedule.clone()));
    let charter = Charter { first: ids[0], witnesses: BTreeSet::from_iter(ids.clone()), disk: None };
    tick.custody = Some(Custody { id: CharterId(1, 1), charter, home: ids[0] });
    rig.apply(tick);
    rig.run(21.0);
    assert_eq!(rig.nodes[0].desk.begun.len(), 5, "every other time is skipped");

    rig.network.loss = 0.2;
    for _ in 0..30 {
        let [home, cut, restarted] = [0; 3].map(|_| rig.rng.random_range(0..3));
        rig.edit("tick", |tick| tick.custody.iter_mut().for_each(|custody| custody.home = ids[home]));
        rig.network.island = rig.rng.random_bool(0.3).then_some(ids[cut]).into_iter().collect();
        rig.restart(restarted);
        for _ in 0..100 {
            rig.run(0.05);
            assert!(rig.nodes.iter().map(|node| node.desk.running.len()).sum::<usize>() <= 1);
        }
    }
    assert!(rig.nodes.iter().all(|node| node.desk.begun.len() > 1));

    Arc::make_mut(&mut rig.catalogue).jobs.clear();
    rig.announce();
    rig.within(1.0, |rig| rig.nodes.iter().all(|node| !node.trader.has_jobs()));
}
