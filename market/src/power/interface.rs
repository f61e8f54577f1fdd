//! What passes between a node's power decisions, its trader and its daemon.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{
    App, Block, Card, Catalogue, Cores, Job, MemberId, Mib, Occupancy, Profile, Sleeper, Stay, WakeMeans,
};

use crate::footprint_on;
use crate::placement::{is_worth_moving, refusal};

/// What the operator has set up on one node.
#[derive(Clone, Debug)]
pub struct Equipment {
    pub switches_off: bool,
    pub card: Option<Card>,
    /// From a wake until it trades. It also paces its resting.
    pub wake_time: Duration,
    pub means: WakeMeans,
    /// Every address of its host. Another member at one of them would be switched off with it.
    pub host: Vec<IpAddr>,
}

impl Equipment {
    pub const WAKE_TIME: Duration = Duration::from_secs(120);
}

impl Default for Equipment {
    fn default() -> Self {
        Self {
            switches_off: false,
            card: None,
            wake_time: Self::WAKE_TIME,
            means: WakeMeans::default(),
            host: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum PowerAction {
    /// Lists the node as a sleeper, and sees that two of `heirs` have all that it stores. Answered by `Bequeathed` or `Failed`.
    Bequeath { sleeper: Box<Sleeper>, heirs: Vec<MemberId> },
    /// Answered by `Failed`, or by the daemon's end.
    SwitchOff,
    /// Takes the node off the list of sleepers, and abandons any bequest.
    Withdraw,
    /// Answered by `WakeSent` or `WakeFailed`.
    /// It is repeated while the sleeper is awaited, since one that is still shutting down misses it.
    Wake { node: MemberId, sleeper: Box<Sleeper> },
}

#[derive(Clone, Debug)]
pub enum PowerEvent {
    Bequeathed,
    Failed { detail: String },
    WakeSent { node: MemberId },
    WakeFailed { node: MemberId, detail: String },
}

/// The node as its trader sees it.
pub(crate) struct Situation {
    pub profile: Arc<Profile>,
    /// None at all if it is drained or closing.
    pub supply: Cores,
    pub demand: Cores,
    pub committed: Mib,
    pub occupancy: Occupancy,
    /// The applications that would need a place elsewhere if it emptied.
    pub essential: Vec<Arc<App>>,
    /// What it holds that cannot be moved now.
    pub anchor: Option<Stay>,
    pub is_empty: bool,
    pub has_machines: bool,
    /// The applications that it stewards and that must be spread, each with over how many nodes.
    pub spreads: Vec<(Arc<App>, u32)>,
    pub wants: Vec<Want>,
    /// Nodes that a title, a job or a machine waits for.
    pub awaited: Vec<MemberId>,
}

/// Work that the nodes which trade have no room for.
pub(crate) enum Want {
    App(Arc<App>),
    Job(Arc<Job>),
    /// A machine that must leave its node.
    Machine(Arc<App>, Block),
    /// A hot node would part with any one of these machines.
    Relief {
        seller: Box<Occupancy>,
        machines: Vec<(Arc<App>, Block)>,
    },
}

/// A node that rests or sleeps, as it would be if it traded.
#[derive(Clone, Copy)]
pub(crate) struct Recruit<'a> {
    pub profile: &'a Profile,
    pub occupancy: Option<&'a Occupancy>,
    pub cores: f64,
}

pub(super) fn could_run_job(node: &Profile, job: &Job, catalogue: &Catalogue) -> bool {
    job.terms().cpu <= node.capacity.cpu && footprint_on(node, &job.spec, catalogue).is_some()
}

impl Want {
    /// What it would take of a node that came for it, and so leave to no other want.
    pub fn cores(&self) -> f64 {
        match self {
            Self::Job(job) => job.terms().cpu.0,
            Self::App(_) | Self::Machine(..) | Self::Relief { .. } => 0.0,
        }
    }

    pub fn suits(&self, node: &Recruit, catalogue: &Catalogue) -> bool {
        let could_run = |spec| footprint_on(node.profile, spec, catalogue).is_some();
        match self {
            Self::App(app) => could_run(&app.spec),
            Self::Job(job) => could_run_job(node.profile, job, catalogue),
            Self::Machine(app, block) => {
                could_run(&app.spec) && node.occupancy.is_none_or(|buyer| refusal(buyer, block).is_none())
            }
            Self::Relief { seller, machines } => machines.iter().any(|(app, block)| {
                could_run(&app.spec) && node.occupancy.is_some_and(|buyer| is_worth_moving(block, seller, buyer))
            }),
        }
    }
}
