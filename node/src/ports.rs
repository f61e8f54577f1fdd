//! Addresses for new instances.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the kernel's ephemeral range, so that no outgoing connection takes a port while its instance starts.
const PORTS: Range<u16> = 20000..32000;
const TRIES: usize = 200;

/// An address on `host` that nothing listens on and that is not `promised` to an instance.
pub fn free_address(host: IpAddr, promised: impl Fn(SocketAddr) -> bool) -> Result<SocketAddr> {
    std::iter::repeat_with(|| SocketAddr::new(host, rand::random_range(PORTS)))
        .take(TRIES)
        .find(|&address| !promised(address) && TcpListener::bind(address).is_ok())
        .with_context(|| format!("{host} has no free port from {} to {}", PORTS.start, PORTS.end - 1))
}
