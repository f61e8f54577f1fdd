//! Takes one request to an instance, and to another if that is safe and needed.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bourse_protocol::HttpVersion;
use http::{StatusCode, Version};

use super::client::Client;
use super::failure::Failure;
use super::head::{Head, ReplyHead};
use super::http1::Framing;
use super::reply::{Content, Reply};
use super::upload::Upload;
use super::upstream::{Download, Fault, Reuse};
use super::worker::PULSE;
use crate::limits::{MAX_ATTEMPTS, MAX_REPLAY};
use crate::routing::{Admission, Application, Health, Lease};

/// How long a request that cannot be repeated stays with an unreachable instance, in case the network heals.
const UNREACHABLE_GRACE: Duration = Duration::from_secs(5);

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
            let mut lease = match admission {
                Admission::Granted(lease) => lease,
                Admission::Held(granted) => granted.await.map_err(|_| Failure::Overloaded)?,
                Admission::Refused => return Err(Failure::Overloaded),
            };
            if self.head.expects_continue {
                Box::pin(self.upload.invite()).await.map_err(|_| Failure::BrokenUpload)?;
            }
            self.sent.set(false);
            let outcome = tokio::select! {
                biased;
                outcome = self.send(&lease) => outcome,
                fault = self.supervise(&lease) => Err(fault),
            };
            let fault = match outcome {
                Ok((head, download)) => {
                    lease.replied(self.arrived, head.status.is_server_error());
                    return self.relay(head, download, lease);
                }
                Err(_) if !self.upload.is_intact() => return Err(Failure::BrokenUpload),
                Err(fault) => fault,
            };
            tracing::debug!("{} at {}: {fault}", application.name, lease.instance.address);
            let instance = lease.instance.id;
            let may_move = self.may_move();
            self.attempts += u32::from(self.sent.get() || matches!(fault, Fault::Unsent(_)));
            match fault {
                Fault::Shortage(_) => break Failure::Overloaded,
                Fault::Unreachable(_) => lease.unreachable(),
                Fault::Unsent(_) | Fault::Ejected | Fault::Spent => drop(lease),
                Fault::HungUp(_) => lease.hung_up(),
                Fault::TimedOut => {
                    lease.hung_up();
                    break Failure::InstanceTimedOut;
                }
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
    async fn send(&self, lease: &Lease) -> Result<(ReplyHead, Download), Fault> {
        // A body of no stated length, with HTTP/2 on both sides, is a stream such as gRPC's.
        let is_stream = (self.head.version, self.head.framing, lease.instance.interface.protocol)
            == (Version::HTTP_2, Framing::Chunked, HttpVersion::Http2);
        let is_kept_whole = match self.head.framing {
            Framing::Length(length) => length <= MAX_REPLAY as u64,
            framing => framing.is_empty(),
        };
        let mut reuse = if self.head.method.is_idempotent() && is_kept_whole { Reuse::Any } else { Reuse::Recent };
        loop {
            let worker = &self.client.worker;
            let (connection, reused) = match worker.pool.take(&lease.instance, reuse) {
                Some(connection) => (connection, true),
                None => (Box::pin(worker.connect(&lease.instance)).await?, false),
            };
            let upload = self.upload.restart(is_stream).ok_or(Fault::Spent)?;
            self.sent.set(true);
            let fault = match connection.send(self.head, upload).await {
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

    /// Returns when the instance is no longer worth waiting for.
    async fn supervise(&self, lease: &Lease) -> Fault {
        let (mut waited, mut unreachable) = (Duration::ZERO, Duration::ZERO);
        loop {
            self.client.worker.pulse.notified().await;
            waited = if self.upload.take_progress() { Duration::ZERO } else { waited + PULSE };
            let health = lease.instance.health();
            unreachable = if health == Health::Unreachable { unreachable + PULSE } else { Duration::ZERO };
            // With nowhere else to go, a request that was sent does best to stay: its instance may only be busy.
            if matches!(health, Health::Silent | Health::Unreachable)
                && self.may_move()
                && (!self.sent.get() || lease.application.is_served())
                || unreachable > UNREACHABLE_GRACE && lease.instance.is_gone()
            {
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
        if lease.sticky && self.head.session(app) != Some(lease.instance.id) {
            head.pin(app, lease.instance.id, self.head.came_by_https);
        }
        Ok(Reply { head, content: Content::Relayed(download, lease) })
    }
}
