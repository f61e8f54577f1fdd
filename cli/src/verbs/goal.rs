use anyhow::Result;
use bourse_control::{Cluster, Status};
use bourse_protocol::{Change, Goal};
use serde_json::json;

use crate::options::Contact;
use crate::output::{cell, paragraphs, print, print_json, table};

/// Show or set what the cluster does with capacity that nobody needs
///
/// `balance` keeps it as headroom on every node. `pack` gathers the work on as few nodes as forecast demand allows, and
/// those that have a --power-off command switch off once they are empty.
#[derive(clap::Args)]
pub struct Args {
    /// balance or pack [default: show the goal, and why each node is on]
    goal: Option<Goal>,
    /// Print JSON
    #[arg(long, conflicts_with = "goal")]
    json: bool,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let Some(goal) = self.goal else {
            let status = self.contact.observe().await?.view().await?.status;
            let document = || json!({ "goal": status.goal, "nodes": status.nodes });
            return Ok(if self.json { print_json(&document()) } else { print(&describe(&status)) }?);
        };
        self.contact.administer().await?.publish(vec![Change::SetGoal { goal }]).await?;
        Ok(print(match goal {
            Goal::Pack => "The goal is pack. Nodes rest as demand allows; `bourse goal` tells why any stays on.",
            Goal::Balance => "The goal is balance. Any node that sleeps is being woken.",
        })?)
    }
}

fn describe(status: &Status) -> String {
    let rows = status
        .nodes
        .iter()
        .map(|node| [cell(&node.name), cell(node.condition()), cell(node.stays_on.as_deref().unwrap_or_default())]);
    let nodes = (status.goal == Goal::Pack).then(|| table(&["NODE", "STATE", "STAYS ON BECAUSE"], rows));
    paragraphs([Some(format!("The goal is {}.", status.goal)), nodes])
}
