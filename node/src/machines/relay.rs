//! Ports on this node that lead to a machine, wherever it runs.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bourse_mesh::{Call, Channel, MAX_CONNECTIONS, Mesh, within};
use bourse_protocol::{AppName, MACHINE_PORT_SERVICE, MemberId};
use futures::{StreamExt, stream};
use nix::sys::resource::{Resource, getrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use super::Guests;
use super::splice::{Stream, counted, join};

/// How long a new connection waits for a machine that is moving or starting.
const HOLD: Duration = Duration::from_secs(30);
const ASK_TIME: Duration = Duration::from_secs(2);
const SEARCH_PAUSE: Duration = Duration::from_millis(100);
const SEARCH_BREADTH: usize = 32;
/// Frees the line of a client that has vanished.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10)).with_retries(6);
/// Descriptors that are left for the rest of the daemon, and those that a connection takes.
const DESCRIPTORS: (u64, u64) = (512, 3);

#[derive(Clone)]
pub struct Switchboard {
    mesh: Mesh,
    guests: Guests,
    lines: Lines,
}

/// The connections that may be open. Clients of published ports, on whichever node, leave half to the applications.
#[derive(Clone)]
struct Lines {
    all: Arc<Semaphore>,
    public: Arc<Semaphore>,
}

type Line = Vec<OwnedSemaphorePermit>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    pub address: SocketAddr,
    pub machine: AppName,
    pub published: bool,
}

/// The ports that are open, each with the task that accepts on it.
pub struct Relays {
    switchboard: Switchboard,
    open: BTreeMap<Port, AbortOnDropHandle<()>>,
}

/// The way to one machine.
struct Route {
    machine: AppName,
    published: bool,
    switchboard: Switchboard,
    /// Where it last answered.
    holder: parking_lot::Mutex<Option<MemberId>>,
    searching: Mutex<()>,
}

impl Lines {
    fn new(count: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(count)), public: Arc::new(Semaphore::new(count / 2)) }
    }

    fn take(&self, published: bool) -> Result<Line> {
        let pools = published.then_some(&self.public).into_iter().chain([&self.all]);
        let line: Result<_, _> = pools.map(|pool| pool.clone().try_acquire_owned()).collect();
        line.inspect_err(|_| {
            warn!("refusing a connection to a machine: too many are open; raise this daemon's limit of files")
        })
        .context("no line is free")
    }
}

impl Switchboard {
    pub fn new(mesh: Mesh, guests: Guests) -> Self {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        let lines = (descriptors.saturating_sub(DESCRIPTORS.0) / DESCRIPTORS.1).clamp(64, MAX_CONNECTIONS as u64);
        Self { mesh, guests, lines: Lines::new(lines as usize) }
    }

    /// Puts other nodes' connections through to the machines that run here.
    pub async fn serve(self, mut calls: mpsc::Receiver<Call>) {
        while let Some(call) = calls.recv().await {
            if call.from.is_some() {
                spawn(self.clone().answer(call.channel));
            }
        }
    }

    async fn answer(self, mut channel: Channel) -> Result<()> {
        let (machine, published) = within(ASK_TIME, channel.receive()).await?;
        let _line = self.lines.take(published)?;
        let port = self.guests.port_of(&machine);
        channel.send(&port.is_some()).await?;
        let Some(port) = port else { return Ok(()) };
        join(channel, connect(port).await?).await
    }
}

impl Relays {
    pub fn new(switchboard: Switchboard) -> Self {
        Self { switchboard, open: BTreeMap::new() }
    }

    /// Closes the ports that are not `wanted`, and opens those that are. Connections that were made go on.
    pub fn keep(&mut self, wanted: &[Port]) {
        self.open.retain(|port, _| wanted.contains(port));
        for port @ Port { address, machine, published } in wanted {
            self.open.entry(port.clone()).or_insert_with(|| {
                let (machine, switchboard) = (machine.clone(), self.switchboard.clone());
                let route = Route {
                    machine,
                    published: *published,
                    switchboard,
                    holder: Default::default(),
                    searching: Mutex::default(),
                };
                AbortOnDropHandle::new(tokio::spawn(Arc::new(route).listen(*address)))
            });
        }
    }
}

impl Route {
    /// A port that is taken is tried again, since whatever has it may be on its way out.
    async fn listen(self: Arc<Self>, address: SocketAddr) {
        let mut told = false;
        let listener = loop {
            match TcpListener::bind(address).await {
                Ok(listener) => break listener,
                Err(error) if !std::mem::replace(&mut told, true) => {
                    warn!(machine = %self.machine, "cannot open {address} yet: {error}");
                }
                Err(_) => sleep(ASK_TIME).await,
            }
        };
        loop {
            match listener.accept().await {
                Ok((client, _)) => {
                    if let Ok(line) = self.switchboard.lines.take(self.published) {
                        spawn(self.clone().relay(client, line));
                    }
                }
                Err(_) => sleep(SEARCH_PAUSE).await,
            }
        }
    }

    async fn relay(self: Arc<Self>, client: TcpStream, _line: Line) -> Result<()> {
        client.set_nodelay(true)?;
        SockRef::from(&client).set_tcp_keepalive(&KEEPALIVE)?;
        join(client, timeout(HOLD, self.reach()).await.context("it runs nowhere")?).await
    }

    async fn reach(&self) -> Box<dyn Stream> {
        loop {
            if let Some(port) = self.switchboard.guests.port_of(&self.machine)
                && let Ok(stream) = connect(port).await
            {
                return Box::new(stream);
            }
            let known = *self.holder.lock();
            if let Some(holder) = known {
                match self.ask(holder).await {
                    Ok(channel) => return Box::new(channel),
                    Err(_) => _ = self.holder.lock().take_if(|it| *it == holder),
                }
            }
            // However many connections wait, one searches at a time, and for half the time at most.
            let _turn = self.searching.lock().await;
            if self.holder.lock().is_none() && self.switchboard.guests.port_of(&self.machine).is_none() {
                let began = Instant::now();
                if let Some((holder, channel)) = self.search().await {
                    *self.holder.lock() = Some(holder);
                    return Box::new(channel);
                }
                sleep(began.elapsed().max(SEARCH_PAUSE)).await;
            } else {
                sleep(Duration::from_millis(1)).await;
            }
        }
    }

    /// Asks where the catalogue last had it, and then everywhere.
    async fn search(&self) -> Option<(MemberId, Channel)> {
        let mesh = &self.switchboard.mesh;
        let likely = mesh.consult(|ledger| {
            let record = ledger.catalogue().disks.get(&self.machine)?;
            Some(record.order.as_ref().map_or(record.custody.home, |order| order.to))
        });
        let mut nodes = mesh.roster().nodes().to_vec();
        nodes.retain(|node| *node != mesh.member().id);
        nodes.sort_by_key(|node| Some(*node) != likely);
        let asked = stream::iter(nodes).map(|node| async move { Some((node, self.ask(node).await.ok()?)) });
        asked.buffer_unordered(SEARCH_BREADTH).filter_map(std::future::ready).next().await
    }

    async fn ask(&self, node: MemberId) -> Result<Channel> {
        let ask = async {
            let mut channel = self.switchboard.mesh.call(node, MACHINE_PORT_SERVICE).await?;
            channel.send(&(&self.machine, self.published)).await?;
            ensure!(channel.receive::<bool>().await?, "it is not there");
            Ok(channel)
        };
        timeout(ASK_TIME, ask).await?
    }
}

fn spawn(connection: impl Future<Output = Result<()>> + Send + 'static) {
    tokio::spawn(async { connection.await.inspect_err(|error| debug!("a connection to a machine ended: {error:#}")) });
}

async fn connect((address, relayed): (SocketAddr, Arc<AtomicU64>)) -> Result<impl Stream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(counted(stream, relayed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_a_published_port_leaves_lines_for_applications() {
        let lines = Lines::new(8);
        let fill = |published| std::iter::from_fn(|| lines.take(published).ok()).collect::<Vec<_>>();
        let flood = fill(true);
        assert_eq!((flood.len(), fill(false).len()), (4, 4));
        drop(flood);
        assert_eq!(fill(false).len(), 8);
    }
}
