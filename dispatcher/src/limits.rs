//! Every bound on what a client or an instance can take from a dispatcher.

use std::time::Duration;

use bourse_market::balancer;

/// The most bytes in the head of a request or reply.
pub const MAX_HEAD: usize = 64 * 1024;
/// The most fields in a head of HTTP/1.
pub const MAX_FIELDS: usize = 100;
/// The least bytes a second in which a client must send a body.
pub const MIN_UPLOAD_RATE: u32 = 256;
/// How much of each body an HTTP/2 client may send ahead of what its instance has taken.
pub const UPLOAD_WINDOW: usize = 256 * 1024;
/// The most requests at once on one HTTP/2 connection.
pub const MAX_STREAMS: u32 = 256;
/// The most of a request's body that is kept in order to send it again.
pub const MAX_REPLAY: usize = 64 * 1024;
/// How long a client may go on sending once all has been said to it.
pub const LINGER: Duration = Duration::from_secs(5);
/// How long a request whose client has left still counts against its instance.
pub const ORPHAN_LIFE: Duration = Duration::from_secs(30);
/// How many instances one request may reach.
pub const MAX_ATTEMPTS: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Open connections from clients.
    pub connections: usize,
    /// Bytes that open requests and their replies may take.
    pub memory: usize,
    /// For a TLS handshake, and for the whole head of a request from its first byte.
    pub head: Duration,
    /// For a connection with no request on it.
    pub idle: Duration,
    /// For a client that falls behind `MIN_UPLOAD_RATE`, or takes none of its reply.
    pub stall: Duration,
    /// For the head of a reply, once the request is sent in full.
    pub reply: Duration,
    /// For each application.
    pub balancer: balancer::Limits,
    /// Requests in all queues together.
    pub waiting: usize,
    /// For open requests and streams, once the dispatcher is told to stop.
    pub drain: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 100_000,
            memory: 1 << 30,
            head: Duration::from_secs(10),
            idle: Duration::from_secs(75),
            stall: Duration::from_secs(60),
            reply: Duration::from_secs(300),
            balancer: balancer::Limits::default(),
            waiting: 16_384,
            drain: Duration::from_secs(30),
        }
    }
}
