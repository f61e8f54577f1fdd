//! An application as its manifest describes it, after checking.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use derive_more::Display;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{AppName, Cores, JobTerms, Listen, MachineSpec, Mib, SecretName};

pub type Labels = BTreeMap<String, String>;

/// The node label over which an application's minimum is spread.
pub const ZONE_LABEL: &str = "zone";

/// The label of a node that has the shared storage `name`. An application that mounts it requires this label.
pub fn mount_label(name: &str) -> (String, String) {
    (format!("mount.{name}"), "true".to_owned())
}

/// Whether `name` can name shared storage: it must also be fit for a path and a variable.
pub fn is_mount_name(name: &str) -> bool {
    (1..=63).contains(&name.len()) && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
}

/// The value of one core-second of an application's work. Positive and finite.
#[derive(Clone, Copy, Debug, Display, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
pub struct Priority(pub f64);

impl Priority {
    /// What an administrator may set.
    pub const RANGE: RangeInclusive<f64> = 1e-6..=1e9;
}

/// What serving an application is worth.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "amount", rename_all = "snake_case")]
pub enum Worth {
    Priority(Priority),
    PerRequest(f64),
}

impl Default for Worth {
    fn default() -> Self {
        Self::Priority(Priority(1.0))
    }
}

impl Worth {
    /// Reads a kind from a newer version as the default, so that its application is still placed and routed to.
    fn known_or_default<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Known(Worth),
            Newer(IgnoredAny),
        }
        Ok(match Written::deserialize(deserializer)? {
            Written::Known(worth) => worth,
            Written::Newer(_) => Self::default(),
        })
    }

    /// The priority that this amounts to, for requests that take `cpu_seconds` each.
    pub fn priority(self, cpu_seconds: f64) -> Priority {
        match self {
            Self::Priority(priority) => priority,
            Self::PerRequest(value) => Priority(value / cpu_seconds),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppSpec {
    /// Lower-case, without a port. `*.example.org` matches any name below it, and `*` any name at all.
    pub hosts: Vec<String>,
    /// Path prefixes, matched on whole segments. None means every path.
    pub paths: Vec<String>,
    pub protocol: HttpVersion,
    /// Whether a cookie keeps each client on one instance.
    pub sticky: bool,
    /// A path that answers 2xx or 3xx when an instance is fit to serve. Without one, any HTTP reply will do.
    pub health: Option<String>,
    /// How long an instance may take to get healthy, if not what its runtime allows.
    #[serde(default, with = "friendly")]
    pub start_timeout: Option<Duration>,
    /// How long the first instance of a new version must serve well, if not the default.
    #[serde(default, with = "friendly")]
    pub trial: Option<Duration>,

    #[serde(deserialize_with = "Worth::known_or_default")]
    pub worth: Worth,
    /// Guaranteed to each instance.
    pub memory: Mib,
    /// How far an instance may grow; at least `memory`.
    pub max_memory: Mib,
    /// Guaranteed to the application as a whole, ahead of anything of a higher priority that is not guaranteed.
    pub min_cpu: Cores,
    /// A hard cap on each instance.
    pub max_cpu: Option<Cores>,
    pub min_instances: u32,
    pub max_instances: Option<u32>,
    /// Whether an application with no minimum keeps an instance while it is idle, until the memory is wanted.
    #[serde(default)]
    pub keep_warm: bool,
    /// Labels that a node must have.
    pub requires: Labels,
    /// Whether it must never run twice.
    #[serde(default)]
    pub singleton: bool,
    /// Set if this singleton is a machine, which has a disk and no hosts.
    #[serde(default)]
    pub machine: Option<MachineSpec>,
    /// The services that must be running on an instance's node before it starts.
    #[serde(default)]
    pub needs: BTreeSet<AppName>,
    /// Set if this describes a service, which has no hosts or share.
    #[serde(default)]
    pub service: Option<Listen>,
    /// Set if this describes a job.
    #[serde(default)]
    pub job: Option<JobTerms>,

    pub program: Program,
    /// The working folder. Once it is shipped, this is a [`crate::ContentId`].
    pub files: Option<PathBuf>,
    /// What to ship of `files` that would be left out by default. Once it is shipped, this is empty.
    #[serde(default)]
    pub include: Vec<PathBuf>,
    /// Environment variables, and the secrets that they are set to.
    #[serde(default)]
    pub secrets: BTreeMap<String, SecretName>,
}

impl AppSpec {
    /// A digest of the settings that only dispatchers act on.
    pub fn routing(&self) -> u64 {
        let settings = crate::cbor::encode(&(&self.hosts, &self.paths, self.protocol, self.sticky));
        u64::from_be_bytes(crate::Digest::of(&[&settings]).prefix())
    }

    /// The kind of table that describes it in a manifest.
    pub fn kind(&self) -> &'static str {
        match self {
            Self { service: Some(_), .. } => "service",
            Self { machine: Some(_), .. } => "machine",
            Self { job: Some(_), .. } => "job",
            _ => "app",
        }
    }

    /// An application with every optional setting at its default.
    pub fn new(memory: Mib, program: Program) -> Self {
        Self {
            hosts: Vec::new(),
            paths: Vec::new(),
            protocol: HttpVersion::default(),
            sticky: false,
            health: None,
            start_timeout: None,
            trial: None,
            worth: Worth::default(),
            memory,
            max_memory: memory,
            min_cpu: Cores(0.0),
            max_cpu: None,
            min_instances: 1,
            max_instances: None,
            keep_warm: false,
            requires: Labels::new(),
            singleton: false,
            machine: None,
            needs: BTreeSet::new(),
            service: None,
            job: None,
            program,
            files: None,
            include: Vec::new(),
            secrets: BTreeMap::new(),
        }
    }
}

/// Durations as a manifest writes them.
pub(crate) mod friendly {
    pub use jiff::fmt::serde::unsigned_duration::friendly::compact::optional::serialize;
    pub use jiff::fmt::serde::unsigned_duration::optional::deserialize;
}

/// How one instance is spoken to. During an update its application's manifest may say otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    pub protocol: HttpVersion,
    pub health: Option<String>,
}

impl Interface {
    pub fn of(spec: &AppSpec) -> Arc<Self> {
        Arc::new(Self { protocol: spec.protocol, health: spec.health.clone() })
    }
}

/// What an instance speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HttpVersion {
    /// Without TLS and with prior knowledge, as gRPC servers speak it.
    Http2,
    /// Also what is tried on an instance whose protocol is from a newer version.
    #[default]
    #[serde(other)]
    Http1,
}

/// What an instance runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "runtime", rename_all = "lowercase")]
pub enum Program {
    Process(ProcessSpec),
    Container(ContainerSpec),
    Vm(VmSpec),
    /// From a newer version. This member can route to it and steward it, but not run it.
    #[serde(other)]
    Unknown,
}

impl Program {
    pub fn runtime(&self) -> RuntimeKind {
        match self {
            Self::Process(_) => RuntimeKind::Process,
            Self::Container(_) => RuntimeKind::Container,
            Self::Vm(_) => RuntimeKind::Vm,
            Self::Unknown => RuntimeKind::Unknown,
        }
    }

    pub fn env_mut(&mut self) -> Option<&mut BTreeMap<String, String>> {
        match self {
            Self::Process(process) => Some(&mut process.env),
            Self::Container(container) => Some(&mut container.env),
            Self::Vm(vm) => Some(&mut vm.env),
            Self::Unknown => None,
        }
    }

    /// The names of the shared storage that it needs.
    pub fn mounts(&self) -> Vec<&String> {
        match self {
            Self::Process(process) => process.mounts.iter().collect(),
            Self::Container(container) => container.mounts.keys().collect(),
            Self::Vm(_) | Self::Unknown => Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RuntimeKind {
    #[display("process")]
    Process,
    #[display("container")]
    Container,
    #[display("vm")]
    Vm,
    #[serde(other)]
    #[display("unknown")]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessSpec {
    /// The program and its arguments. It listens on `$HOST:$PORT`.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// An account on the node, or a number. By default each application has a user of its own.
    pub user: Option<String>,
    /// Shared storage, by the names that nodes give it.
    pub mounts: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ContainerSpec {
    pub image: String,
    /// Where the application listens in the container.
    pub port: u16,
    /// In place of the image's `CMD`.
    pub command: Option<Vec<String>>,
    pub env: BTreeMap<String, String>,
    /// In place of the image's `USER`.
    pub user: Option<String>,
    /// Where each shared storage appears in the container.
    pub mounts: BTreeMap<String, PathBuf>,
    /// Folders of the image that may be written to, and are lost with the instance.
    pub scratch: BTreeSet<PathBuf>,
}

/// In the catalogue each path is a [`crate::ContentId`]; a runtime is given the files on its node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VmSpec {
    /// A qcow2 disk, which is booted on a copy-on-write overlay.
    pub image: Option<PathBuf>,
    pub kernel: Option<PathBuf>,
    pub initrd: Option<PathBuf>,
    /// Added to the kernel's command line.
    pub cmdline: Option<String>,
    /// Where the application listens in the guest.
    pub port: u16,
    /// The size to which the overlay is grown, if the image's own is not enough.
    pub disk: Option<Mib>,
    /// For cloud-init, in a guest with an `image`.
    pub user_data: Option<String>,
    /// Set through cloud-init, for the services of a guest with an `image`.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Whether instances are clones of one that was saved as soon as it was healthy.
    #[serde(default)]
    pub resume: bool,
    /// What a job runs in the guest.
    #[serde(default)]
    pub command: Option<Vec<String>>,
}
