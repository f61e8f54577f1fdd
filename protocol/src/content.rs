//! Files that are shipped to nodes, named by their hash.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER_PERMISSIVE;
use serde::{Deserialize, Serialize};

use crate::{AppSpec, Digest, Program};

/// Names a file or a folder by all that is in it.
///
/// Where a manifest has a local path, the catalogue has one of these, written `sha256:HEX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ContentId(pub Digest);

impl ContentId {
    const PREFIX: &str = "sha256:";

    pub fn from_hex(hex: &str) -> Option<Self> {
        Some(Self(Digest(HEXLOWER_PERMISSIVE.decode(hex.as_bytes()).ok()?.try_into().ok()?)))
    }

    /// The content that `source` stands for, unless it is a local path.
    pub fn of(source: &Path) -> Option<Self> {
        Self::from_hex(source.to_str()?.strip_prefix(Self::PREFIX)?)
    }

    pub fn to_source(self) -> PathBuf {
        format!("{}{}", Self::PREFIX, self.0).into()
    }
}

/// Short, for messages.
impl fmt::Display for ContentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", Self::PREFIX, self.0)
    }
}

impl AppSpec {
    /// All that has to be on a node before an instance can start there.
    pub fn contents(&self) -> BTreeSet<ContentId> {
        let boot = match &self.program {
            Program::Vm(vm) => vec![&vm.image, &vm.kernel, &vm.initrd],
            _ => Vec::new(),
        };
        boot.into_iter().chain([&self.files]).filter_map(|source| ContentId::of(source.as_ref()?)).collect()
    }
}

impl Program {
    /// The single files that it boots from.
    pub fn images_mut(&mut self) -> Vec<&mut PathBuf> {
        match self {
            Self::Vm(vm) => [&mut vm.image, &mut vm.kernel, &mut vm.initrd].into_iter().flatten().collect(),
            _ => Vec::new(),
        }
    }
}
