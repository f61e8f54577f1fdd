//! What passes between a trader and the node that drives it.

use std::net::SocketAddr;
use std::sync::Arc;

use bourse_protocol::{
    App, AppName, Deed, DiskId, Grant, InstanceId, Labels, MemberId, Message, Mib, Passage, Resources, RuntimeTerms,
    Usage, Verdict,
};

use serde::{Deserialize, Serialize};

use crate::PowerAction;

#[derive(Clone, Debug)]
pub struct TraderConfig {
    pub id: MemberId,
    pub boot: u64,
    pub capacity: Resources,
    pub labels: Labels,
    pub runtimes: Vec<RuntimeTerms>,
    /// Fixes every random choice, instance ids included. A daemon draws a new one at each start.
    pub seed: u64,
}

/// What the trader needs done.
#[derive(Clone, Debug)]
pub enum Action {
    Send {
        to: MemberId,
        message: Message,
    },
    /// Answered by `Ready` or `Ended`.
    Start {
        instance: InstanceId,
        app: Arc<App>,
        grant: Grant,
    },
    Resize {
        instance: InstanceId,
        grant: Grant,
    },
    /// Answered by `Ended`. Its memory is not free until then.
    Stop {
        instance: InstanceId,
    },
    /// To be signed and added to the catalogue.
    Pronounce(Verdict),
    /// Answered through `Trader::handle_power`.
    Power(PowerAction),
    /// Answered by `Trader::handle_stored`, once it would survive a power cut. It is repeated until then.
    Store {
        app: AppName,
        deed: Deed,
    },
    Machine(MachineAction),
}

#[derive(Clone, Debug)]
pub enum MachineAction {
    /// Copies a machine to a node that admits it. Answered by `Trader::handle_copied`, once that node has the whole disk
    /// safely or the attempt is over. A guest that is copied ends here, and is left paused there.
    Copy {
        to: MemberId,
        passage: Box<Passage>,
    },
    /// Makes a `Copy` fail, unless it is too late.
    Recall(AppName),
    /// Ends any move or snapshot that a guest was left in the middle of, and lets it run.
    Wake {
        machine: AppName,
        guest: InstanceId,
    },
    Delete(DiskId),
}

/// What the node saw an instance do.
#[derive(Clone, Debug)]
pub enum InstanceEvent {
    /// It passed its first health check.
    Ready { address: SocketAddr },
    /// Sent a few times a second.
    Measured(Usage),
    /// It was killed for lack of memory. `Ended` follows.
    OutOfMemory { limit: Mib },
    /// It is gone. Unless the trader stopped it, that is a failure, and `detail` says how.
    Ended { detail: String },
}

/// What the dispatchers' traffic says of an instance's health, beside the node's own checks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SignOfLife {
    /// It has lately replied, or a client is still waiting for it.
    Alive,
    /// It does not answer their probes.
    Silent,
    #[default]
    Unknown,
}

/// What a node has measured of an application, which is worth keeping across a restart. CPU is that node's own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurements {
    /// Seconds of CPU, and of a worker's time, for each request.
    pub cost: f64,
    pub latency: f64,
    /// The most cores that one instance can use.
    pub ceiling: Option<f64>,
}

impl TraderConfig {
    /// The memory that an instance of `app` takes beyond its grant, if this node has the runtime.
    pub(crate) fn overhead(&self, app: &App) -> Option<Mib> {
        let kind = app.spec.program.runtime();
        self.runtimes.iter().find(|terms| terms.kind == kind).map(|terms| terms.overhead)
    }

    /// Whether the kernel holds instances of `app` to their CPU weights and limits.
    pub(crate) fn enforces(&self, app: &App) -> bool {
        let kind = app.spec.program.runtime();
        self.runtimes.iter().any(|terms| terms.kind == kind && terms.unenforced.is_none())
    }

    /// The memory that a new instance of `app` takes, if this node could ever run one.
    pub(crate) fn footprint(&self, app: &App) -> Option<Mib> {
        crate::footprint(&app.spec, &self.runtimes, &self.labels, self.capacity.memory).ok()
    }
}
