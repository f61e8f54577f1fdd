//! Answering the streams that others open.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{MemberId, Message, cbor};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::time::timeout;
use tracing::warn;

use super::Daemon;
use crate::gate::Visitor;
use crate::net::{Stream, frame, within};
use crate::request::{Lane, Reply, Request};
use crate::{Error, Event};

/// Longer than a sender keeps an idle lane, so it ends only the streams of a peer that has vanished or stalled.
const PATIENCE: Duration = Duration::from_secs(60);

impl Daemon {
    pub(super) async fn serve(self: Arc<Self>, visitor: Arc<Visitor>, mut stream: Stream) -> io::Result<()> {
        let request = within(PATIENCE, frame::read_bytes(&mut stream, frame::MAX_CALL)).await?;
        let admitted = self.endpoint.gate.read().check(&visitor).is_ok();
        let reply = match cbor::decode(&request) {
            _ if !admitted => Reply::Refused(Error::ReplacedToken(self.member.address).to_string()),
            Ok(Request::Lane(lane)) if visitor.is_member => return self.receive(visitor.id, lane, stream).await,
            Ok(request) => self.answer(request).await,
            Err(_) => Reply::Refused(format!("{} runs an older Bourse, which cannot do this", self.member.name)),
        };
        within(PATIENCE, frame::write(&mut stream, &reply)).await?;
        stream.shutdown().await
    }

    pub async fn answer(self: &Arc<Self>, request: Request) -> Reply {
        let stored = |outcome: Result<usize, Error>| match outcome {
            Ok(copies) => Reply::Stored { copies },
            Err(error) => Reply::Refused(error.to_string()),
        };
        match request {
            Request::Lane(_) => Reply::Refused("only members send messages".to_owned()),
            Request::Roster => Reply::Roster(self.known_members()),
            Request::Survey { nonce } => self.survey(nonce).await,
            Request::Reports { nonce, of } => Reply::Reports(self.gather(nonce, &of).await),
            Request::Basis { subjects } => Reply::Basis(self.replica.ledger.lock().basis(subjects)),
            Request::Publish(batch) => stored(self.publish(batch).await),
            Request::Store(batch) => stored(self.keep(batch).await),
            Request::Pull { have } => Reply::Records(self.records_beyond(&have)),
            Request::History { subject } => Reply::History(self.replica.ledger.lock().history(&subject)),
            Request::Secrets => Reply::Secrets(self.replica.ledger.lock().secrets()),
            Request::Editions => Reply::Editions(self.replica.ledger.lock().editions()),
            Request::Keys => Reply::Keys(self.replica.ledger.lock().keys()),
        }
    }

    /// Takes in a lane's frames until it closes, skipping any that this version cannot read.
    async fn receive(self: &Arc<Self>, from: MemberId, lane: Lane, stream: Stream) -> io::Result<()> {
        let mut stream = BufReader::with_capacity(2 << 10, stream);
        loop {
            let frame = within(PATIENCE, frame::read_bytes(&mut stream, frame::MAX_MESSAGE)).await?;
            if let Err(error) = timeout(PATIENCE, self.take_in(from, lane, &frame)).await? {
                warn!("skipped a message from {from}: {error}");
            }
        }
    }

    async fn take_in(self: &Arc<Self>, from: MemberId, lane: Lane, frame: &[u8]) -> Result<(), cbor::Undecodable> {
        match lane {
            Lane::Gossip => self.hear(from, cbor::decode(frame)?),
            Lane::Messages => self.emit(Event::Message { from, message: Message::decode(frame)? }).await,
        }
        Ok(())
    }
}
