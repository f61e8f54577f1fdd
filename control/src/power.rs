//! The cluster's goal, and its resting and sleeping nodes.

use bourse_mesh::Survey;
use bourse_protocol::{
    AppSpec, Change, Goal, Member, MemberId, NodeReport, PowerPhase, Profile, Report, Sleeper, Stay, WakeAttempt,
    WakeState,
};
use derive_more::Display;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Error, MemberState, NodeStatus, Problem, Result, Severity, View, words};

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PowerState {
    #[display("emptying")]
    Emptying,
    /// Empty, and taking nothing until it is called.
    #[display("idle")]
    Idle,
    #[display("switching off")]
    SwitchingOff,
    #[display("waking")]
    Waking,
}

pub(crate) fn power_state(survey: &Survey, node: MemberId, report: &NodeReport) -> Option<PowerState> {
    match report.power.phase {
        PowerPhase::Emptying => Some(PowerState::Emptying),
        PowerPhase::Idle => Some(PowerState::Idle),
        PowerPhase::Bequeathing | PowerPhase::SwitchingOff => Some(PowerState::SwitchingOff),
        PowerPhase::Trading => {
            let is_under_way = |(_, attempt): (_, &WakeAttempt)| attempt.state == WakeState::UnderWay;
            (is_asleep(survey, node) && attempts_on(survey, node).any(is_under_way)).then_some(PowerState::Waking)
        }
    }
}

pub(crate) fn is_asleep(survey: &Survey, node: MemberId) -> bool {
    survey.catalogue.sleepers.contains_key(&node) && !survey.reports.contains_key(&node)
}

/// Those that could be woken, each with what it would report.
pub(crate) fn sleepers(survey: &Survey) -> Vec<(Member, NodeReport)> {
    let asleep =
        survey.catalogue.sleepers.iter().filter(|(node, it)| is_asleep(survey, **node) && can_wake(survey, it));
    let woken = |(node, sleeper): (&MemberId, &Sleeper)| {
        let Profile { capacity, labels, runtimes } = sleeper.profile.clone();
        (
            sleeper.member(*node),
            NodeReport { capacity, labels, runtimes, occupancy: sleeper.occupancy, ..NodeReport::default() },
        )
    };
    asleep.map(woken).collect()
}

fn can_wake(survey: &Survey, sleeper: &Sleeper) -> bool {
    node_reports(survey).any(|(_, report)| report.power.means.reach(sleeper.card))
}

fn node_reports(survey: &Survey) -> impl Iterator<Item = (MemberId, &NodeReport)> {
    survey.reports.iter().filter_map(|(node, report)| match report {
        Report::Node(report) => Some((*node, report)),
        _ => None,
    })
}

/// Each with the node that made it.
fn attempts_on(survey: &Survey, sleeper: MemberId) -> impl Iterator<Item = (MemberId, &WakeAttempt)> {
    let all = node_reports(survey).flat_map(|(waker, report)| report.power.wakes.iter().map(move |it| (waker, it)));
    all.filter(move |(_, attempt)| attempt.node == sleeper)
}

impl View {
    /// The change that has a sleeper woken; none if it is up already.
    pub fn wake(&self, node: &NodeStatus) -> Result<Vec<Change>> {
        let refuse = |why: &str| Err(Error::Unwakeable { node: node.name.clone(), why: why.to_owned() });
        match self.survey.catalogue.sleepers.get(&node.id) {
            Some(sleeper) if !can_wake(&self.survey, sleeper) => refuse(NO_WAKER),
            Some(_) => Ok(Vec::from_iter(self.summons(node.id))),
            None if node.state == MemberState::Down => refuse("it is down, and did not switch itself off"),
            None => Ok(Vec::new()),
        }
    }

    /// The change that has `node` woken, if it is listed as a sleeper.
    pub fn summons(&self, node: MemberId) -> Option<Change> {
        let sleeper = Sleeper { wanted: true, ..self.survey.catalogue.sleepers.get(&node)?.clone() };
        Some(Change::SetSleep { node, sleeper: Some(Box::new(sleeper)) })
    }

    /// Whether a node is up, and not on its way to sleep.
    pub(crate) fn is_trading(&self, node: MemberId) -> bool {
        self.report_of(node).is_some_and(|report| report.power.phase == PowerPhase::Trading)
    }

    /// A sleeper that could run `spec`, if no node that is up could.
    pub fn only_sleeper_for(&self, spec: &AppSpec) -> Option<MemberId> {
        let able = || self.open_nodes().filter(|(_, node)| self.can_run(spec, node)).map(|(member, _)| member.id);
        able().next().filter(|_| able().all(|node| self.report_of(node).is_none()))
    }

    /// What is still awaited after [`Self::wake`].
    pub fn wake_pending(&self, node: MemberId) -> Option<String> {
        let name = words::member(&self.survey.roster, node);
        let failure = self.wake_failure(node).map(|failure| format!(" ({failure})")).unwrap_or_default();
        let is_back = self.report_of(node).is_some() && !self.survey.catalogue.sleepers.contains_key(&node);
        (!is_back).then(|| format!("{name} to wake{failure}"))
    }

    fn wake_failure(&self, node: MemberId) -> Option<String> {
        let (waker, failure) = attempts_on(&self.survey, node).find_map(|(by, it)| Some((by, it.failure.as_ref()?)))?;
        Some(format!("{} tried, and {failure}", words::member(&self.survey.roster, waker)))
    }

    pub(crate) fn power_problems(&self) -> Vec<Problem> {
        let problem = |severity, node, text| Problem { severity, app: None, node, text };
        let mut problems = Vec::new();
        for (node, sleeper) in self.survey.catalogue.asleep(&self.survey.roster) {
            let why = if can_wake(&self.survey, sleeper) { self.wake_failure(node) } else { Some(NO_WAKER.to_owned()) };
            let text = why.map(|why| format!("Node {} cannot be woken: {why}", sleeper.name));
            problems.extend(text.map(|text| problem(Severity::Warning, Some(node), text)));
        }
        for (member, report) in self.node_reports() {
            let text = report.power.failure.as_ref().map(|why| format!("Node {} failed to rest: {why}", member.name));
            problems.extend(text.map(|text| problem(Severity::Warning, Some(member.id), text)));
            // The operator meant these to sleep, and only the operator can bring that about.
            if let Some(stay @ (Stay::Unwakeable | Stay::SharesHost { .. })) = &report.power.stays {
                let text = format!("Node {} never switches off, as {stay}", member.name);
                problems.push(problem(Severity::Notice, Some(member.id), text));
            }
        }
        if self.status.goal == Goal::Pack {
            let asleep = self.status.nodes.iter().filter(|node| node.state == MemberState::Asleep).count();
            let nodes = words::count(self.status.nodes.len(), "node");
            problems.push(problem(
                Severity::Notice,
                None,
                format!("The goal is pack, with {asleep} of {nodes} asleep"),
            ));
        }
        problems
    }
}

const NO_WAKER: &str = "no node that is up has a --wake-command, or --wake-on-lan for the network of its --mac";
