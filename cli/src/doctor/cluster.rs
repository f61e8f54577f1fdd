//! Ports and peers.

use std::io::ErrorKind;
use std::net::TcpListener;

use bourse_control::{Cluster, View, words};

use super::Check;
use crate::options::{Contact, resolve};

pub async fn reach(contact: &Contact) -> (Check, Option<View>) {
    let view = async { anyhow::Ok(contact.observe().await?.view().await?) };
    match view.await {
        Ok(view) => {
            let members = words::count(view.survey.roster.members().count(), "member");
            (Check::ok("cluster", format!("the peer answers, and knows of {members}")), Some(view))
        }
        Err(error) => (Check::fault("cluster", error, "start `bourse node`, or name any node with --peer"), None),
    }
}

pub fn members(view: &View) -> Vec<Check> {
    let status = &view.status;
    let nodes = status.nodes.iter().map(|node| (node.id, node.state));
    let states = nodes.chain(status.dispatchers.iter().map(|dispatcher| (dispatcher.id, dispatcher.state)));
    let absent = states.filter(|(_, state)| state.is_missing()).filter_map(|(id, _)| view.survey.roster.get(id));
    let absent: Vec<_> = absent.map(|member| format!("{} at {}", member.name, member.address)).collect();

    let mut checks = vec![if absent.is_empty() {
        Check::ok("peers", "every node and dispatcher answers")
    } else {
        let fix = "start the daemon, and let members reach its mesh port by TCP; `bourse evict` forgets one for good";
        Check::warning("peers", format!("no answer from {}", words::list(&absent)), fix)
    }];
    if view.survey.roster.dispatchers().is_empty() {
        checks.push(Check::warning("dispatchers", "none is up, so no request can arrive", "start `bourse dispatcher`"));
    }
    checks
}

pub async fn port(text: &str, view: Option<&View>) -> Check {
    let address = match resolve(text).await {
        Ok(address) => address,
        Err(error) => return Check::fault("port", error, "write it like 192.168.1.10:7400"),
    };
    let is_ours = |view: &View| {
        view.survey.roster.members().any(|member| member.up && member.address == address)
            || view.status.dispatchers.iter().any(|dispatcher| dispatcher.http == Some(address))
    };
    match TcpListener::bind(address).map_err(|error| (error.kind(), error)) {
        Ok(_) => Check::ok("port", format!("{address} is free")),
        Err((ErrorKind::AddrInUse, _)) if view.is_some_and(is_ours) => {
            Check::ok("port", format!("{address} belongs to a member of this cluster"))
        }
        Err((ErrorKind::AddrInUse, _)) => Check::warning(
            "port",
            format!("{address} is taken"),
            format!("unless it is your console's, choose another; `ss -ltnp sport = {}` shows by what", address.port()),
        ),
        Err((ErrorKind::PermissionDenied, error)) => {
            Check::fault("port", format!("{address}: {error}"), "a port below 1024 takes root or CAP_NET_BIND_SERVICE")
        }
        Err((_, error)) => {
            Check::fault("port", format!("{address}: {error}"), "use an address that `ip address` lists")
        }
    }
}
