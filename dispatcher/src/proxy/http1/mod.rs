//! HTTP/1 on a socket, the same for clients and for instances. httparse reads all of its syntax.

mod decoder;
mod encoder;
mod wire;

use http::Version;

pub use self::encoder::{Encoder, Outlet, SendError};
pub use self::wire::{HeadError, Wire};
use super::head::Lines;

/// How the end of a body is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    /// There is no body, whatever the head says of one.
    None,
    Length(u64),
    Chunked,
    UntilClose,
}

impl Framing {
    pub fn announce(self, lines: &mut Lines) {
        match self {
            Self::Length(length) => lines.add_length(length),
            Self::Chunked => lines.add("transfer-encoding", b"chunked"),
            Self::None | Self::UntilClose => {}
        }
    }

    /// About what a message needs beyond its fields, with its body if that is small.
    pub fn room(self) -> usize {
        128 + if let Self::Length(length @ ..1024) = self { length as usize } else { 0 }
    }

    pub fn is_empty(self) -> bool {
        matches!(self, Self::None | Self::Length(0))
    }
}

/// From the minor number that httparse gives.
pub fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 }
}
