//! What can go wrong, in words that name the fix.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use bourse_protocol::Subject;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("there is no {}; {fix}", path.display())]
    NoCredential { path: PathBuf, fix: &'static str },
    #[error("{} is not {expected}, or was cut short or altered; copy it again", path.display())]
    BadCredential { path: PathBuf, expected: &'static str },
    #[error("{} already exists, and will not be overwritten", .0.display())]
    Exists(PathBuf),
    #[error("another daemon is using {}; give each its own --data-dir", .0.display())]
    DataDirInUse(PathBuf),
    #[error("{} belongs to another cluster than this join token does; use that cluster's token, or another --data-dir", .0.display())]
    OtherCluster(PathBuf),
    #[error("{} is in format {format}, which only a newer Bourse can read", path.display())]
    NewerFormat { path: PathBuf, format: u32 },
    #[error("the catalogue's {:?} was written by a newer Bourse, and this one cannot read all of it; upgrade this command", .0.to_string())]
    NewerChange(Subject),
    #[error("`{0}` is not a usable name; give it 1 to 64 characters, none of them a control character")]
    BadName(String),
    #[error("`{0}` is not an address; write it as host:port, such as 127.0.0.1:7400")]
    BadAddress(String),
    #[error("cannot listen on {address}: {cause}; choose another address with --listen")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("other members cannot dial {0}; give --listen the address at which they reach this machine, such as 192.168.1.10:{port}", port = .0.port())]
    Unspecified(SocketAddr),
    #[error("{peer} is on another machine, and cannot reach a daemon that listens on loopback; pass --listen {}", SocketAddr::new(*here, *port))]
    Loopback { peer: SocketAddr, here: IpAddr, port: u16 },
    #[error("cannot reach {peer}: {cause}; is a node listening there?")]
    Unreachable { peer: String, cause: io::Error },
    #[error("wrong join token: {0} does not accept it; copy join.token from a member of that cluster")]
    WrongToken(SocketAddr),
    #[error(
        "this join token was replaced when a node was evicted, so {0} refuses it; copy the new join.token from a member"
    )]
    ReplacedToken(SocketAddr),
    #[error("this member has been evicted; to join again it needs the new join token and an empty --data-dir")]
    Evicted,
    #[error("the connection to the cluster failed: {0}")]
    Connection(io::Error),
    /// The member understood, and said no.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}
