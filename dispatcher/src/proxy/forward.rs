//! Takes one request to an instance, and to another if that is safe and needed.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Response, StatusCode, Version, header};

use super::client::{Bypass, Client, Splice};
use super::failure::Failure;
use super::headers::{self, Head};
use super::reply::Reply;
use super::upload::Upload;
use super::upstream::{Download, Fault, Reuse};
use super::worker::PULSE;
use crate::limits::MAX_ATTEMPTS;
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

    pub async fn forward(&mut self, application: &Arc<Application>) -> Result<Response<Reply>, Failure> {
        let mut admission = application.admit(|| self.head.session(&application.name), self.arrived);
        let failure = loop {
            let mut lease = match admission {
                Admission::Granted(lease) => lease,
                Admission::Held(granted) => granted.await.map_err(|_| Failure::Overloaded)?,
                Admission::Refused => return Err(Failure::Overloaded),
            };
            self.sent.set(false);
            let outcome = tokio::select! {
                biased;
                outcome = self.send(&lease) => outcome,
                fault = self.supervise(&lease) => Err(fault),
            };
            let fault = match outcome {
                Ok(response) => {
                    lease.replied(self.arrived, response.status().is_server_error());
                    return self.relay(response, lease);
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
    async fn send(&self, lease: &Lease) -> Result<Response<Download>, Fault> {
        let mut reuse = if self.head.method.is_idempotent() { Reuse::Any } else { Reuse::Recent };
        loop {
            let worker = &self.client.worker;
            let (connection, reused) = match worker.pool.take(&lease.instance, reuse) {
                Some(connection) => (connection, true),
                None => (Box::pin(worker.connect(&lease.instance)).await?, false),
            };
            let upload = self.upload.restart().ok_or(Fault::Spent)?;
            let sized = hyper::body::Body::size_hint(&upload).exact().is_some();
            self.sent.set(true);
            let fault = match connection.send(self.head.request(lease.instance.interface.protocol, upload, sized)).await
            {
                Ok(response) => return Ok(response),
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

    fn relay(&self, response: Response<Download>, lease: Lease) -> Result<Response<Reply>, Failure> {
        let (mut parts, download) = response.into_parts();
        let (bypass, protocol) = if parts.status == StatusCode::SWITCHING_PROTOCOLS {
            let protocol = self.head.upgrade.as_ref().and(parts.headers.remove(header::UPGRADE));
            (Some(Bypass::Tunnel), Some(protocol.ok_or(Failure::InstanceFailed)?))
        } else if self.head.version == Version::HTTP_11 && !self.client.origin.secure && self.upload.is_complete() {
            let persistent = || headers::is_persistent(&parts.headers, parts.version);
            (Splice::prepare(&self.client.worker.pipes, &download, persistent).map(Bypass::Splice), None)
        } else {
            (None, None)
        };
        parts.version = Version::HTTP_11;
        headers::clean_reply(&mut parts.headers);
        if let Some(protocol) = protocol {
            headers::add_upgrade(&mut parts.headers, protocol);
        }
        let app = &lease.application.name;
        if lease.sticky && self.head.session(app) != Some(lease.instance.id) {
            let cookie = headers::session_cookie(app, lease.instance.id, self.head.came_by_https());
            parts.headers.append(header::SET_COOKIE, cookie);
        }
        Ok(Response::from_parts(parts, Reply::relay(download, lease, bypass)))
    }
}
