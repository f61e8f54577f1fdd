//! Asking a node for what its instances wrote.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{AppName, InstanceId};

/// The name of the nodes' service.
pub const LOGS_SERVICE: &str = "logs";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogQuery {
    pub app: AppName,
    /// How many of each instance's lines so far are wanted; `None` for all that are kept.
    pub tail: Option<usize>,
    /// Whether to go on with new lines and new instances.
    pub follow: bool,
    /// Instances whose lines so far the caller has had.
    pub seen: BTreeSet<InstanceId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LogReply {
    Lines {
        instance: InstanceId,
        ended: bool,
        lines: Vec<String>,
    },
    /// All that there is so far has been sent. While following, it is repeated to show that the node is alive.
    CaughtUp,
}
