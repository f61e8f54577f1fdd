//! `bourse status --json`, read as an outside program would read it.

use std::net::SocketAddr;

use anyhow::Result;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub struct Status {
    pub nodes: Vec<NodeStatus>,
    pub apps: Vec<AppStatus>,
    pub trades: Vec<TradeStatus>,
    /// The whole document.
    #[serde(skip)]
    pub json: serde_json::Value,
}

#[derive(Debug, Deserialize)]
pub struct NodeStatus {
    pub name: String,
    pub state: String,
}

#[derive(Debug, Deserialize)]
pub struct AppStatus {
    pub name: String,
    pub priority: Option<f64>,
    pub demand_rps: f64,
    pub unserved_rps: f64,
    pub instances: Vec<InstanceStatus>,
}

#[derive(Debug, Deserialize)]
pub struct InstanceStatus {
    pub node: String,
    pub state: String,
    pub share: f64,
    pub cpu: f64,
    pub memory_mib: u64,
    pub address: Option<SocketAddr>,
}

#[derive(Debug, Deserialize, PartialEq, Eq, Hash)]
pub struct TradeStatus {
    pub at: String,
    pub app: String,
    pub seller: String,
    pub buyer: String,
}

impl Status {
    pub fn parse(text: &str) -> Result<Self> {
        let json: serde_json::Value = serde_json::from_str(text)?;
        Ok(Self { json: json.clone(), ..serde_json::from_value(json)? })
    }

    pub fn is_up(&self, node: &str) -> bool {
        self.nodes.iter().any(|listed| listed.name == node && listed.state == "up")
    }

    pub fn app(&self, name: &str) -> Option<&AppStatus> {
        self.apps.iter().find(|app| app.name == name)
    }

    pub fn instances(&self, app: &str) -> &[InstanceStatus] {
        self.app(app).map_or(&[], |app| &app.instances)
    }

    /// The instances that hold a share.
    pub fn ready(&self, app: &str) -> Vec<&InstanceStatus> {
        self.instances(app).iter().filter(|instance| instance.state == "ready").collect()
    }

    pub fn share(&self, app: &str, node: &str) -> f64 {
        self.ready(app).iter().filter(|instance| instance.node == node).map(|instance| instance.share).sum()
    }
}
