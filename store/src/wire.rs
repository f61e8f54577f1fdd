//! What is said on a call to a depot.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bourse_mesh::{Channel, frame, within};
use bourse_protocol::{ContentId, MemberId, Signed, Statement};
use serde::{Deserialize, Serialize};
use tokio::io::{ReadHalf, WriteHalf};

use crate::shelf::Gap;
use crate::{Error, Result};

pub const SERVICE: &str = "content";
/// How long an end may say nothing. One that is busy says so.
pub const PATIENCE: Duration = Duration::from_secs(30);
const WORKING_EVERY: Duration = Duration::from_millis(200);

/// An administrator's word that nodes may store a parcel that no manifest names yet.
#[derive(Clone, Serialize, Deserialize)]
pub struct Permit {
    pub id: ContentId,
}

impl Statement for Permit {
    const PURPOSE: &str = "bourse content";
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The caller sends it.
    Put { id: ContentId, permit: Signed<Permit> },
    /// The depot fetches it from its peers, trying `from` first. It needs no permit if a manifest names it.
    Keep { id: ContentId, permit: Option<Signed<Permit>>, from: Option<MemberId> },
    /// The depot says `Done` if it has it, then sends it.
    Get { id: ContentId },
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// With the bytes that have arrived so far.
    Working(u64),
    WantIndex,
    Index(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Answered by the bytes themselves, in no frame.
    Want(Vec<Gap>),
    Done,
    /// The file at this path did not match its hash.
    Mismatch(String),
    Failed(String),
}

/// Counts the bytes that have arrived.
#[derive(Default)]
pub struct Meter(AtomicU64);

impl Meter {
    pub fn add(&self, bytes: u64) {
        self.0.fetch_add(bytes, Ordering::Relaxed);
    }
}

pub struct Wire {
    pub ear: Ear,
    pub mouth: Mouth,
}

pub struct Ear(pub ReadHalf<Channel>);

pub struct Mouth(pub WriteHalf<Channel>);

impl Wire {
    pub fn new(channel: Channel) -> Self {
        let (reader, writer) = tokio::io::split(channel);
        Self { ear: Ear(reader), mouth: Mouth(writer) }
    }

    pub async fn request(mut channel: Channel, request: &Request) -> Result<Self> {
        channel.send(request).await?;
        Ok(Self::new(channel))
    }

    /// Tells the other end how it went.
    pub async fn conclude(&mut self, outcome: &Result<()>) {
        let verdict = match outcome {
            Ok(()) => Step::Done,
            Err(Error::Mismatch(path)) => Step::Mismatch(path.clone()),
            Err(error) => Step::Failed(error.to_string()),
        };
        if self.mouth.say(&verdict).await.is_ok()
            && outcome.as_ref().is_err_and(|error| !matches!(error, Error::Connection(_)))
        {
            // Closing with bytes unread would reset the connection, and the reason would be lost.
            _ = within(PATIENCE, tokio::io::copy(&mut self.ear.0, &mut tokio::io::sink())).await;
        }
    }
}

impl Ear {
    /// The next step that is not `Working`.
    pub async fn hear(&mut self, mut progress: impl FnMut(u64)) -> Result<Step> {
        loop {
            match within(PATIENCE, frame::read(&mut self.0, frame::MAX_CALL)).await? {
                Step::Working(bytes) => progress(bytes),
                Step::Mismatch(path) => return Err(Error::Mismatch(path)),
                Step::Failed(why) => return Err(Error::Remote(why)),
                step => return Ok(step),
            }
        }
    }

    pub async fn hear_done(&mut self, progress: impl FnMut(u64)) -> Result<()> {
        if matches!(self.hear(progress).await?, Step::Done) { Ok(()) } else { Err(out_of_turn()) }
    }
}

impl Mouth {
    pub async fn say(&mut self, step: &Step) -> Result<()> {
        Ok(within(PATIENCE, frame::write(&mut self.0, step)).await?)
    }

    /// Keeps the other end informed for as long as `work` takes.
    pub async fn during<T>(&mut self, meter: &Meter, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            match tokio::time::timeout(WORKING_EVERY, &mut work).await {
                Ok(outcome) => return outcome,
                // If the other end has gone, what it sent before that is still worth having.
                Err(_) => _ = self.say(&Step::Working(meter.0.load(Ordering::Relaxed))).await,
            }
        }
    }
}

pub fn out_of_turn() -> Error {
    Error::Remote("the other end spoke out of turn".to_owned())
}
