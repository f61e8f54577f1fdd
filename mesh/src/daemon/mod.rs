//! A running member: the state that its tasks share, and how they start and stop.

mod calls;
mod gossip;
mod identity;
mod join;
mod lanes;
mod links;
mod refill;
mod replica;
mod serve;
mod sleep;
mod survey;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bourse_market::membership::Membership;
use bourse_protocol::{Member, Roster, SecretKey};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tracing::info;

use self::calls::Calls;
pub use self::calls::MAX_CONNECTIONS;
use self::identity::Identity;
use self::lanes::Lanes;
use self::links::Links;
use self::replica::Replica;
use crate::disk::{Store, Stored};
use crate::gate::Gate;
use crate::net::Endpoint;
use crate::{Error, Event, JoinToken, MeshConfig};

const MAX_EVENTS: usize = 4_096;
const MAX_NAME_CHARS: usize = 64;
/// Time for a farewell to get out.
const LINGER: Duration = Duration::from_millis(100);

pub struct Daemon {
    pub member: Member,
    pub key: SecretKey,
    /// As it was read at the start.
    token: JoinToken,
    store: Arc<Store>,
    endpoint: Endpoint,
    links: Links,
    lanes: Lanes,
    pub calls: Calls,
    membership: Mutex<Membership>,
    gossip_due: Notify,
    roster: watch::Sender<Arc<Roster>>,
    replica: Replica,
    events: mpsc::Sender<Event>,
    /// Set once the first two events are in the queue.
    started: CancellationToken,
    /// Set once any other member has accepted this one.
    welcomed: OnceLock<()>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Daemon {
    pub async fn start(config: MeshConfig) -> Result<(Arc<Self>, DropGuard, mpsc::Receiver<Event>), Error> {
        let MeshConfig { name, role, listen, peers, data_dir, token } = config;
        if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control) {
            return Err(Error::BadName(name));
        }
        if listen.ip().is_unspecified() {
            return Err(Error::Unspecified(listen));
        }
        let store = Store::open(&data_dir)?;
        let cannot_listen = |cause| Error::Listen { address: listen, cause };
        let listener = TcpListener::bind(listen).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let replica = Replica::load(&store, &token, &data_dir)?;
        let identity = Identity::boot(&store, &token)?;
        let key = SecretKey::from_seed(identity.seed);
        let member = Member { id: key.public().member_id(), name, role, address, boot: identity.boot, up: true };
        let membership = Membership::new(key.clone(), &member);
        let (events, receiver) = mpsc::channel(MAX_EVENTS);
        let daemon = Arc::new(Self {
            endpoint: Endpoint::new(&key, Gate::new(identity.tokens), true),
            member,
            key,
            token,
            store: Arc::new(store),
            links: Links::default(),
            lanes: Lanes::default(),
            calls: Calls::default(),
            roster: watch::Sender::new(membership.roster().clone()),
            membership: Mutex::new(membership),
            gossip_due: Notify::new(),
            replica,
            events,
            started: CancellationToken::new(),
            welcomed: OnceLock::new(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        let stops = daemon.stop.clone().drop_guard();
        daemon.enforce_evictions()?;
        info!("listening on {address}");
        daemon.spawn(daemon.clone().listen(listener));
        daemon.spawn(daemon.clone().gossip());
        if let Err(error) = daemon.join(peers).await {
            daemon.halt().await;
            return Err(error);
        }
        daemon.announce_changes();
        Ok((daemon, stops, receiver))
    }

    pub async fn leave(self: &Arc<Self>) {
        self.membership.lock().handle_leave();
        self.flush_gossip();
        tokio::time::sleep(LINGER).await;
        self.halt().await;
    }

    /// The join token that is valid now, as far as this member knows.
    pub fn token(&self) -> JoinToken {
        self.token.with_secret(self.endpoint.gate.read().replacement().unwrap_or(self.token.secret))
    }

    async fn halt(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.store.unlock();
    }

    /// Runs `task` until it ends or the member stops.
    fn spawn<T: Send>(&self, task: impl Future<Output = T> + Send + 'static) {
        let stop = self.stop.clone();
        self.tasks.spawn(async move { _ = stop.run_until_cancelled(task).await });
    }

    async fn save<T: Stored + Send + 'static>(&self, value: T) -> Result<(), Error> {
        let store = self.store.clone();
        self.tasks.spawn_blocking(move || store.save(&value)).await.expect("saving does not panic")
    }

    /// Waits for room in the queue, which slows only the peer or task that is adding to it.
    async fn emit(&self, event: Event) {
        self.started.cancelled().await;
        _ = self.events.send(event).await;
    }

    /// Queues the roster and the catalogue now, and again as they change. A slow reader skips to the latest.
    fn announce_changes(self: &Arc<Self>) {
        let (mut roster, mut catalogue) = (self.roster.subscribe(), self.replica.catalogue.subscribe());
        _ = self.events.try_send(Event::Roster(roster.borrow_and_update().clone()));
        _ = self.events.try_send(Event::Catalogue(catalogue.borrow_and_update().clone()));
        self.started.cancel();
        let daemon = self.clone();
        self.spawn(async move {
            loop {
                let event = tokio::select! {
                    _ = roster.changed() => Event::Roster(roster.borrow_and_update().clone()),
                    _ = catalogue.changed() => Event::Catalogue(catalogue.borrow_and_update().clone()),
                };
                daemon.emit(event).await;
            }
        });
    }

    fn expel(self: &Arc<Self>, why: Error) {
        let daemon = self.clone();
        self.spawn(async move { daemon.emit(Event::Expelled(why)).await });
    }
}

/// Returns the value that `latest` replaced, unless the two are the same `Arc`.
fn update<T>(watched: &watch::Sender<Arc<T>>, latest: &Arc<T>) -> Option<Arc<T>> {
    let same = Arc::ptr_eq(&watched.borrow(), latest);
    (!same).then(|| watched.send_replace(latest.clone()))
}
