//! Listening sockets, one for each worker, among which the kernel spreads connections.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

pub fn bind(mut address: SocketAddr, workers: NonZeroUsize) -> Result<Vec<TcpListener>> {
    (0..workers.get())
        .map(|worker| {
            let listener = listen(address, worker == 0).with_context(|| format!("cannot listen on {address}"))?;
            address = listener.local_addr()?;
            Ok(listener)
        })
        .collect()
}

fn listen(address: SocketAddr, first: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    // The first binds alone, so that a port which another dispatcher holds is an error and not shared with it.
    socket.set_reuse_port(!first)?;
    socket.bind(&address.into())?;
    socket.set_reuse_port(true)?;
    // Accepted sockets inherit these.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&super::upstream::KEEPALIVE)?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
