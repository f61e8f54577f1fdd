//! Addresses for new instances.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use anyhow::{Context, Result};
use bourse_protocol::{App, AppName, InstanceId, Listen};

use crate::runtime::Launch;

/// Below the kernel's ephemeral range, so that no outgoing connection takes a port while its instance starts.
const PORTS: Range<u16> = 20000..32000;
const TRIES: usize = 200;
/// How many of the ports that instances have left are avoided. A dispatcher that is cut off from the mesh still routes
/// to them, for any length of time, and would reach the wrong application.
const RESTING: usize = 4096;
const BRIDGE: &str = "docker0";

/// The addresses that are spoken for. A service keeps its own for as long as any instance has been told it.
#[derive(Default)]
pub struct Ports {
    promises: BTreeMap<InstanceId, Promise>,
    /// Oldest first.
    resting: VecDeque<u16>,
}

struct Promise {
    own: SocketAddr,
    /// Those that it needs, and itself if it is one.
    services: BTreeMap<AppName, SocketAddr>,
}

impl Ports {
    pub fn promise(&mut self, launch: &Launch) {
        let mut services = launch.services.clone();
        services.extend(launch.app.spec.service.map(|_| (launch.app.name.clone(), launch.address)));
        self.promises.insert(launch.id, Promise { own: launch.address, services });
    }

    pub fn release(&mut self, instance: InstanceId) {
        self.resting.extend(self.promises.remove(&instance).map(|promise| promise.own.port()));
        if self.resting.len() > RESTING {
            self.resting.pop_front();
        }
    }

    /// Where a new instance of `app` should listen, on a node whose own address is `node`.
    pub fn choose(&self, app: &App, node: IpAddr) -> Result<SocketAddr> {
        match (app.spec.service, self.of_service(&app.name)) {
            // A machine is reached only through the nodes' relays.
            (None, _) if app.spec.machine.is_some() => self.free_address(host(Listen::Loopback)?),
            (None, _) => self.free_address(node),
            (Some(_), Some(known)) => Ok(known),
            (Some(listen), None) => self.free_address(host(listen)?),
        }
    }

    pub fn of_service(&self, name: &AppName) -> Option<SocketAddr> {
        self.promises.values().find_map(|promise| promise.services.get(name)).copied()
    }

    pub fn free_address(&self, host: IpAddr) -> Result<SocketAddr> {
        let promised = |address| {
            self.promises
                .values()
                .any(|promise| promise.own == address || promise.services.values().any(|it| *it == address))
        };
        let draws = || std::iter::repeat_with(|| SocketAddr::new(host, rand::random_range(PORTS))).take(TRIES);
        let rested = draws().filter(|address| !self.resting.contains(&address.port()));
        rested
            .chain(draws())
            .find(|&address| !promised(address) && TcpListener::bind(address).is_ok())
            .with_context(|| format!("{host} has no free port from {} to {}", PORTS.start, PORTS.end - 1))
    }
}

/// Whether it waits for dispatchers on an address that is no longer the node's. Other kinds are reached locally.
pub fn is_stranded(launch: &Launch, node: IpAddr) -> bool {
    let spec = &launch.app.spec;
    spec.service.is_none() && spec.machine.is_none() && spec.job.is_none() && launch.address.ip() != node
}

pub fn host(listen: Listen) -> Result<IpAddr> {
    match listen {
        Listen::Loopback => Ok(Ipv4Addr::LOCALHOST.into()),
        Listen::Bridge => bridge(),
    }
}

fn bridge() -> Result<IpAddr> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter(|interface| interface.interface_name == BRIDGE);
    let first = addresses.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip())).next();
    first.map(IpAddr::V4).with_context(|| format!("it is to listen on Docker's bridge, and this node has no {BRIDGE}"))
}

#[cfg(test)]
mod tests {
    use bourse_protocol::{AppSpec, Grant, Mib, Program, Revision};

    use super::*;

    #[test]
    fn a_new_address_strands_an_application_but_not_a_service() {
        let is_stranded_on = |node: &str, service| {
            let spec = AppSpec { service, ..AppSpec::new(Mib(64), Program::Process(Default::default())) };
            let app = App::new("shop".parse().unwrap(), Revision(1), spec);
            let grant = Grant { cpu: Default::default(), cpu_weight: 100, memory: Mib(64) };
            let launch = Launch::new(InstanceId(1), app.into(), grant, "127.0.0.1:20000".parse().unwrap(), "".into());
            is_stranded(&launch, node.parse().unwrap())
        };
        assert!(is_stranded_on("127.0.0.2", None));
        assert!(!is_stranded_on("127.0.0.1", None));
        assert!(!is_stranded_on("127.0.0.2", Some(Listen::Loopback)));
    }

    #[test]
    fn a_port_that_an_instance_has_left_is_not_soon_given_again() {
        let (mut ports, mut given) = (Ports::default(), std::collections::BTreeSet::new());
        for instance in (0..600).map(InstanceId) {
            let own = ports.free_address(Ipv4Addr::LOCALHOST.into()).unwrap();
            assert!(given.insert(own), "{own} was given twice");
            ports.promises.insert(instance, Promise { own, services: BTreeMap::new() });
            ports.release(instance);
        }
    }
}
