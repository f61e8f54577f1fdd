//! This host's network interfaces.

use std::net::IpAddr;

use anyhow::{Context, Result};
use bourse_protocol::{Mac, Network};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};

#[derive(Default)]
pub struct Interfaces(Vec<Binding>);

/// One address of one interface.
struct Binding {
    address: IpAddr,
    network: Option<Network>,
    mac: Option<Mac>,
}

impl Interfaces {
    pub fn list() -> Result<Self> {
        let all: Vec<_> = getifaddrs().context("cannot list this host's addresses")?.collect();
        let binding = |entry: &InterfaceAddress| {
            let address = entry.address?;
            let v4 = address.as_sockaddr_in().map(|it| it.ip());
            let mask = entry.netmask.and_then(|mask| Some(mask.as_sockaddr_in()?.ip()));
            let mut same = all.iter().filter(|other| other.interface_name == entry.interface_name);
            Some(Binding {
                address: v4.map(IpAddr::from).or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))?,
                network: v4.zip(mask).map(|(address, mask)| Network::new(address, mask)),
                mac: same.find_map(|other| other.address?.as_link_addr()?.addr()).map(Mac),
            })
        };
        Ok(Self(all.iter().filter_map(binding).collect()))
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.0.iter().map(|binding| binding.address)
    }

    /// A card under a bridge or a bond may have no address, and is then taken to be on the mesh's network.
    pub fn network_of(&self, mac: Mac, mesh: IpAddr) -> Option<Network> {
        let has_mesh = |network: Network| matches!(mesh, IpAddr::V4(mesh) if network.includes(mesh.into()));
        let networks = self.0.iter().filter_map(|binding| Some((binding.mac == Some(mac), binding.network?)));
        let likely = networks.filter(|(has_card, network)| *has_card || has_mesh(*network));
        likely.max_by_key(|(has_card, network)| (*has_card, has_mesh(*network))).map(|(_, network)| network)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_card_is_on_its_own_network_or_else_on_that_of_the_mesh() {
        let address = |third| Ipv4Addr::new(10, 0, third, 7);
        let network = |third| Some(Network::new(address(third), Ipv4Addr::new(255, 255, 255, 0)));
        let binding =
            |third| Binding { address: address(third).into(), network: network(third), mac: Some(Mac([third; 6])) };
        let interfaces = Interfaces([1, 2, 3].map(binding).into());
        assert_eq!(interfaces.network_of(Mac([1; 6]), address(2).into()), network(1));
        assert_eq!(interfaces.network_of(Mac([9; 6]), address(2).into()), network(2));
        assert_eq!(interfaces.network_of(Mac([9; 6]), address(9).into()), None);
    }
}
