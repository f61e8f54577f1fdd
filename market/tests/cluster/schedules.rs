//! Runs that a schedule misses, and stand-ins for its home.

use std::collections::BTreeSet;
use std::time::Duration;

use bourse_protocol::{AppSpec, Charter, CharterId, Custody, JobTerms, MissCause, Schedule};

use crate::rig::{Rig, app, job, name};

/// Four nodes, of which the first is the home of a job that runs each minute, and the second is too small for it.
fn scheduled(seed: u64, seconds: u64, may_overlap: bool) -> Rig {
    let mut rig = Rig::for_jobs(seed, &[(1.0, 1000), (1.0, 50), (1.0, 1000), (1.0, 1000)]);
    rig.tick = Duration::from_millis(50);
    let schedule = Some(Schedule { schedule: "* * * * *".to_owned(), time_zone: "UTC".to_owned() });
    let terms = JobTerms { schedule, may_overlap, ..JobTerms::default() };
    let mut tick = app("tick", 1.0, 0);
    tick.spec = AppSpec { singleton: true, job: Some(terms), ..job(1.0, 100, seconds) };
    let home = rig.nodes[0].config.id;
    let witnesses = BTreeSet::from_iter(rig.nodes.iter().map(|node| node.config.id));
    tick.custody = Some(Custody { id: CharterId(1, 1), charter: Charter { first: home, witnesses, disk: None }, home });
    rig.apply(tick);
    rig
}

fn until(rig: &mut Rig, second: f64) {
    rig.run(second - rig.now.0.as_secs_f64());
}

/// The latest time that any node says was missed, in seconds.
fn missed(rig: &Rig) -> Option<(i64, MissCause)> {
    let all = rig.reports().filter_map(|(_, report)| report.jobs.missed.get(&name("tick")).copied());
    all.max_by_key(|run| run.at).map(|run| (run.at.as_second(), run.cause))
}

/// The time of each run, in seconds.
fn runs(rig: &Rig) -> Vec<i64> {
    let records = rig.nodes.iter().flat_map(|node| node.desk.archive.held.values());
    let begun = records.filter(|record| record.progress.started.is_some());
    let mut times = Vec::from_iter(begun.map(|record| record.job.submitted.as_second()));
    times.sort_unstable();
    times
}

#[test]
fn a_run_that_is_missed_while_the_home_is_down_is_reported_until_the_next() {
    let mut rig = scheduled(1, 1, false);
    until(&mut rig, 90.0);
    rig.kill(0);
    until(&mut rig, 119.0);
    assert_eq!(missed(&rig), None);
    until(&mut rig, 130.0);
    assert_eq!(missed(&rig), Some((120, MissCause::HomeDown)));

    // The home can tell by itself, where no other node saw that it was down.
    (0..4).for_each(|node| rig.restart(node));
    until(&mut rig, 170.0);
    assert_eq!(missed(&rig), Some((120, MissCause::HomeDown)));
    until(&mut rig, 190.0);
    assert_eq!((missed(&rig), runs(&rig)), (None, vec![60, 180]));
}

#[test]
fn a_run_that_hangs_does_not_stop_the_schedule_unnoticed() {
    let mut rig = scheduled(1, 100_000, false);
    until(&mut rig, 190.0);
    assert_eq!((missed(&rig), runs(&rig)), (Some((180, MissCause::Unfinished)), vec![60]));
}

#[test]
fn a_schedule_that_may_overlap_has_one_run_for_each_time_while_its_home_is_down() {
    for seed in 1..=6 {
        let mut rig = scheduled(seed, 1, true);
        (rig.network.loss, rig.network.repeats, rig.network.jitter) = (0.3, 0.3, Duration::from_millis(400));
        // It goes just before a time, and is noticed just after.
        until(&mut rig, 119.0);
        rig.nodes[0].kill();
        until(&mut rig, 122.0);
        rig.announce();
        until(&mut rig, 270.0);
        rig.restart(0);
        until(&mut rig, 330.0);
        assert_eq!((missed(&rig), runs(&rig)), (None, vec![60, 120, 180, 240, 300]), "seed {seed}");
        assert_eq!(rig.nodes[0].desk.begun.len(), 2);
    }
}
