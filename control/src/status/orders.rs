//! Drains, freezes and rollbacks, as the status shows them.

use bourse_protocol::{Fault, InstanceId, Revision};
use derive_more::Display;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Problem, Severity, Status, View};
use crate::words;

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum DrainState {
    Draining,
    Drained,
}

/// Why a version was taken back.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Rollback {
    pub revision: Revision,
    /// Where it was tried, if it got that far.
    pub node: Option<String>,
    pub instance: Option<InstanceId>,
    pub cause: String,
    pub last_lines: Vec<String>,
}

impl std::fmt::Display for Rollback {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let place = self.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        write!(f, "revision {} failed{place}: {}", words::revision(self.revision), self.cause)
    }
}

impl View {
    pub(crate) fn rollback(&self, fault: &Fault) -> Rollback {
        let mut lines = fault.detail.lines().map(str::to_owned);
        Rollback {
            revision: fault.revision,
            node: fault.tried.map(|(node, _)| words::member(&self.survey.roster, node)),
            instance: fault.tried.map(|(_, instance)| instance),
            cause: lines.next().unwrap_or_default(),
            last_lines: lines.collect(),
        }
    }
}

pub(super) fn problems(status: &Status) -> Vec<Problem> {
    let notice = |text| Problem { severity: Severity::Notice, app: None, node: None, text };
    let rollbacks = status.apps.iter().filter_map(|app| {
        let text = format!("{} was rolled back, as {}", app.name, app.rolled_back.as_ref()?);
        Some(Problem { severity: Severity::Warning, app: Some(app.name.clone()), node: None, text })
    });
    let drains = status.nodes.iter().filter_map(|node| {
        let text = format!("Node {0} is {1}, until `bourse undrain {0}`", node.name, node.drain?);
        Some(Problem { node: Some(node.id), ..notice(text) })
    });
    let frozen: Vec<_> = status.apps.iter().filter(|app| app.frozen).map(|app| app.name.as_str()).collect();
    let freeze = match status.frozen {
        true => Some("the whole cluster, until `bourse unfreeze`".to_owned()),
        false => (!frozen.is_empty()).then(|| format!("{}, until `bourse unfreeze APP`", words::list(&frozen))),
    };
    let freeze = freeze.map(|scope| notice(format!("Voluntary moves are frozen for {scope}")));
    rollbacks.chain(freeze).chain(drains).collect()
}
