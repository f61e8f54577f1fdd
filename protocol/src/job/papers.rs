//! Who may run a job. An administrator orders it from one node, and each holder may sign it over to one more.

use serde::{Deserialize, Serialize};

use crate::{Digest, Job, JobId, MemberId, PublicKey, SecretKey, Sequence, Signed, Statement};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobOrder {
    pub job: Job,
    pub node: MemberId,
    /// From the node's bid. A node remembers every job whose ticket it would still honour, so none is accepted twice.
    pub ticket: Sequence,
}

impl Statement for JobOrder {
    const PURPOSE: &str = "bourse job";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endorsement {
    /// The order or endorsement that gave its signer the job.
    pub after: Digest,
    pub to: MemberId,
    /// `None` makes `to` the witness, which may take the job only if the signer dies.
    pub ticket: Option<Sequence>,
}

impl Statement for Endorsement {
    const PURPOSE: &str = "bourse endorsement";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cancellation(pub Vec<JobId>);

impl Statement for Cancellation {
    const PURPOSE: &str = "bourse cancellation";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Papers {
    order: Signed<JobOrder>,
    endorsements: Vec<Signed<Endorsement>>,
}

impl PartialEq for Papers {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl From<Signed<JobOrder>> for Papers {
    fn from(order: Signed<JobOrder>) -> Self {
        Self { order, endorsements: Vec::new() }
    }
}

/// What a job's papers say.
pub struct Entitlement {
    pub job: Job,
    pub to: MemberId,
    pub ticket: Option<Sequence>,
}

impl Papers {
    pub const MOST_HOPS: u32 = 256;

    /// Who signed the order. Only the catalogue can say whether that is an administrator.
    pub fn author(&self) -> PublicKey {
        self.order.signer()
    }

    pub fn hops(&self) -> u32 {
        self.endorsements.len() as u32
    }

    /// The holder before the last. [`Self::open`] checks its signature.
    pub fn endorser(&self) -> Option<MemberId> {
        self.endorsements.last().map(|signed| signed.signer().member_id())
    }

    pub fn endorsed(&self, key: &SecretKey, to: MemberId, ticket: Option<Sequence>) -> Self {
        let mut papers = self.clone();
        papers.endorsements.push(key.sign(&Endorsement { after: self.digest(), to, ticket }));
        papers
    }

    /// `None` unless every signature is genuine, and each endorsement is by the holder before.
    pub fn open(&self) -> Option<Entitlement> {
        let bounded = self.order.size() <= Job::MAX_BYTES && self.hops() <= Self::MOST_HOPS;
        let JobOrder { job, node, ticket } = bounded.then(|| self.order.open())??;
        let (mut entitlement, mut last) = (Entitlement { job, to: node, ticket: Some(ticket) }, self.order.digest());
        for signed in &self.endorsements {
            let by_holder = signed.signer().member_id() == entitlement.to;
            let Endorsement { to, ticket, .. } = signed.open().filter(|it| by_holder && it.after == last)?;
            (entitlement.to, entitlement.ticket, last) = (to, ticket, signed.digest());
        }
        Some(entitlement)
    }

    fn digest(&self) -> Digest {
        self.endorsements.last().map_or_else(|| self.order.digest(), Signed::digest)
    }
}
