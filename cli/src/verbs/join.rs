use std::net::IpAddr;

use anyhow::{Context, Result};
use bourse_mesh::{Client, Error, JoinToken};
use tokio::net::TcpStream;

use super::init::own_address;
use crate::host::{Host, home};
use crate::input::read_hidden;
use crate::output::print;
use crate::{options, service};

/// Make this server part of a cluster
///
/// It reads the join token from standard input, unless this server has it already. Daemons here then need no addresses. Run
/// as root where the package is installed, it also starts the node's service.
#[derive(clap::Args)]
pub struct Args {
    /// Any node of the cluster, as HOST or HOST:PORT
    #[arg(value_parser = options::peer)]
    peer: String,
    /// This server's address, at which the others will reach it [default: the one from which it reaches the peer]
    #[arg(long, value_name = "IP", value_parser = own_address)]
    address: Option<IpAddr>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let home = home()?;
        let token = match JoinToken::load(&home) {
            Err(Error::NoCredential { .. }) => {
                let text = read_hidden("The join token", JoinToken::MAX_BYTES)?;
                JoinToken::parse(text, &home).context("that is not a join token; give all of a member's join.token")?
            }
            known => known?,
        };
        // Nothing is written unless the cluster accepts the token.
        Client::connect(&self.peer, &token).await.map_err(bourse_control::Error::from)?;
        let address = match self.address {
            Some(address) => address,
            None => TcpStream::connect(&self.peer).await?.local_addr()?.ip(),
        };
        bourse_mesh::disk::create_dir(&home)?;
        token.save()?;
        let host = Host::new(address, Some(self.peer));
        host.save(&home)?;
        print(&format!("The cluster accepts the token. This server is {address} to it."))?;
        Ok(print(&service::start_node(&home, Some(&host)).await?)?)
    }
}
