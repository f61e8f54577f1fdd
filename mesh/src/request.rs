//! What a stream is opened for. Its first frame says.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use bourse_market::ledger::{Basis, Record};
use bourse_protocol::{
    Catalogue, Digest, Edition, Member, MemberId, NamedKey, Report, SecretInfo, Signed, Statement, Subject, Version,
};
use serde::{Deserialize, Serialize};

use crate::credentials::Secret;
use crate::net::{Link, frame};

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// No reply: the rest of the stream is frames of this lane.
    Lane(Lane),
    Roster,
    /// The roster, the catalogue and every member's report.
    Survey {
        nonce: u64,
    },
    /// The reports of these members, which may include the receiver.
    Reports {
        nonce: u64,
        of: Vec<MemberId>,
    },
    Basis {
        subjects: Vec<Subject>,
    },
    /// Store this, and see to a second copy.
    Publish(Batch),
    /// Store this, and pass it on.
    Store(Batch),
    /// Records other than these.
    Pull {
        have: BTreeSet<Digest>,
    },
    History {
        subject: Subject,
    },
    Editions,
    Keys,
    Secrets,
}

/// Each lane to a peer has its own queue and stream, so that a backlog of messages never delays a beat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Lane {
    Gossip,
    Messages,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Roster(Vec<Member>),
    Survey { members: Vec<Member>, catalogue: Arc<Catalogue>, reports: Vec<Signed<Testimony>> },
    Reports(Vec<Signed<Testimony>>),
    Basis(Basis),
    Stored { copies: usize },
    Records(Batch),
    History(Vec<Version>),
    Editions(Vec<Edition>),
    Keys(Vec<NamedKey>),
    Secrets(Vec<SecretInfo>),
    Refused(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Batch {
    pub records: Vec<Signed<Record>>,
    /// The join token that the latest eviction brought in.
    pub token: Option<Secret>,
}

/// A report, signed for one survey so that those who relay it can neither forge nor replay it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Testimony {
    pub nonce: u64,
    pub report: Report,
}

impl Statement for Testimony {
    const PURPOSE: &str = "bourse report";
}

impl Request {
    pub async fn send(&self, link: &Link) -> io::Result<Reply> {
        let mut stream = link.open().await?;
        frame::write(&mut stream, self).await?;
        let limit = if matches!(self, Self::Survey { .. }) { frame::MAX_SURVEY } else { frame::MAX_CALL };
        frame::read(&mut stream, limit).await
    }
}
