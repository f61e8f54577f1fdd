//! One run: the clock, a world and a policy.

use std::time::Duration;

use bourse_protocol::{AppName, Cores, Moment, Rps};
use serde::Serialize;

use crate::{AppOutcome, Counts, Outcome, Policy, Scenario, Step, Totals, Violation, World};

/// The virtual time between two calls for progress.
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);

/// The healthy instances at the end of a step, as `(node, application, cores in use)`.
#[derive(Debug, PartialEq, Serialize)]
pub struct Plan<'a> {
    pub step: usize,
    pub instances: Vec<(&'a str, &'a AppName, Cores)>,
}

pub struct Simulation<'a> {
    scenario: &'a Scenario,
    world: World<'a>,
    policy: Box<dyn Policy>,
    steps: Vec<Step>,
    /// The readings at the end of the last step.
    totals: Vec<Totals>,
    counts: Counts,
    time_off: Duration,
    /// The readings from which the outcome is counted.
    warm_totals: Vec<Totals>,
}

impl<'a> Simulation<'a> {
    pub fn new(scenario: &'a Scenario, policy: Box<dyn Policy>, seed: u64) -> Self {
        let totals = vec![Totals::default(); scenario.apps.len()];
        Self {
            scenario,
            world: World::new(scenario, policy.retries(), seed),
            policy,
            steps: Vec::new(),
            warm_totals: totals.clone(),
            totals,
            counts: Counts::default(),
            time_off: Duration::ZERO,
        }
    }

    pub fn world(&self) -> &World<'a> {
        &self.world
    }

    /// Plays the next step, telling `progress` the virtual time as it goes. `None` once the scenario is over.
    pub fn step(&mut self, mut progress: impl FnMut(Moment)) -> Result<Option<&Step>, Violation> {
        let Some(rates) = self.scenario.demand.get(self.steps.len()) else { return Ok(None) };
        if self.steps.len() == 1 {
            self.warm_totals.clone_from(&self.totals);
        }
        self.world.set_demand(rates);
        let end = self.world.now() + self.scenario.step();
        while self.world.now() < end {
            self.run_until(end.min(self.world.now() + PROGRESS_PERIOD))?;
            progress(self.world.now());
        }
        self.world.settle();
        let step = self.measure_step();
        self.steps.push(step);
        Ok(self.steps.last())
    }

    /// The plan of the step that was played last.
    pub fn plan(&self) -> Plan<'a> {
        let Scenario { nodes, apps, .. } = self.scenario;
        let instances = self.world.served().map(|it| (nodes[it.node].name.as_str(), &apps[it.app].name, it.cpu));
        Plan { step: self.steps.len().saturating_sub(1), instances: instances.collect() }
    }

    /// Plays the steps that are left.
    pub fn finish(mut self) -> Result<Outcome, Violation> {
        while self.step(|_| ())?.is_some() {}
        let totals = self.totals.iter().zip(&self.warm_totals).map(|(&all, &early)| all - early);
        let apps = self.scenario.apps.iter().zip(totals).map(|(app, totals)| AppOutcome::new(app, totals));
        Ok(Outcome::new(self.scenario, self.steps, apps.collect()))
    }

    fn run_until(&mut self, end: Moment) -> Result<(), Violation> {
        loop {
            let timeout = self.policy.poll_timeout();
            let next = timeout.into_iter().chain(self.world.next_transition()).fold(end, Moment::min);
            self.world.advance(next);
            if next == end {
                return Ok(());
            }
            match self.world.poll_notice() {
                Some(notice) => self.policy.handle_notice(&mut self.world, notice)?,
                None if timeout == Some(next) => self.policy.handle_timeout(&mut self.world)?,
                None => {}
            }
        }
    }

    fn measure_step(&mut self) -> Step {
        let counts = self.world.counts();
        let mut step = Step { counts: counts - std::mem::replace(&mut self.counts, counts), ..Step::default() };
        let time_off = self.world.time_off();
        let nodes_off =
            (time_off - std::mem::replace(&mut self.time_off, time_off)).div_duration_f64(self.scenario.step());
        step.powered = self.scenario.nodes.len() as f64 - nodes_off;
        for (index, (app, before)) in self.scenario.apps.iter().zip(&mut self.totals).enumerate() {
            let totals = self.world.totals(index);
            let Totals { arrived, refused } = totals - std::mem::replace(before, totals);
            let [wanted, unserved] = [arrived, refused].map(|count| app.cores(Rps(count / self.scenario.step_s)));
            step.wanted += wanted;
            step.unserved += unserved;
            step.value_wanted += app.priority * wanted.0;
            step.value_lost += app.priority * unserved.0;
        }
        for served in self.world.served() {
            let app = &self.scenario.apps[served.app];
            step.instances += 1;
            step.value_at_end += app.priority * app.cores(served.rate).0;
        }
        step
    }
}
