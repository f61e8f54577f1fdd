//! What an instance is started with.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use bourse_protocol::{App, AppName, Grant, InstanceId};
use serde::{Deserialize, Serialize};

use crate::jobs::output::Folder;
use crate::mask::Mask;

/// All that a runtime needs to start an instance, or to find it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub id: InstanceId,
    pub app: Arc<App>,
    pub grant: Grant,
    /// Where dispatchers must be able to reach it.
    pub address: SocketAddr,
    /// Its own folder, which the node makes before the start and removes after the stop.
    pub dir: PathBuf,
    /// The application's shipped files. The folder and all in it must be readable by any user; its parents need not be.
    pub files: Option<PathBuf>,
    /// Where this node has each shared storage that the application names.
    pub mounts: BTreeMap<String, PathBuf>,
    /// The address, on this node, of each service that it needs.
    #[serde(default)]
    pub services: BTreeMap<AppName, SocketAddr>,
    /// Where a job's output goes, in place of a log.
    #[serde(default)]
    pub(crate) output: Option<Folder>,
    /// Those of `services` that are machines, whose addresses the node relays.
    #[serde(default)]
    pub machines: BTreeSet<AppName>,
    /// The disk that a machine boots from.
    #[serde(default)]
    pub disk: Option<PathBuf>,
    /// Never stored, so an adopted instance has the values that are set now.
    #[serde(skip)]
    pub secret_env: SecretEnv,
}

impl Launch {
    pub fn new(id: InstanceId, app: Arc<App>, grant: Grant, address: SocketAddr, dir: PathBuf) -> Self {
        Self {
            id,
            app,
            grant,
            address,
            dir,
            files: None,
            mounts: BTreeMap::new(),
            services: BTreeMap::new(),
            output: None,
            machines: BTreeSet::new(),
            disk: None,
            secret_env: SecretEnv::default(),
        }
    }

    /// Where its output goes.
    pub fn log(&self) -> PathBuf {
        self.dir.join("output.log")
    }
}

/// Environment values that the node neither stores nor prints. They override the manifest's.
#[derive(Clone, Default)]
pub struct SecretEnv(pub BTreeMap<String, String>);

impl SecretEnv {
    pub(crate) fn mask(&self) -> Mask {
        Mask::new(self.0.values().map(String::as_str))
    }
}

impl fmt::Debug for SecretEnv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
