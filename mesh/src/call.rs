//! Calls: a [`Channel`] to a named service of one member, for what is too large or too long for a message.

use std::net::SocketAddr;
use std::time::Duration;

use bourse_protocol::MemberId;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::net::{Channel, Endpoint, within};

pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

/// A call that has reached its service.
pub struct Call {
    /// The member that called, as its key proves; `None` for a client, which has shown only the join token.
    pub from: Option<MemberId>,
    pub channel: Channel,
}

/// A call's first frame.
#[derive(Serialize, Deserialize)]
pub struct Dialled {
    pub to: MemberId,
    pub service: String,
    /// A member that relays a client's call does not lend the client its name.
    pub for_client: bool,
}

/// Why a call was not put through, if it was not.
pub type Answer = Result<(), String>;

impl Dialled {
    /// Calls by way of the member `via`, which should be at `address`.
    pub async fn place(&self, endpoint: &Endpoint, via: MemberId, address: SocketAddr) -> Result<Channel, Error> {
        let (peer, mut channel) = endpoint.dial_direct(address).await.map_err(|refusal| refusal.into_error(address))?;
        if peer.id != via {
            return Err(Error::Refused(format!("another member is at {address} now")));
        }
        let answer = async {
            channel.send(self).await?;
            channel.receive::<Answer>().await
        };
        within(ANSWER_TIMEOUT, answer).await.map_err(Error::Connection)?.map_err(Error::Refused)?;
        Ok(channel)
    }
}
