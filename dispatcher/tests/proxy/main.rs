//! The data plane on real sockets, with routes set by hand.

mod shares;
mod support;
