//! `bourse console`.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result};
use bourse_control::Connection;
use bourse_mesh::{AdminKey, Event, Mesh, MeshConfig};
use bourse_protocol::Report;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tracing::info;

use crate::tls::{self, Certificate};
use crate::{Console, delegation, server};

pub struct Config {
    pub mesh: MeshConfig,
    pub http: SocketAddr,
    /// Without one, the console makes its own for any address but loopback.
    pub certificate: Option<Certificate>,
    /// Without one, or one from an earlier run, the console is read-only.
    pub admin_key: Option<AdminKey>,
}

pub async fn run(config: Config, ending: impl Future<Output = ()>) -> Result<()> {
    let Config { mesh, http, certificate, admin_key } = config;
    let data_dir = mesh.data_dir.clone();
    let listener = TcpListener::bind(http).await;
    let listener = listener.with_context(|| format!("cannot listen on {http}; choose another address with --http"))?;
    let (mesh, events) = Mesh::start(mesh).await?;

    let serve = async {
        let tls = tls::acceptor(certificate, http.ip(), &data_dir)?;
        let key = delegation::key(&mesh, &data_dir, admin_key).await?;
        let console = Console::open(&data_dir, Arc::new(Connection { client: mesh.client(), key })).await?;
        let address = listener.local_addr()?;
        info!("serving the console on {address}");
        info!("browse to {}://{address}/", if tls.is_some() { "https" } else { "http" });
        tokio::select! {
            never = server::serve(listener, tls, console.router()) => never,
            never = console.watch() => never,
            () = pin!(ending) => console.watcher.save().await,
        }
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        outcome = stay_a_member(events) => outcome,
    };
    mesh.leave().await;
    outcome
}

async fn stay_a_member(mut events: mpsc::Receiver<Event>) -> Result<()> {
    while let Some(event) = events.recv().await {
        match event {
            Event::ReportWanted(answer) => drop(answer.send(Report::Other)),
            Event::Expelled(error) => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}
