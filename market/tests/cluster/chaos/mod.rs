//! Whole members under seeded schedules of faults. `BOURSE_SEEDS=FIRST..END` picks the seeds.

mod administrator;
mod checker;
mod promises;
mod schedule;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use self::checker::{Checker, Violation};
use self::schedule::{Schedule, Setting};
use crate::rig::{Daemon, Rig};

const EVENTS: usize = 16;
const ONE_VIEW_WITHIN: Duration = Duration::from_secs(10);
/// An instance that was added for a surge is kept for a minute after it.
const CONVERGES_WITHIN: Duration = Duration::from_secs(120);

struct Trial {
    rig: Rig,
    checker: Checker,
    /// A fault to plant at every tick.
    sabotage: fn(&mut Rig),
}

impl Trial {
    fn run_for(&mut self, time: Duration) -> Result<(), Violation> {
        let until = self.rig.now + time;
        while self.rig.now < until {
            (self.sabotage)(&mut self.rig);
            self.rig.run(self.rig.tick.as_secs_f64() / 2.0);
            self.checker.watch(&self.rig)?;
        }
        Ok(())
    }

    fn reach(&mut self, limit: Duration, goal: fn(&Rig) -> Result<(), Violation>) -> Result<(), Violation> {
        let deadline = self.rig.now + limit;
        while goal(&self.rig).is_err() && self.rig.now < deadline {
            self.run_for(Duration::from_millis(500))?;
        }
        goal(&self.rig)
    }

    fn go(&mut self, schedule: &mut Schedule) -> Result<(), Violation> {
        self.reach(ONE_VIEW_WITHIN, checker::one_view)?;
        administrator::deploy(&mut self.rig);
        self.run_for(Duration::from_secs(3))?;

        for _ in 0..EVENTS {
            let pause = schedule.strike(&mut self.rig);
            self.run_for(pause)?;
        }

        schedule.calm(&mut self.rig);
        self.checker.expect_no_dip(&self.rig);
        self.reach(ONE_VIEW_WITHIN, checker::one_view)?;
        schedule.put_right(&mut self.rig);
        self.reach(CONVERGES_WITHIN, checker::converged)
    }
}

/// On a violation, returns it with the story of the run.
fn run(seed: u64, sabotage: fn(&mut Rig)) -> Result<(), (Violation, String)> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let setting = Setting { planned: rng.random_bool(0.3), roomy: rng.random_bool(0.7) };
    let sizes = vec![(1.0, if setting.roomy { 2000 } else { 250 }); rng.random_range(3..=5)];
    let mut rig = Rig::seeded(seed, &sizes, rng.random_range(1..=2)).with_mesh();
    rig.tick = Duration::from_millis(50);
    let mut schedule = Schedule::new(setting, rng);
    let mut trial = Trial { rig, checker: Checker::new(setting), sabotage };
    let outcome = catch_unwind(AssertUnwindSafe(|| trial.go(&mut schedule)));
    outcome.unwrap_or(Err(Violation::Panicked)).map_err(|violation| {
        let Trial { rig, .. } = trial;
        (violation, format!("{setting:?}\n{}{:.2?}: the violation\n{}", schedule.story, rig.now.0, rig.describe()))
    })
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("BOURSE_SEEDS") else { return 0..200 };
    let (first, end) = range.split_once("..").expect("BOURSE_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_schedule_breaks_an_invariant_and_each_converges() {
    let fails = |seed: &u64| {
        run(*seed, |_| {}).inspect_err(|(violation, story)| println!("seed {seed}: {violation:?}\n{story}")).is_err()
    };
    let failures: Vec<_> = seeds().filter(fails).collect();
    assert!(failures.is_empty(), "these seeds failed: {failures:?}");
}

fn is_caught(sabotage: fn(&mut Rig), expected: fn(&Violation) -> bool) -> bool {
    (0..50).any(|seed| run(seed, sabotage).is_err_and(|(violation, _)| expected(&violation)))
}

#[test]
fn the_checker_catches_a_node_that_fences_itself_on_losing_a_peer() {
    let fence = |rig: &mut Rig| {
        for (node, peer) in rig.nodes.iter_mut().zip(&rig.mesh.peers) {
            if peer.membership.roster().members().any(|member| !member.up) {
                node.trader.handle_catalogue(node.clock.read(rig.now), Arc::default());
            }
        }
    };
    assert!(is_caught(fence, |violation| matches!(violation, Violation::StoppedWithoutCause { .. })));
}

#[test]
fn the_checker_catches_a_disk_that_forgets_a_removal() {
    let forget = |rig: &mut Rig| {
        for member in 0..rig.members() {
            if rig.daemon(member) == Daemon::Gone {
                let records = &mut rig.mesh.peers[member].disk.records;
                records.retain(|record| record.open().is_some_and(|record| record.edits.len() == 1));
            }
        }
    };
    assert!(is_caught(forget, |violation| matches!(violation, Violation::RemovedApplicationReturned { .. })));
}
