//! Jobs, in a market with applications, restarts, dead nodes and a bad network.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bourse_market::JobRefusal;
use bourse_protocol::{
    AppSpec, Charter, CharterId, Custody, Drain, Job, JobId, JobMessage, JobOutcome, JobRecord, JobStage, Message, Mib,
    Priority, Schedule, Worth,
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

fn held(rig: &Rig, node: usize, job: JobId) -> &JobRecord {
    &rig.nodes[node].desk.archive.held[&job]
}

fn witness_of(rig: &Rig, job: JobId) -> usize {
    rig.nodes.iter().position(|node| Some(node.config.id) == held(rig, 0, job).progress.witness).unwrap()
}

fn tell(rig: &mut Rig, (from, to): (usize, usize), message: JobMessage) {
    let from = rig.nodes[from].config.id;
    rig.nodes[to].trader.handle_message(rig.now, from, Message::Job(Box::new(message)));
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
        rig.within(1.0, |rig| rig.nodes[0].trader.report(rig.now).jobs.is_empty());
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
    rig.within(1.0, |rig| rig.nodes.iter().all(|node| node.trader.report(rig.now).jobs.is_empty()));
}

#[test]
fn a_job_that_fits_beside_no_minimum_goes_to_an_empty_node_and_holds_up_no_other() {
    let mut rig = Rig::for_jobs(1, &[(4.0, 1000); 2]);
    rig.apply(app("shop", 1.0, 300));
    rig.run(5.0);
    let full = rig.nodes.iter().position(|node| node.trader.report(rig.now).jobs.minimums >= Mib(300)).unwrap();
    let [large, larger, small] = [900, 950, 600].map(|memory| rig.submit(full, job(1.0, memory, 5)));
    rig.within(60.0, |rig| [large, larger, small].iter().all(|job| succeeded(rig, *job)));
    assert_eq!([starts(&rig, large), starts(&rig, larger)], [[1 - full]; 2]);
}

#[test]
fn a_cheap_job_does_not_have_the_room_that_a_valuable_one_could_make() {
    let mut rig = Rig::for_jobs(1, &[(4.0, 1000)]);
    let mut shop = app("shop", 1.0, 400);
    shop.spec.min_instances = 0;
    rig.apply(shop);
    rig.load("shop", 1.0);
    rig.within(20.0, |rig| rig.serves_all("shop"));
    rig.within(20.0, |rig| rig.nodes[0].trader.report(rig.now).jobs.minimums == Mib(0));
    let valuable = |memory| AppSpec { worth: Worth::Priority(Priority(5.0)), ..job(0.5, memory, 600) };
    rig.submit(0, valuable(100));
    rig.run(1.0);
    // It would be worth the shop's memory, but has to wait for the first in any case.
    rig.submit(0, valuable(950));
    let cheap = rig.submit(0, job(0.1, 510, 600));
    rig.run(10.0);
    assert!(starts(&rig, cheap).is_empty() && rig.serves_all("shop"));
}

#[test]
fn a_backlog_of_jobs_leaves_room_for_a_minimum_that_was_turned_away() {
    let mut rig = Rig::for_jobs(1, &[(4.0, 1000)]);
    let jobs = Vec::from_iter((0..100).map(|index| rig.submit(0, job(0.1, 100, 5 + index % 7))));
    rig.run(1.0);
    rig.apply(app("shop", 1.0, 500));
    rig.within(25.0, |rig| rig.nodes[0].guests.values().any(|guest| guest.healthy));
    assert!(!succeeded(&rig, jobs[99]));
}

#[test]
fn a_witness_that_was_replaced_does_not_retry_a_job_that_has_ended() {
    for holder_outlives_its_return in [false, true] {
        let mut rig = Rig::for_jobs(1, &[(1.0, 1000); 3]);
        let batch = rig.submit(0, with_retries(job(1.0, 100, 5)));
        rig.run(1.0);
        let stale = witness_of(&rig, batch);
        rig.kill(stale);
        rig.within(10.0, |rig| succeeded(rig, batch));
        rig.run(1.0);
        if holder_outlives_its_return {
            rig.kill(3 - stale);
            rig.restart(stale);
            rig.run(10.0);
            rig.kill(0);
        } else {
            rig.kill(0);
            rig.restart(stale);
        }
        rig.run(40.0);
        assert_eq!(starts(&rig, batch), [0]);
    }
}

#[test]
fn a_job_that_was_retried_behind_a_partition_is_passed_on_and_not_cancelled() {
    let mut rig = Rig::for_jobs(1, &[(1.0, 1000); 2]);
    let batch = rig.submit(0, with_retries(job(1.0, 100, 60)));
    rig.run(1.0);
    rig.network.island = [rig.nodes[0].config.id].into();
    rig.announce();
    rig.within(25.0, |rig| starts(rig, batch) == [0, 1]);
    rig.network.island.clear();
    rig.announce();
    rig.within(15.0, |rig| held(rig, 0, batch).progress.stage.is_over());
    assert_eq!(held(&rig, 0, batch).progress.stage, JobStage::Passed { to: rig.nodes[1].config.id });
    rig.within(70.0, |rig| succeeded(rig, batch));
}

#[test]
fn a_job_whose_buyer_dies_before_it_answers_has_an_unknown_outcome() {
    let mut rig = Rig::for_jobs(1, &[(1.0, 1000); 2]);
    rig.nodes[1].disk_full = true;
    rig.drain(0, Some(Drain { force: false }));
    let batch = rig.submit(0, job(1.0, 100, 1));
    rig.run(3.0);
    assert!(matches!(held(&rig, 0, batch).progress.stage, JobStage::Passing { .. }));
    rig.kill(1);
    rig.within(20.0, |rig| matches!(outcome(rig, batch), Some(JobOutcome::Unknown { .. })));
    assert!(rig.nodes[0].trader.report(rig.now).jobs.is_empty());
}

#[test]
fn longer_papers_do_not_reopen_a_job_that_has_ended() {
    let mut rig = Rig::for_jobs(1, &[(1.0, 1000); 2]);
    rig.drain(0, Some(Drain { force: false }));
    let batch = rig.submit(0, job(1.0, 100, 1));
    rig.within(10.0, |rig| succeeded(rig, batch));
    let (key, JobRecord { papers, progress, .. }) =
        (rig.nodes[0].desk.key.clone().unwrap(), held(&rig, 0, batch).clone());
    let papers = papers.unwrap().endorsed(&key, rig.nodes[0].config.id, None);
    let papers = papers.endorsed(&key, rig.nodes[1].config.id, Some(rig.nodes[1].trader.job_ticket()));
    tell(&mut rig, (0, 1), JobMessage::Pass { papers, progress });
    rig.run(5.0);
    assert_eq!(starts(&rig, batch), [1]);
}

#[test]
fn a_witness_keeps_no_note_that_is_too_large_or_names_a_new_holder_without_papers() {
    let mut rig = Rig::for_jobs(1, &[(1.0, 1000); 3]);
    let batch = rig.submit(0, job(1.0, 100, 600));
    rig.run(1.0);
    let (witness, mut note) = (witness_of(&rig, batch), held(&rig, 0, batch).clone());
    let other = 3 - witness;
    (note.progress.holder, note.progress.hops) = (rig.nodes[other].config.id, 1);
    tell(&mut rig, (other, witness), JobMessage::Note(note.clone()));
    let job = Arc::make_mut(&mut note.job);
    job.id = JobId(1);
    job.spec.requires.insert("padding".to_owned(), "x".repeat(Job::MAX_BYTES));
    tell(&mut rig, (other, witness), JobMessage::Note(note));
    rig.run(1.0);
    let holders = rig.nodes[witness].desk.archive.witnessed.values().map(|copy| copy.progress.holder);
    assert_eq!(Vec::from_iter(holders), [rig.nodes[0].config.id]);
}

#[test]
fn the_queue_of_a_drained_node_is_spread_over_its_peers() {
    let mut rig = Rig::for_jobs(1, &[(1.0, 1000); 4]);
    rig.drain(0, Some(Drain { force: false }));
    (0..90).for_each(|_| _ = rig.submit(0, job(1.0, 100, 600)));
    rig.within(10.0, |rig| rig.nodes[0].trader.report(rig.now).jobs.is_empty());
    let held = Vec::from_iter(rig.nodes[1..].iter().map(|node| node.desk.archive.held.len()));
    assert!(held.iter().all(|count| (27..=33).contains(count)), "{held:?}");
}
