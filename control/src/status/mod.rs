//! The status document: what `bourse status --json` prints and `/api/v1/status` serves.

mod apps;
mod document;
mod members;
mod orders;
mod summary;
mod waiting;
mod why;

use bourse_mesh::{Survey, given_name};
pub use bourse_protocol::fraction;
use bourse_protocol::{App, AppName, DispatcherReport, Member, MemberId, NodeReport, Report, Rps, closest};
use jiff::Timestamp;

pub(crate) use apps::{cpu_seconds, failures};
pub use document::*;
pub use orders::*;

use crate::exclusion::Unplaceable;
use crate::power::sleepers;
use crate::{Error, Result};

const MAX_CHOICES: usize = 10;
/// Less than this is the tail of an average, not demand.
const TRICKLE: Rps = Rps(0.05);

/// One survey, and the status that follows from it.
pub struct View {
    pub survey: Survey,
    pub status: Status,
    /// What each sleeper would report, were it woken.
    sleepers: Vec<(Member, NodeReport)>,
    pub(crate) unplaceable: Unplaceable,
}

impl View {
    pub fn new(survey: Survey, at: Timestamp) -> Self {
        let status = Status {
            at,
            summary: Summary::default(),
            problems: Vec::new(),
            frozen: survey.catalogue.frozen,
            goal: survey.catalogue.goal,
            nodes: members::nodes(&survey),
            dispatchers: members::dispatchers(&survey),
            apps: Vec::new(),
            services: Vec::new(),
            jobs: Vec::new(),
            schedules: Vec::new(),
            machines: Vec::new(),
            memory_kills: Vec::new(),
            trades: Vec::new(),
            offers: Vec::new(),
        };
        let mut view = Self { sleepers: sleepers(&survey), survey, status, unplaceable: Unplaceable::default() };
        view.status.apps = apps::apps(&view);
        view.status.services = view.services();
        view.status.jobs = view.recent_jobs();
        view.status.schedules = view.schedules();
        view.status.machines = view.machines();
        view.status.memory_kills = members::memory_kills(&view);
        view.status.trades = members::trades(&view);
        view.status.offers = members::offers(&view);
        view.status.summary = summary::summary(&view.status);
        view.status.problems = summary::problems(&view.status);
        view.status.problems.extend(view.power_problems());
        view.status.problems.sort_by_key(|problem| problem.severity);
        view
    }

    /// Finds an application by a name as someone typed it.
    pub fn app(&self, name: &str) -> Result<(&App, &AppStatus)> {
        let apps = &self.survey.catalogue.apps;
        let found = name.trim().to_lowercase().parse().ok().and_then(|name: AppName| {
            let index = self.status.apps.binary_search_by(|app| app.name.cmp(&name)).ok()?;
            Some((&**apps.get(&name)?, &self.status.apps[index]))
        });
        found.ok_or_else(|| Error::NoSuchApp {
            name: name.to_owned(),
            likely: closest(name, apps.keys().map(AppName::as_str)).map(str::to_owned),
        })
    }

    /// The same for a service or a scheduled job too.
    pub fn workload(&self, name: &str) -> Result<&App> {
        match name.trim().to_lowercase().parse().ok().and_then(|name| self.survey.catalogue.get(&name)) {
            Some(found) => Ok(found),
            None => Ok(self.app(name)?.0),
        }
    }

    /// Finds a node by its id, its mesh address, or its name in any letter case.
    pub fn node(&self, name: &str) -> Result<&NodeStatus> {
        let (name, nodes) = (name.trim(), &self.status.nodes);
        let (id, address) = (name.parse().ok(), name.parse().ok());
        if let Some(node) = nodes.iter().find(|node| node.name == name || Some(node.id) == id) {
            return Ok(node);
        }
        let is_meant = |node: &&NodeStatus| {
            Some(node.address) == address || given_name(&node.name, node.id).eq_ignore_ascii_case(name)
        };
        match nodes.iter().filter(is_meant).collect::<Vec<_>>()[..] {
            [node] => Ok(node),
            [] => Err(Error::NoSuchNode(name.to_owned())),
            ref several => {
                let choices =
                    several.iter().take(MAX_CHOICES).map(|node| format!("{} (at {})", node.name, node.address));
                Err(Error::AmbiguousNode { name: name.to_owned(), choices: choices.collect() })
            }
        }
    }

    pub(crate) fn node_reports(&self) -> impl Iterator<Item = (&Member, &NodeReport)> {
        self.reports().filter_map(|(member, report)| match report {
            Report::Node(report) => Some((member, report)),
            _ => None,
        })
    }

    /// Those that are not drained, and are up or would be woken for work that needs them.
    pub(crate) fn open_nodes(&self) -> impl Iterator<Item = (&Member, &NodeReport)> {
        let all = self.node_reports().chain(self.sleepers.iter().map(|(member, report)| (member, report)));
        all.filter(|(member, _)| !self.survey.catalogue.drains.contains_key(&member.id))
    }

    pub(crate) fn report_of(&self, node: MemberId) -> Option<&NodeReport> {
        match self.survey.reports.get(&node)? {
            Report::Node(report) => Some(report),
            _ => None,
        }
    }

    pub(crate) fn dispatcher_reports(&self) -> impl Iterator<Item = (&Member, &DispatcherReport)> {
        self.reports().filter_map(|(member, report)| match report {
            Report::Dispatcher(report) => Some((member, report)),
            _ => None,
        })
    }

    fn reports(&self) -> impl Iterator<Item = (&Member, &Report)> {
        self.survey.reports.iter().filter_map(|(id, report)| Some((self.survey.roster.get(*id)?, report)))
    }
}

/// Unlike `Iterator::sum`, it makes 0 of nothing, not -0.
pub fn total(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, |sum, value| sum + value)
}
