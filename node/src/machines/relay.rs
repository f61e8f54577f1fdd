//! Ports on this node that lead to a machine, wherever it runs.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bourse_mesh::{Call, Channel, MAX_CONNECTIONS, Mesh, within};
use bourse_protocol::{AppName, MACHINE_PORT_SERVICE, MemberId};
use futures::{StreamExt, stream};
use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::io::{InspectReader, InspectWriter};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use super::Guests;

/// How long a new connection waits for a machine that is moving or starting.
const HOLD: Duration = Duration::from_secs(30);
const ASK_TIME: Duration = Duration::from_secs(2);
const SEARCH_PAUSE: Duration = Duration::from_millis(100);
const SEARCH_BREADTH: usize = 32;
const BUFFER: usize = 32 << 10;
/// Descriptors that are left for the rest of the daemon, and those that a connection takes.
const DESCRIPTORS: (u64, u64) = (512, 3);

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

#[derive(Clone)]
pub struct Switchboard {
    mesh: Mesh,
    guests: Guests,
    lines: Arc<Semaphore>,
}

/// The ports that are open, each with the task that accepts on it.
pub struct Relays {
    switchboard: Switchboard,
    open: BTreeMap<(SocketAddr, AppName), AbortOnDropHandle<()>>,
}

/// The way to one machine.
struct Route {
    machine: AppName,
    switchboard: Switchboard,
    /// Where it last answered.
    holder: parking_lot::Mutex<Option<MemberId>>,
    searching: Mutex<()>,
}

impl Switchboard {
    pub fn new(mesh: Mesh, guests: Guests) -> Self {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        let lines = (descriptors.saturating_sub(DESCRIPTORS.0) / DESCRIPTORS.1).clamp(64, MAX_CONNECTIONS as u64);
        Self { mesh, guests, lines: Arc::new(Semaphore::new(lines as usize)) }
    }

    /// Puts other nodes' connections through to the machines that run here.
    pub async fn serve(self, mut calls: mpsc::Receiver<Call>) {
        while let Some(call) = calls.recv().await {
            if call.from.is_some() {
                self.spawn(self.clone().answer(call.channel));
            }
        }
    }

    fn spawn(&self, connection: impl Future<Output = Result<()>> + Send + 'static) {
        let Ok(line) = self.lines.clone().try_acquire_owned() else {
            return warn!("refusing a connection to a machine: too many are open; raise this daemon's limit of files");
        };
        tokio::spawn(async move {
            _ = connection.await.inspect_err(|error| debug!("a connection to a machine ended: {error:#}"));
            drop(line);
        });
    }

    async fn answer(self, mut channel: Channel) -> Result<()> {
        let machine = within(HOLD, channel.receive()).await?;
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
    pub fn keep(&mut self, wanted: &[(SocketAddr, AppName)]) {
        self.open.retain(|port, _| wanted.contains(port));
        for port @ (address, machine) in wanted {
            self.open.entry(port.clone()).or_insert_with(|| {
                let (machine, switchboard) = (machine.clone(), self.switchboard.clone());
                let route = Route { machine, switchboard, holder: Default::default(), searching: Mutex::default() };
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
                Ok((client, _)) => self.switchboard.spawn(self.clone().relay(client)),
                Err(_) => sleep(SEARCH_PAUSE).await,
            }
        }
    }

    async fn relay(self: Arc<Self>, client: TcpStream) -> Result<()> {
        client.set_nodelay(true)?;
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
            channel.send(&self.machine).await?;
            ensure!(channel.receive::<bool>().await?, "it is not there");
            Ok(channel)
        };
        timeout(ASK_TIME, ask).await?
    }
}

async fn connect((address, relayed): (SocketAddr, Arc<AtomicU64>)) -> Result<impl Stream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(counted(stream, relayed))
}

/// `stream`, with the bytes that pass either way added to `count`.
pub fn counted<S>(stream: S, count: Arc<AtomicU64>) -> impl AsyncRead + AsyncWrite + Unpin + Send
where
    S: AsyncRead + AsyncWrite + Unpin + Send,
{
    let add = move |bytes: &[u8]| _ = count.fetch_add(bytes.len() as u64, Ordering::Relaxed);
    InspectWriter::new(InspectReader::new(stream, add.clone()), add)
}

/// Carries bytes both ways until both ends have finished.
pub async fn join(
    mut one: impl AsyncRead + AsyncWrite + Unpin,
    mut other: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<()> {
    Ok(copy_bidirectional_with_sizes(&mut one, &mut other, BUFFER, BUFFER).await.map(drop)?)
}
