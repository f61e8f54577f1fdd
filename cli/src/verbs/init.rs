use std::net::{IpAddr, TcpListener};

use anyhow::{Context, Result, ensure};
use bourse_mesh::Error;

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
        let host = self.address.map(|address| Host::new(address, None));
        match bourse_mesh::init(&home) {
            // A cluster that began on loopback keeps its keys.
            Err(Error::Exists(_)) if host.is_some() && Host::load(&home)?.is_none() => print("The keys are kept.")?,
            made => {
                made?;
                print(&format!("Made a cluster in {}:", home.display()))?;
                print("  join.token  lets a daemon in")?;
                print("  admin.key   changes the cluster; keep it with the administrator")?;
            }
        }
        host.iter().try_for_each(|host| host.save(&home))?;
        print(&service::start_node(&home, host.as_ref()).await?)?;
        Ok(print(&match self.address {
            Some(address) => format!("On each other server, run `bourse join {address}` and give it the token."),
            None => "Daemons listen on loopback. For other servers to join, run `bourse init --address IP`.".to_owned(),
        })?)
    }
}

pub fn own_address(text: &str) -> Result<IpAddr> {
    let address: IpAddr = text.trim().parse().ok().context("write an IP address without a port, such as 10.0.0.1")?;
    let is_own = !address.is_unspecified() && TcpListener::bind((address, 0)).is_ok();
    ensure!(is_own, "this server has no such address; `ip address` lists those that it has");
    Ok(address)
}
