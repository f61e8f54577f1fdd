//! Trying a new version of an application, and going back from it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{App, AppName, Digest, InstanceId, MemberId, Revision};

/// A new version that has yet to prove itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// The record that applied it.
    pub update: Digest,
    /// What runs everywhere else meanwhile, and everywhere again if it fails.
    pub fallback: Arc<App>,
}

/// How a trial ended. A node signs it, since it only chooses between two manifests that an administrator signed,
/// and it stands until an administrator confirms one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub app: AppName,
    pub update: Digest,
    /// `None` if it passed.
    pub fault: Option<Fault>,
}

/// What was wrong with a version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub revision: Revision,
    /// Where it was tried, if it got that far.
    pub tried: Option<(MemberId, InstanceId)>,
    /// The cause, and then the instance's last lines if it has ended.
    pub detail: String,
}

/// An order to empty a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    /// Whether what no other node will take is stopped regardless.
    pub force: bool,
}
