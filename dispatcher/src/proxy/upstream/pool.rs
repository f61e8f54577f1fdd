//! One worker's open connections to each instance.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bourse_market::balancer::Instance;
use bourse_protocol::HttpVersion;
use foldhash::HashMap;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Connection, Link, Multiplex};
use crate::proxy::worker::PULSE;

const MAX_IDLE: Duration = Duration::from_secs(30);
/// Shorter than any common server keeps an idle connection.
const RECENT: Duration = Duration::from_millis(800);
/// What HTTP/2 asks every server to allow. More would queue unseen behind long streams.
pub const STREAMS_PER_CONNECTION: usize = 100;
const PULSES_PER_SWEEP: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    Any,
    /// Only a connection that the instance will not be closing as idle: for a request that cannot be repeated.
    Recent,
    None,
}

#[derive(Default)]
pub struct Pool {
    instances: RefCell<HashMap<(SocketAddr, HttpVersion), Open>>,
    pulses: Cell<u32>,
}

struct Open {
    /// The instance that first used the address. Its connections go when it does.
    instance: Weak<Instance>,
    /// Each with the pulse of its last use, oldest first.
    links: VecDeque<(u32, Box<Link>)>,
    multiplexes: Vec<(u32, Multiplex)>,
    connecting: Option<Arc<Mutex<()>>>,
}

impl Pool {
    pub fn take(&self, instance: &Arc<Instance>, reuse: Reuse) -> Option<Connection> {
        let mut instances = self.instances.borrow_mut();
        let open = instances.get_mut(&key(instance)).filter(|_| reuse != Reuse::None)?;
        while let Some((_, link)) = open.links.pop_back_if(|(used, _)| reuse == Reuse::Any || self.age(*used) < RECENT)
        {
            if link.is_open() {
                return Some(Connection::Http1(link));
            }
        }
        let (used, multiplex) = open.multiplexes.iter_mut().find(|(_, multiplex)| {
            multiplex.sender.is_ready() && Rc::strong_count(&multiplex.streams) <= STREAMS_PER_CONNECTION
        })?;
        *used = self.pulses.get();
        Some(Connection::Http2(multiplex.clone()))
    }

    pub fn put(&self, instance: &Arc<Instance>, link: Box<Link>) {
        self.open(instance).links.push_back((self.pulses.get(), link));
    }

    pub fn share(&self, instance: &Arc<Instance>, multiplex: Multiplex) {
        self.open(instance).multiplexes.push((self.pulses.get(), multiplex));
    }

    /// Lets one request at a time open an HTTP/2 connection, which the others can then share.
    pub async fn turn_to_connect(&self, instance: &Arc<Instance>) -> OwnedMutexGuard<()> {
        let connecting = self.open(instance).connecting.get_or_insert_default().clone();
        connecting.lock_owned().await
    }

    /// Closes what has idled too long, and whatever leads to an instance that is gone or ejected.
    pub fn sweep(&self) {
        self.pulses.set(self.pulses.get().wrapping_add(1));
        if !self.pulses.get().is_multiple_of(PULSES_PER_SWEEP) {
            return;
        }
        self.instances.borrow_mut().retain(|_, open| {
            open.links.retain(|(used, link)| self.age(*used) < MAX_IDLE && link.is_open());
            open.multiplexes.retain(|(used, multiplex)| self.age(*used) < MAX_IDLE && multiplex.sender.is_ready());
            let wanted = open.instance.upgrade().is_some_and(|instance| instance.is_healthy() && !instance.is_gone());
            wanted && !(open.links.is_empty() && open.multiplexes.is_empty())
        });
    }

    pub fn clear(&self) {
        self.instances.take();
    }

    fn age(&self, used: u32) -> Duration {
        PULSE * self.pulses.get().wrapping_sub(used)
    }

    fn open(&self, instance: &Arc<Instance>) -> RefMut<'_, Open> {
        RefMut::map(self.instances.borrow_mut(), |instances| {
            instances.entry(key(instance)).or_insert_with(|| Open {
                instance: Arc::downgrade(instance),
                links: VecDeque::new(),
                multiplexes: Vec::new(),
                connecting: None,
            })
        })
    }
}

fn key(instance: &Instance) -> (SocketAddr, HttpVersion) {
    (instance.address, instance.interface.protocol)
}
