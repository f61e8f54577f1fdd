//! The member's connections. One is made when it is needed, and closes once it is idle.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bourse_protocol::MemberId;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::{debug, warn};

use super::Daemon;
use crate::gate::Denial;
use crate::net::{Arrival, Incoming, Link, Rejection};
use crate::request::{Batch, Reply, Request};

const MAX_LINKS: usize = 4_096;
/// Two members that dial each other at once have two, and a restart may leave one behind.
const MAX_LINKS_TO_ONE: usize = 4;
const MAX_HANDSHAKES: usize = 256;
const ACCEPT_BACKOFF: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Links {
    /// Oldest first.
    open: Mutex<HashMap<MemberId, Vec<Link>>>,
    /// Held while dialling, so that those who want the same peer share one link.
    turns: Mutex<HashMap<MemberId, Weak<tokio::sync::Mutex<()>>>>,
}

impl Links {
    fn get(&self, peer: MemberId) -> Option<Link> {
        self.open.lock().get(&peer)?.iter().rfind(|link| link.peer.is_member && !link.is_closed()).cloned()
    }

    fn turn(&self, peer: MemberId) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        turns.get(&peer).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turn = Arc::default();
            turns.insert(peer, Arc::downgrade(&turn));
            turn
        })
    }

    fn add(&self, link: &Link) {
        let mut open = self.open.lock();
        if open.len() >= MAX_LINKS {
            warn!("refusing a connection: {MAX_LINKS} peers are connected already");
            link.close();
        }
        let links = open.entry(link.peer.id).or_default();
        links.push(link.clone());
        if links.len() > MAX_LINKS_TO_ONE {
            links.remove(0).close();
        }
    }

    fn sweep(&self, peer: MemberId) {
        let mut open = self.open.lock();
        let links = open.entry(peer).or_default();
        links.retain(|link| !link.is_closed());
        if links.is_empty() {
            open.remove(&peer);
        }
    }

    pub fn close_if(&self, unwanted: impl Fn(&Link) -> bool) {
        self.open.lock().values().flatten().filter(|link| unwanted(link)).for_each(Link::close);
    }
}

impl Daemon {
    pub(super) async fn listen(self: Arc<Self>, listener: TcpListener) {
        let mut handshakes = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept(), if handshakes.len() < MAX_HANDSHAKES => match accepted {
                    Ok((socket, from)) => {
                        let daemon = self.clone();
                        handshakes.spawn(async move {
                            match daemon.endpoint.accept(socket).await {
                                Ok(Arrival::Link(link, incoming)) => daemon.adopt(&link, incoming),
                                Ok(Arrival::Call(from, call)) => daemon.spawn(daemon.clone().take_call(from, call)),
                                Err(error) => debug!("turned {from} away: {error}"),
                            }
                        });
                    }
                    Err(error) => {
                        warn!("cannot accept a connection: {error}");
                        tokio::time::sleep(ACCEPT_BACKOFF).await;
                    }
                },
                Some(_) = handshakes.join_next() => {}
            }
        }
    }

    /// A link to `peer`, dialled if there is none.
    pub(super) async fn link(self: &Arc<Self>, peer: MemberId) -> io::Result<Link> {
        if let Some(link) = self.links.get(peer) {
            return Ok(link);
        }
        let _turn = self.links.turn(peer).lock_owned().await;
        if let Some(link) = self.links.get(peer) {
            return Ok(link);
        }
        let address = self.membership.lock().address(peer).ok_or(io::ErrorKind::NotFound)?;
        match self.dial(&[address]).await.1 {
            Ok(link) if link.peer.id == peer => Ok(link),
            Err(Rejection::Failed(cause)) if cause.kind() != io::ErrorKind::ConnectionRefused => Err(cause),
            _ => {
                self.membership.lock().handle_unreachable(peer);
                self.gossip_due.notify_one();
                Err(io::ErrorKind::ConnectionRefused.into())
            }
        }
    }

    /// Connects to whoever is at one of a host's addresses.
    pub(super) async fn dial(self: &Arc<Self>, host: &[SocketAddr]) -> (SocketAddr, Result<Link, Rejection>) {
        let (address, dialled) = self.endpoint.dial_any(host).await;
        if let Err(Rejection::Denied(Denial::Evicted(record))) = &dialled {
            self.merge(Batch { records: vec![record.clone()], token: None }, &[]);
        }
        let link = dialled.map(|(link, incoming)| {
            self.adopt(&link, incoming);
            link
        });
        (address, link)
    }

    pub(super) async fn ask(self: &Arc<Self>, peer: MemberId, request: Request) -> io::Result<Reply> {
        request.send(&self.link(peer).await?).await
    }

    /// Serves the streams of a new link until it closes.
    fn adopt(self: &Arc<Self>, link: &Link, mut incoming: Incoming) {
        self.links.add(link);
        if link.peer.is_member && link.peer.id != self.member.id {
            _ = self.welcomed.set(());
        }
        let (daemon, link) = (self.clone(), link.clone());
        self.tasks.spawn(async move {
            while let Some(Some(stream)) = daemon.stop.run_until_cancelled(incoming.recv()).await {
                daemon.spawn(daemon.clone().serve(link.peer.clone(), stream));
            }
            link.close();
            daemon.links.sweep(link.peer.id);
        });
    }
}
