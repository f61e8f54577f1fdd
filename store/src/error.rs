use std::io;
use std::path::{Path, PathBuf};

use bourse_protocol::ContentId;
use bytesize::ByteSize;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} cannot be shipped: {why}", path.display())]
    Unshippable { path: PathBuf, why: String },
    #[error("the list of files is unusable: {0}")]
    BadIndex(String),
    #[error("the disk is full: {needed} more is needed in {}, and {free} can be spared", path.display())]
    Full { path: PathBuf, needed: ByteSize, free: ByteSize },
    #[error("`{0}` does not match its hash; it was changed or damaged after it was first read")]
    Mismatch(String),
    #[error("no node that is up has {0}; apply the manifest with the files themselves")]
    Missing(ContentId),
    #[error("only an administrator of this cluster can add files")]
    NotPermitted,
    #[error("no node is up to keep the files; start one with `bourse node`")]
    NoNodes,
    /// Each node's reason.
    #[error("too few nodes could store it: {}", .0.join("; "))]
    TooFewCopies(Vec<String>),
    /// What the other end said.
    #[error("{0}")]
    Remote(String),
    #[error("the transfer broke off, and will go on from there when it is tried again: {0}")]
    Connection(#[from] io::Error),
    #[error(transparent)]
    Mesh(#[from] bourse_mesh::Error),
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::File { path: path.to_owned(), cause }
    }

    /// Whether a sender that ran into this should check its own copy.
    pub(crate) fn suggests_damage(&self) -> bool {
        matches!(self, Self::Mismatch(_) | Self::File { .. })
    }

    pub(crate) fn is_full_disk(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Full { .. })
            || matches!(self, Self::File { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}
