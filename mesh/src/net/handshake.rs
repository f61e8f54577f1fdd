//! From a TCP connection to a link: Noise proves each end's key, then each proves that it holds the join token.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bourse_protocol::{Digest, MemberId, PublicKey, SecretKey};
use libp2p::core::upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade};
use libp2p::{PeerId, identity, noise, yamux};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

use super::direct::{Secured, duplicate};
use super::{Channel, Incoming, Link, frame, within};
use crate::Error;
use crate::gate::{Denial, Gate, Visitor};

const PROLOGUE: &[u8] = b"/bourse/1";
/// Short, so that a peer is tried afresh soon after a partition heals, not when TCP's back-off says.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2_500);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
#[cfg(target_os = "linux")]
const UNACKNOWLEDGED_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Hello {
    proofs: Vec<Digest>,
    is_member: bool,
    /// Whether the connection is to be one [`Channel`], not a link.
    #[serde(default)]
    direct: bool,
}

pub enum Arrival {
    Link(Link, Incoming),
    Call(Visitor, Channel),
}

/// Why a dial did not end in a link.
pub enum Rejection {
    Failed(io::Error),
    Denied(Denial),
}

impl From<io::Error> for Rejection {
    fn from(cause: io::Error) -> Self {
        Self::Failed(cause)
    }
}

impl Rejection {
    pub fn into_error(self, peer: SocketAddr) -> Error {
        match self {
            Self::Failed(cause) => Error::Unreachable { peer: peer.to_string(), cause },
            Self::Denied(Denial::WrongToken) => Error::WrongToken(peer),
            Self::Denied(Denial::ReplacedToken) => Error::ReplacedToken(peer),
            Self::Denied(Denial::Evicted(_)) => Error::Evicted,
        }
    }
}

/// This end of every connection.
pub struct Endpoint {
    id: MemberId,
    is_member: bool,
    noise: noise::Config,
    pub gate: RwLock<Gate>,
}

impl Endpoint {
    pub fn new(key: &SecretKey, gate: Gate, is_member: bool) -> Self {
        let keypair = identity::Keypair::ed25519_from_bytes(key.seed()).expect("any 32 bytes are an Ed25519 key");
        let noise = noise::Config::new(&keypair).expect("Ed25519 signs anything").with_prologue(PROLOGUE.into());
        Self { id: key.public().member_id(), is_member, noise, gate: RwLock::new(gate) }
    }

    /// Tries the addresses of one host in turn, until one answers.
    pub async fn dial_any(&self, addresses: &[SocketAddr]) -> (SocketAddr, Result<(Link, Incoming), Rejection>) {
        let (&last, others) = addresses.split_last().expect("a resolved host has an address");
        for &address in others {
            match self.dial(address).await {
                Err(Rejection::Failed(_)) => {}
                answered => return (address, answered),
            }
        }
        (last, self.dial(last).await)
    }

    pub async fn dial(&self, address: SocketAddr) -> Result<(Link, Incoming), Rejection> {
        let socket = within(CONNECT_TIMEOUT, TcpStream::connect(address)).await?;
        let ends = (socket.local_addr()?.ip(), address);
        let (visitor, channel) = self.greet(socket, false).await?;
        let muxer = yamux::Config::default().upgrade_outbound(channel.into_inner(), "").await?;
        Ok(Link::start(muxer, visitor, ends, Link::DIALLER_IDLE))
    }

    pub async fn dial_direct(&self, address: SocketAddr) -> Result<(Visitor, Channel), Rejection> {
        let socket = within(CONNECT_TIMEOUT, TcpStream::connect(address)).await?;
        let handle = duplicate(&socket)?;
        let (visitor, channel) = self.greet(socket, true).await?;
        Ok((visitor, Channel::new(channel, handle)?))
    }

    async fn greet(&self, socket: TcpStream, direct: bool) -> Result<(Visitor, Secured), Rejection> {
        let handshake = async {
            tune(&socket)?;
            let secured = self.noise.clone().upgrade_outbound(socket.compat(), "").await;
            let (peer, channel) = secured.map_err(io::Error::other)?;
            let (peer, mut channel) = (member_id(peer)?, channel.compat());
            frame::write(&mut channel, &Hello { direct, ..self.hello(peer) }).await?;
            let answer: Result<Hello, Denial> = frame::read(&mut channel, frame::MAX_MESSAGE).await?;
            match answer.map(|hello| self.admit(peer, &hello)) {
                Ok(Ok(visitor)) => Ok(Ok((visitor, channel))),
                Ok(Err(_)) => Err(io::Error::other("it is not a member of this cluster")),
                Err(denial) => Ok(Err(denial)),
            }
        };
        within(HANDSHAKE_TIMEOUT, handshake).await?.map_err(Rejection::Denied)
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<Arrival> {
        let handshake = async {
            tune(&socket)?;
            let (ends, handle) = ((socket.local_addr()?.ip(), socket.peer_addr()?), duplicate(&socket)?);
            let secured = self.noise.clone().upgrade_inbound(socket.compat(), "").await;
            let (peer, channel) = secured.map_err(io::Error::other)?;
            let (peer, mut channel) = (member_id(peer)?, channel.compat());
            let hello: Hello = frame::read(&mut channel, frame::MAX_GREETING).await?;
            let verdict = self.admit(peer, &hello);
            frame::write(&mut channel, &verdict.as_ref().map(|_| self.hello(peer))).await?;
            let visitor = verdict.map_err(|_| io::Error::from(io::ErrorKind::PermissionDenied))?;
            if hello.direct {
                return Ok(Arrival::Call(visitor, Channel::new(channel, handle)?));
            }
            let muxer = yamux::Config::default().upgrade_inbound(channel.into_inner(), "").await?;
            let (link, incoming) = Link::start(muxer, visitor, ends, Link::LISTENER_IDLE);
            Ok(Arrival::Link(link, incoming))
        };
        within(HANDSHAKE_TIMEOUT, handshake).await
    }

    fn hello(&self, to: MemberId) -> Hello {
        Hello { proofs: self.gate.read().prove(self.id, to), is_member: self.is_member, direct: false }
    }

    fn admit(&self, id: MemberId, hello: &Hello) -> Result<Visitor, Denial> {
        let gate = self.gate.read();
        let visitor = Visitor { id, tokens: gate.recognise(&hello.proofs, id, self.id), is_member: hello.is_member };
        gate.check(&visitor).map(|()| visitor)
    }
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(socket);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(UNACKNOWLEDGED_TIMEOUT))?;
    socket.set_tcp_nodelay(true)
}

/// A peer id holds an Ed25519 key whole.
fn member_id(peer: PeerId) -> io::Result<MemberId> {
    let key = identity::PublicKey::try_decode_protobuf(peer.as_ref().digest()).map_err(io::Error::other)?;
    Ok(PublicKey(key.try_into_ed25519().map_err(io::Error::other)?.to_bytes()).member_id())
}
