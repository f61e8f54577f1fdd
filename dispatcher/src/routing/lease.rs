//! One request's hold on an instance.

use std::sync::Arc;
use std::time::Instant;

use super::{Application, Instance};

/// How the wait for a reply ended.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Replied { arrived: Instant, error: bool },
    HungUp,
    Unreachable,
    Abandoned,
}

/// While it lives, its instance is reported as in use, and so is not stopped.
pub struct Lease {
    pub application: Arc<Application>,
    pub instance: Arc<Instance>,
    /// Whether the client is to be pinned to this instance.
    pub sticky: bool,
    /// Until the outcome is known.
    pub(super) granted: Option<Instant>,
}

impl Lease {
    /// The head of a reply came, for a request that reached the dispatcher at `arrived`.
    pub fn replied(&mut self, arrived: Instant, error: bool) {
        self.settle(Outcome::Replied { arrived, error });
    }

    /// The request was sent, and no reply came.
    pub fn hung_up(mut self) {
        self.settle(Outcome::HungUp);
    }

    /// No connection could be made, which ejects the instance.
    pub fn unreachable(mut self) {
        self.settle(Outcome::Unreachable);
    }

    fn settle(&mut self, outcome: Outcome) {
        if let Some(granted) = self.granted.take() {
            self.application.settle(&self.instance, granted, outcome);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.settle(Outcome::Abandoned);
    }
}
