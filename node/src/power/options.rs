//! The flags of `bourse node` that let it switch off and wake others. Commands come from here and nowhere else.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bourse_market::Equipment;
use bourse_protocol::{HostName, Mac, Member, Sleeper, WakeMeans};
use nix::ifaddrs::getifaddrs;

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
    /// Wake nodes that have a --mac by sending to this broadcast address, such as 192.168.1.255:9
    #[arg(long, value_name = "ADDR")]
    pub(super) wake_on_lan: Option<SocketAddr>,
}

impl PowerOptions {
    pub fn check(&self, name: &str) -> Result<()> {
        if self.power_off.is_some() {
            HostName::try_from(name.to_owned()).context("--power-off needs another --name")?;
        }
        Ok(())
    }

    pub fn equipment(&self, member: &Member) -> Result<Equipment> {
        let mut host = vec![member.address.ip()];
        if self.power_off.is_some() {
            let addresses = getifaddrs().context("cannot list this host's addresses")?.filter_map(|it| it.address);
            host.extend(addresses.filter_map(|address| {
                let v4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
                v4.or_else(|| address.as_sockaddr_in6().map(|it| it.ip().into()))
            }));
        }
        Ok(Equipment {
            switches_off: self.power_off.is_some(),
            mac: self.mac,
            wake_time: self.wake_time.unwrap_or(Equipment::WAKE_TIME),
            means: WakeMeans { command: self.wake_command.is_some(), lan: self.wake_on_lan.is_some() },
            host,
        })
    }
}

fn command(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "it is empty; leave the flag out instead");
    Ok(text.to_owned())
}

fn wake_time(text: &str) -> Result<Duration> {
    let time = text.trim().parse::<jiff::SignedDuration>().ok().and_then(|time| Duration::try_from(time).ok());
    let allowed = Duration::from_secs(1)..=Sleeper::LONGEST_WAKE;
    time.filter(|time| allowed.contains(time)).context("write a duration from 1s to 1h, such as 90s")
}
