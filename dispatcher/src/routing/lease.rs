//! One request's hold on an instance, or on a place in the queue.

use std::sync::Arc;
use std::time::Instant;

use bourse_market::balancer::{Binding, Instance, Outcome, Ticket};
use tokio::sync::oneshot;

use super::Application;

/// While it lives, its instance is reported as in use, and so is not stopped.
///
/// Dropping it before its outcome is known means that the client has left.
pub struct Lease {
    pub application: Arc<Application>,
    /// Whether the client is to be pinned to this instance.
    pub sticky: bool,
    binding: Binding,
    settled: bool,
    abandoned: bool,
}

impl Lease {
    pub(super) fn new(application: Arc<Application>, binding: Binding, sticky: bool) -> Self {
        Self { application, sticky, binding, settled: false, abandoned: false }
    }

    pub fn instance(&self) -> &Arc<Instance> {
        &self.binding.instance
    }

    /// The instance has taken the connection only when asked again, so later requests may be ahead of this one.
    pub fn hold_off(&self) {
        self.application.hold_off(&self.binding);
    }

    /// The head of a reply came, for a request that reached the dispatcher at `arrived`.
    pub fn replied(&mut self, arrived: Instant, error: bool) {
        self.settled = true;
        self.application.settle(&self.binding, Outcome::Replied { error }, Some(arrived));
    }

    /// Ends it with nothing to pass on to the client.
    pub fn end(mut self, outcome: Outcome) {
        self.settled = true;
        self.application.settle(&self.binding, outcome, None);
    }

    /// The client has left, and the instance may still be working on the request.
    pub fn abandon(&mut self) {
        if !std::mem::replace(&mut self.abandoned, true) {
            self.application.abandon(&self.binding);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.settled {
            self.abandon();
            self.application.settle(&self.binding, Outcome::Withdrawn, None);
        }
    }
}

/// Dropping it before its turn means that the client has left.
pub struct Place {
    pub(super) application: Arc<Application>,
    pub(super) ticket: Ticket,
    pub(super) turn: oneshot::Receiver<Lease>,
}

impl Place {
    /// `None` if the request is refused after all.
    pub async fn turn(mut self) -> Option<Lease> {
        (&mut self.turn).await.ok()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if !self.turn.is_terminated() {
            self.application.withdraw(self.ticket);
        }
    }
}
