//! A cluster with a network namespace for each daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};

use bourse_lab::{Host, Network};

use crate::harness::*;

const MESH_PORT: u16 = 7400;
const HTTP_PORT: u16 = 8080;

/// The test itself can always reach every host.
pub struct Hosts {
    pub cluster: Cluster,
    hosts: BTreeMap<String, Host>,
    _network: Network,
}

impl Hosts {
    pub async fn start(nodes: &[&str], dispatchers: &[&str]) -> Result<Self> {
        let mut network = Network::enter()?;
        let (mut cluster, mut hosts) = (Cluster::empty().await?, BTreeMap::new());
        for &name in nodes.iter().chain(dispatchers) {
            let host = network.add_host()?;
            let [mesh, http] = [MESH_PORT, HTTP_PORT].map(|port| format!("{}:{port}", host.address));
            let (verb, args) = match nodes.contains(&name) {
                true => ("node", ["--listen", &mesh, "--cpu", "1", "--memory", "256MiB"]),
                false => ("dispatcher", ["--listen", &mesh, "--http", &http, "--threads", "1"]),
            };
            let daemon = cluster.start(&host.wrapper().each_ref().map(String::as_str), verb, name, &args).await?;
            daemon.word_after(if verb == "node" { "selling " } else { "serving HTTP on " }).await?;
            hosts.insert(name.to_owned(), host);
        }
        cluster.until("every node", |status| nodes.iter().all(|node| status.is_up(node))).await?;
        Ok(Self { cluster, hosts, _network: network })
    }

    /// Runs the sample application as `shop`, with this minimum.
    pub async fn deploy(&self, instances: usize) -> Result<Status> {
        let settings = format!("memory = '64MiB'\nmin_instances = {instances}");
        self.cluster.apply(&self.cluster.sample("shop", 0.1, &settings), &[]).await?;
        self.cluster.until("its instances", |status| status.ready("shop").len() >= instances).await
    }

    pub fn http(&self, dispatcher: &str) -> SocketAddr {
        (self.hosts[dispatcher].address, HTTP_PORT).into()
    }

    pub fn all_but(&self, name: &str) -> Vec<String> {
        self.hosts.keys().filter(|other| *other != name).cloned().collect()
    }

    /// Waits until the status that one member gives meets `condition`.
    pub async fn seen_from(&mut self, name: &str, what: &str, condition: impl Fn(&Status) -> bool) -> Result<Status> {
        self.cluster.enter_by((self.hosts[name].address, MESH_PORT).into());
        self.cluster.until(what, condition).await
    }

    /// Runs a daemon again, once a signal has ended it.
    pub async fn restart(&mut self, name: &str) -> Result<()> {
        let daemon = self.cluster.daemon(name);
        eventually("the daemon to end", async || !daemon.is_running()).await?;
        daemon.restart()
    }

    /// Loses this much of what passes, either way, between `side` and the rest.
    pub fn split(&self, side: &[&str], percent: u8) -> Result<()> {
        for (_, outside) in self.hosts.iter().filter(|(name, _)| !side.contains(&name.as_str())) {
            for inside in side.iter().map(|name| &self.hosts[*name]) {
                inside.lose(percent, outside)?;
                outside.lose(percent, inside)?;
            }
        }
        Ok(())
    }

    pub fn heal(&self) -> Result<()> {
        self.hosts.values().try_for_each(Host::heal)
    }

    /// What the kernel says is listening on a node's host, apart from its daemon.
    pub fn listeners(&mut self, node: &str) -> Result<BTreeSet<SocketAddr>> {
        const LISTENING: &str = "0A";
        let table = std::fs::read_to_string(format!("/proc/{}/net/tcp", self.cluster.daemon(node).pid()))?;
        let listener = |line: &str| {
            let columns: Vec<_> = line.split_whitespace().collect();
            let (ip, port) = columns[1].split_once(':').filter(|_| columns[3] == LISTENING)?;
            let ip = Ipv4Addr::from(u32::from_str_radix(ip, 16).ok()?.to_ne_bytes());
            Some(SocketAddr::from((ip, u16::from_str_radix(port, 16).ok()?)))
        };
        Ok(table.lines().filter_map(listener).filter(|address| address.port() != MESH_PORT).collect())
    }
}
