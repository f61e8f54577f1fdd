//! The flags of `bourse node` that let it switch off and wake others. Commands come from here and nowhere else.

use std::net::SocketAddrV4;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bourse_market::Equipment;
use bourse_protocol::{Card, HostName, Mac, Member, Sleeper, WakeMeans};

use super::interfaces::Interfaces;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Power, under the goal `pack`")]
#[group(id = "power")]
pub struct PowerOptions {
    /// A shell command that switches this host off once it is empty, such as `systemctl poweroff`
    #[arg(long, value_name = "COMMAND", value_parser = command)]
    pub(super) power_off: Option<String>,
    /// This host's network card, by which Wake-on-LAN wakes it
    #[arg(long, requires = "power_off")]
    mac: Option<Mac>,
    /// How long this host takes from a wake until its node runs [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = wake_time)]
    wake_time: Option<Duration>,
    /// A shell command that wakes another node, which it finds in $BOURSE_NODE, $BOURSE_NODE_HOST and $BOURSE_NODE_MAC
    #[arg(long, value_name = "COMMAND", value_parser = command)]
    pub(super) wake_command: Option<String>,
    /// Wake nodes that have a --mac on the network with this broadcast address, such as 192.168.1.255:9
    #[arg(long, value_name = "ADDR", value_parser = broadcast)]
    pub(super) wake_on_lan: Option<SocketAddrV4>,
}

impl PowerOptions {
    pub fn check(&self, name: &str) -> Result<()> {
        if self.power_off.is_some() {
            HostName::try_from(name.to_owned()).context("--power-off needs another --name")?;
        }
        Ok(())
    }

    pub(super) fn means(&self) -> WakeMeans {
        WakeMeans { command: self.wake_command.is_some(), lan: self.wake_on_lan.map(|to| (*to.ip()).into()) }
    }

    pub fn equipment(&self, member: &Member) -> Result<Equipment> {
        let own = member.address.ip();
        let interfaces = if self.power_off.is_some() { Interfaces::list()? } else { Interfaces::default() };
        Ok(Equipment {
            switches_off: self.power_off.is_some(),
            card: self.mac.map(|mac| Card { mac, network: interfaces.network_of(mac, own) }),
            wake_time: self.wake_time.unwrap_or(Equipment::WAKE_TIME),
            means: self.means(),
            host: interfaces.addresses().chain([own]).collect(),
        })
    }
}

fn command(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "it is empty; leave the flag out instead");
    Ok(text.to_owned())
}

/// An address that names no one network would not tell which sleepers it reaches.
fn broadcast(text: &str) -> Result<SocketAddrV4> {
    let names_a_network =
        |to: &SocketAddrV4| !(to.ip().is_broadcast() || to.ip().is_multicast() || to.ip().is_unspecified());
    let address = text.parse().ok().filter(names_a_network);
    address.context("write the IPv4 broadcast address of one network and a port, such as 192.168.1.255:9")
}

fn wake_time(text: &str) -> Result<Duration> {
    let time = text.trim().parse::<jiff::SignedDuration>().ok().and_then(|time| Duration::try_from(time).ok());
    let allowed = Duration::from_secs(1)..=Sleeper::LONGEST_WAKE;
    time.filter(|time| allowed.contains(time)).context("write a duration from 1s to 1h, such as 90s")
}
