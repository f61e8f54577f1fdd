use std::net::{IpAddr, Ipv4Addr, TcpListener};

use anyhow::{Context, Result, ensure};

use crate::host::{Host, home};
use crate::output::print;
use crate::service;

/// Make a new cluster's join token and admin key
///
/// Run as root where the package is installed, it also starts the node's service.
#[derive(clap::Args)]
pub struct Args {
    /// This server's address, at which the others will reach it [default: loopback, for a cluster on one machine]
    #[arg(long, value_name = "IP", value_parser = own_address)]
    address: Option<IpAddr>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let home = home()?;
        bourse_mesh::init(&home)?;
        let host = Host::new(self.address.unwrap_or(Ipv4Addr::LOCALHOST.into()), None);
        if self.address.is_some() {
            host.save(&home)?;
        }
        let others = self.address.map_or("copy it to each server".to_owned(), |address| {
            format!("on each other server, give it to `bourse join {address}`")
        });
        print(&format!(
            "Made a cluster in {}:\n  join.token  lets a daemon in; {others}\n  \
             admin.key   changes the cluster; keep it with the administrator",
            home.display()
        ))?;
        Ok(print(&service::start_node(&home, &host).await?)?)
    }
}

pub fn own_address(text: &str) -> Result<IpAddr> {
    let address: IpAddr = text.trim().parse().ok().context("write an IP address without a port, such as 10.0.0.1")?;
    let is_own = !address.is_unspecified() && TcpListener::bind((address, 0)).is_ok();
    ensure!(is_own, "this server has no such address; `ip address` lists those that it has");
    Ok(address)
}
