//! One process that answers for a made-up cluster, so that clients can be timed at sizes that no one machine can run.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bourse_protocol::{Catalogue, Member, Report, SecretKey};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::JoinToken;
use crate::gate::Gate;
use crate::net::{Arrival, Endpoint, Stream, frame};
use crate::request::{Reply, Request, Testimony};

pub struct StandIn {
    members: Vec<(Member, SecretKey, Report)>,
    catalogue: Arc<Catalogue>,
    signing: Mutex<Duration>,
}

impl StandIn {
    /// Each member's id must be its key's.
    pub fn new(members: Vec<(Member, SecretKey, Report)>, catalogue: Catalogue) -> Self {
        Self { members, catalogue: Arc::new(catalogue), signing: Mutex::default() }
    }

    /// The time spent so far on signing reports in turn, which real members do each for itself and all at once.
    pub fn signing(&self) -> Duration {
        *self.signing.lock()
    }

    /// Answers questions over real connections, and takes no change.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, token: JoinToken) -> io::Result<()> {
        let endpoint = Endpoint::new(&SecretKey::from_seed(rand::random()), Gate::new([token.secret]), true);
        loop {
            let Ok(Arrival::Link(link, mut incoming)) = endpoint.accept(listener.accept().await?.0).await else {
                continue;
            };
            let stand_in = self.clone();
            tokio::spawn(async move {
                while let Some(stream) = incoming.recv().await {
                    _ = stand_in.answer(stream).await;
                }
                link.close();
            });
        }
    }

    async fn answer(&self, mut stream: Stream) -> io::Result<()> {
        let reply = match frame::read(&mut stream, frame::MAX_CALL).await? {
            Request::Survey { nonce } => self.survey(nonce),
            Request::History { .. } => Reply::History(Vec::new()),
            Request::Editions => Reply::Editions(Vec::new()),
            Request::Secrets => Reply::Secrets(Vec::new()),
            _ => Reply::Refused("this cluster is made up".to_owned()),
        };
        frame::write(&mut stream, &reply).await?;
        stream.shutdown().await
    }

    fn survey(&self, nonce: u64) -> Reply {
        let began = Instant::now();
        let sign =
            |(_, key, report): &(Member, SecretKey, Report)| key.sign(&Testimony { nonce, report: report.clone() });
        let reports = self.members.iter().map(sign).collect();
        *self.signing.lock() += began.elapsed();
        let members = self.members.iter().map(|(member, ..)| member.clone()).collect();
        Reply::Survey { members, catalogue: self.catalogue.clone(), reports }
    }
}
