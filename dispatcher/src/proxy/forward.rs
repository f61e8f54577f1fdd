//! Takes one request to an instance, and to another if that is safe and needed.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bourse_market::balancer::{Health, Outcome};
use bourse_protocol::HttpVersion;
use http::{StatusCode, Version};
use scopeguard::ScopeGuard;

use super::client::Client;
use super::failure::Failure;
use super::head::{Head, ReplyHead};
use super::http1::Framing;
use super::reply::{Content, Reply};
use super::upload::Upload;
use super::upstream::{Connection, Download, Fault, Link, Reuse};
use super::worker::PULSE;
use crate::limits::{MAX_ATTEMPTS, MAX_REPLAY, ORPHAN_LIFE};
use crate::routing::{Admission, Application, Lease};

/// How long a request that cannot be repeated stays with an unreachable instance, in case the network heals.
const UNREACHABLE_GRACE: Duration = Duration::from_secs(5);
/// The kernel repeats an unanswered attempt to connect after a second.
const SECOND_ATTEMPT: Duration = Duration::from_millis(900);

pub struct Exchange<'a> {
    client: &'a Rc<Client>,
    head: &'a Head,
    upload: Upload,
    arrived: Instant,
    /// How many instances may have seen the request.
    attempts: u32,
    /// Whether the current instance may have.
    sent: Cell<bool>,
}

impl<'a> Exchange<'a> {
    pub fn new(client: &'a Rc<Client>, head: &'a Head, upload: Upload) -> Self {
        Self { client, head, upload, arrived: Instant::now(), attempts: 0, sent: Cell::new(false) }
    }

    pub async fn forward(&mut self, application: &Arc<Application>) -> Result<Reply, Failure> {
        let mut admission = application.admit(|| self.head.session(&application.name), self.arrived);
        let failure = loop {
            let lease = match admission {
                Admission::Granted(lease) => Some(lease),
                Admission::Queued(place) => place.turn().await,
                Admission::Refused => None,
            };
            let lease = lease.ok_or_else(|| if application.is_down() { Failure::Down } else { Failure::Overloaded })?;
            if self.head.expects_continue {
                Box::pin(self.upload.invite()).await.map_err(|_| Failure::BrokenUpload)?;
            }
            self.sent.set(false);
            // This future is dropped if the client leaves.
            let mut attempt = scopeguard::guard((lease, None), |(lease, link)| orphan(lease, link));
            let (lease, link) = &mut *attempt;
            let outcome = tokio::select! {
                biased;
                outcome = self.send(lease, link) => outcome,
                fault = self.supervise(lease) => Err(fault),
            };
            let (mut lease, _) = ScopeGuard::into_inner(attempt);
            let fault = match outcome {
                Ok((head, download)) => {
                    lease.replied(self.arrived, head.status.is_server_error());
                    return self.relay(head, download, lease);
                }
                Err(_) if !self.upload.is_intact() => {
                    lease.end(Outcome::Withdrawn);
                    return Err(Failure::BrokenUpload);
                }
                Err(fault) => fault,
            };
            tracing::debug!("{} at {}: {fault}", application.name, lease.instance().address);
            let instance = lease.instance().id;
            let may_move = self.may_move();
            self.attempts += u32::from(self.sent.get() || matches!(fault, Fault::Unsent(_)));
            lease.end(match fault {
                Fault::Unreachable(_) => Outcome::Unreachable,
                Fault::HungUp(_) | Fault::TimedOut => Outcome::HungUp,
                Fault::Shortage(_) | Fault::Unsent(_) | Fault::Ejected | Fault::Spent => Outcome::Withdrawn,
            });
            match fault {
                Fault::Shortage(_) => break Failure::Overloaded,
                Fault::TimedOut => break Failure::InstanceTimedOut,
                _ => {}
            }
            if !may_move || self.arrived.elapsed() > self.client.limits().reply {
                break Failure::InstanceFailed;
            }
            admission = application.readmit(instance);
        };
        application.failed(self.arrived);
        Err(failure)
    }

    fn may_repeat(&self) -> bool {
        (!self.sent.get() || self.head.method.is_idempotent()) && self.upload.can_restart()
    }

    fn may_move(&self) -> bool {
        self.may_repeat() && self.attempts + 1 < MAX_ATTEMPTS
    }

    /// An instance may close an idle connection just as it is reused. That is no failure of the instance, so the
    /// request goes to it again on a new connection.
    async fn send(&self, lease: &Lease, awaited: &mut Option<Box<Link>>) -> Result<(ReplyHead, Download), Fault> {
        // A body of no stated length, with HTTP/2 on both sides, is a stream such as gRPC's.
        let is_stream = (self.head.version, self.head.framing, lease.instance().interface.protocol)
            == (Version::HTTP_2, Framing::Chunked, HttpVersion::Http2);
        let is_kept_whole = match self.head.framing {
            Framing::Length(length) => length <= MAX_REPLAY as u64,
            framing => framing.is_empty(),
        };
        let mut reuse = if self.head.method.is_idempotent() && is_kept_whole { Reuse::Any } else { Reuse::Recent };
        loop {
            let (connection, reused) = match self.client.worker.pool.take(lease.instance(), reuse) {
                Some(connection) => (connection, true),
                None => (Box::pin(self.connect(lease)).await?, false),
            };
            let upload = self.upload.restart(is_stream).ok_or(Fault::Spent)?;
            self.sent.set(true);
            let fault = match connection.send(self.head, upload, awaited).await {
                Ok(reply) => return Ok(reply),
                Err(fault) => fault,
            };
            self.sent.set(!matches!(fault, Fault::Unsent(_)));
            if !(reused && self.may_repeat() && self.upload.is_intact()) {
                return Err(fault);
            }
            reuse = Reuse::None;
        }
    }

    async fn connect(&self, lease: &Lease) -> Result<Connection, Fault> {
        let began = Instant::now();
        let connection = self.client.worker.connect(lease.instance()).await?;
        if began.elapsed() >= SECOND_ATTEMPT {
            lease.hold_off();
        }
        Ok(connection)
    }

    /// Returns when the instance is no longer worth waiting for.
    async fn supervise(&self, lease: &Lease) -> Fault {
        let (mut waited, mut unreachable) = (Duration::ZERO, Duration::ZERO);
        loop {
            self.client.worker.pulse.notified().await;
            waited = if self.upload.take_progress() { Duration::ZERO } else { waited + PULSE };
            let health = lease.instance().health();
            unreachable = if health == Health::Unreachable { unreachable + PULSE } else { Duration::ZERO };
            // A silent instance may only be busy, perhaps with this very request, so one that was sent stays with it.
            let is_better_elsewhere = match self.sent.get() {
                true => health == Health::Unreachable && lease.application.is_served(),
                false => matches!(health, Health::Silent | Health::Unreachable),
            };
            if is_better_elsewhere && self.may_move() || unreachable > UNREACHABLE_GRACE && lease.instance().is_gone() {
                return Fault::Ejected;
            }
            if waited > self.client.limits().reply {
                return Fault::TimedOut;
            }
        }
    }

    fn relay(&self, mut head: ReplyHead, download: Download, lease: Lease) -> Result<Reply, Failure> {
        if head.status == StatusCode::SWITCHING_PROTOCOLS
            && (self.head.upgrade.is_none() || head.lines.values("upgrade").next().is_none())
        {
            return Err(Failure::InstanceFailed);
        }
        let app = &lease.application.name;
        if lease.sticky && self.head.session(app) != Some(lease.instance().id) {
            head.pin(app, lease.instance().id, self.head.came_by_https);
        }
        Ok(Reply { head, content: Content::Relayed(download, lease) })
    }
}

/// Most servers finish a request whose client has left, so it keeps its place in the instance until they show otherwise.
fn orphan(mut lease: Lease, link: Option<Box<Link>>) {
    lease.abandon();
    let Some(link) = link else { return };
    let replied = tokio::time::timeout(ORPHAN_LIFE, link.hang_up());
    tokio::task::spawn_local(async move {
        lease.end(if replied.await == Ok(true) { Outcome::Replied { error: false } } else { Outcome::Withdrawn });
    });
}
