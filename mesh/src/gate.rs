//! Who gets in.

use std::collections::{BTreeMap, BTreeSet};

use bourse_market::ledger::{Ledger, Record};
use bourse_protocol::{Digest, MemberId, Signed};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::credentials::Secret;

/// How many tokens a member holds on to, so that it can show peers who missed an eviction one that they know.
const MAX_TOKENS: usize = 16;

/// The other end of a connection.
#[derive(Clone)]
pub struct Visitor {
    /// Proved by the Noise handshake.
    pub id: MemberId,
    /// The fingerprints of the tokens that it has shown that it holds.
    pub tokens: Vec<Digest>,
    /// False for a client.
    pub is_member: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Denial {
    WrongToken,
    ReplacedToken,
    /// With the administrator's word for it.
    Evicted(Signed<Record>),
}

#[derive(Clone, Default)]
pub struct Gate {
    /// Oldest first.
    secrets: Vec<Secret>,
    retired: BTreeSet<Digest>,
    /// The token that the latest eviction brought in, and those whom it left.
    current: Option<Digest>,
    remaining: BTreeSet<MemberId>,
    evicted: BTreeMap<MemberId, Signed<Record>>,
}

impl Gate {
    pub fn new(secrets: impl IntoIterator<Item = Secret>) -> Self {
        let mut gate = Self::default();
        secrets.into_iter().for_each(|secret| gate.hold(secret));
        gate
    }

    /// Takes up the ledger's evictions, and returns whether they changed.
    pub fn follow(&mut self, ledger: &Ledger) -> bool {
        let before = std::mem::replace(self, Self::new(self.secrets.clone()));
        for (eviction, record) in ledger.evictions() {
            self.retired.extend(self.current.replace(eviction.new_token).into_iter().chain([eviction.old_token]));
            self.remaining.clone_from(&eviction.remaining);
            self.evicted.insert(eviction.member, record.clone());
        }
        (&before.retired, before.current) != (&self.retired, self.current)
    }

    /// Keeps `secret` if it is the token that the latest eviction named.
    pub fn adopt(&mut self, secret: Secret) {
        if self.current == Some(secret.fingerprint()) {
            self.hold(secret);
        }
    }

    fn hold(&mut self, secret: Secret) {
        if !self.secrets.contains(&secret) {
            self.secrets.push(secret);
        }
        self.secrets.drain(..self.secrets.len().saturating_sub(MAX_TOKENS));
    }

    pub fn secrets(&self) -> &[Secret] {
        &self.secrets
    }

    pub fn evicted(&self) -> BTreeSet<MemberId> {
        self.evicted.keys().copied().collect()
    }

    /// The token that the latest eviction brought in, if this member has it.
    pub fn replacement(&self) -> Option<Secret> {
        self.secrets.iter().copied().find(|secret| Some(secret.fingerprint()) == self.current)
    }

    pub fn lacks_replacement(&self) -> bool {
        self.current.is_some() && self.replacement().is_none()
    }

    pub fn check(&self, visitor: &Visitor) -> Result<(), Denial> {
        if let Some(record) = self.evicted.get(&visitor.id) {
            Err(Denial::Evicted(record.clone()))
        } else if self.remaining.contains(&visitor.id) || visitor.tokens.iter().any(|it| !self.retired.contains(it)) {
            Ok(())
        } else if visitor.tokens.is_empty() {
            Err(Denial::WrongToken)
        } else {
            Err(Denial::ReplacedToken)
        }
    }

    /// Shows `to` that `from` holds these tokens. A proof is of no use to anyone who lacks the key of `from`.
    pub fn prove(&self, from: MemberId, to: MemberId) -> Vec<Digest> {
        self.secrets.iter().map(|secret| Digest(mac(secret, from, to).finalize().into_bytes().into())).collect()
    }

    /// The fingerprints of the tokens that `proofs` show `from` to hold.
    pub fn recognise(&self, proofs: &[Digest], from: MemberId, to: MemberId) -> Vec<Digest> {
        let shown = |secret: &&Secret| {
            proofs.iter().take(MAX_TOKENS).any(|proof| mac(secret, from, to).verify_slice(&proof.0).is_ok())
        };
        self.secrets.iter().filter(shown).map(Secret::fingerprint).collect()
    }
}

fn mac(secret: &Secret, from: MemberId, to: MemberId) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(&secret.0).expect("HMAC takes a key of any length");
    mac.chain_update(from.0.to_be_bytes()).chain_update(to.0.to_be_bytes())
}
