//! The data plane on real sockets, with routes set by hand.

mod failures;
mod framing;
mod heads;
mod limits;
mod operation;
mod queues;
mod real_clients;
mod sessions;
mod shares;
mod streams;
mod support;
mod tls;
