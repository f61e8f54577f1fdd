//! Why an instance never answered, where the node can see the cause.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Error, anyhow};
use bourse_protocol::Program;

use crate::runtime::{Ending, Instance, Launch, listeners};

/// Adds to `failure` what is known of its cause. Call it before `instance` is stopped.
pub fn explain(failure: Error, instance: &dyn Instance, launch: &Launch) -> Error {
    let cause = match failure.downcast_ref() {
        // What it left behind has gone with it, so there is no telling whether it was a daemon.
        Some(Ending::Exited(0)) => Some("a server must keep running, in the foreground".to_owned()),
        Some(_) => None,
        None => wrong_address(instance, launch),
    };
    match cause {
        Some(cause) => anyhow!("{failure:#}; {cause}"),
        None => failure,
    }
}

fn wrong_address(instance: &dyn Instance, launch: &Launch) -> Option<String> {
    let (wanted, fix) = match &launch.app.spec.program {
        Program::Process(_) => (launch.address, "give it $BOURSE_ADDRESS, or $HOST and $PORT"),
        Program::Container(spec) => {
            (SocketAddr::from((Ipv4Addr::UNSPECIFIED, spec.port)), "make it listen on all addresses, at its `port`")
        }
        // The node cannot see into a guest.
        Program::Vm(_) | Program::Unknown => return None,
    };
    let listeners = listeners::of(&instance.processes())?;
    if listeners.iter().any(|listener| reaches(wanted, listener.address)) {
        None
    } else if listeners.is_empty() {
        Some("it listens on no port".to_owned())
    } else {
        Some(format!("it listens on {}, not on {wanted}: {fix}", listeners::addresses(&listeners)))
    }
}

/// Whether a connection to `wanted` reaches `listener`. An unspecified `wanted` stands for a container's own address.
fn reaches(wanted: SocketAddr, listener: SocketAddr) -> bool {
    let host = listener.ip().to_canonical();
    let takes_all = host.is_unspecified() && (host.is_ipv6() || wanted.is_ipv4());
    let is_containers = wanted.ip().is_unspecified() && !host.is_loopback();
    listener.port() == wanted.port() && (host == wanted.ip() || takes_all || is_containers)
}
