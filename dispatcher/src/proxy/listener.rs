//! Listening sockets, one for each worker, among which the kernel spreads connections.

use std::io;
use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result};
use nix::libc;
use nix::{setsockopt_impl, sockopt_impl};
use socket2::{Domain, Socket, Type};
use tokio_rustls::TlsAcceptor;

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

sockopt_impl!(DeferAccept, SetOnly, libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, usize);

pub struct Listener<S = TcpListener> {
    pub socket: S,
    pub tls: Option<TlsAcceptor>,
}

/// Gives each worker a listener on `address`, and returns the address with its real port.
pub fn bind(mut address: SocketAddr, tls: Option<TlsAcceptor>, workers: &mut [Vec<Listener>]) -> Result<SocketAddr> {
    for (worker, listeners) in workers.iter_mut().enumerate() {
        let socket = listen(address, worker == 0)?;
        address = socket.local_addr()?;
        listeners.push(Listener { socket, tls: tls.clone() });
    }
    Ok(address)
}

pub fn listen(address: SocketAddr, first: bool) -> Result<TcpListener> {
    let open = || {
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
        // A connection is announced along with its first request, and the reply acknowledges that request.
        nix::sys::socket::setsockopt(&socket, DeferAccept, &1)?;
        socket.set_tcp_quickack(false)?;
        io::Result::Ok(socket.into())
    };
    open().with_context(|| format!("cannot listen on {address}"))
}
