//! What makes a member the same one after a restart.

use bourse_market::membership::next_boot;
use bourse_protocol::PublicKey;
use serde::{Deserialize, Serialize};

use crate::credentials::Secret;
use crate::disk::{Store, Stored};
use crate::{Error, JoinToken};

#[derive(Serialize, Deserialize)]
pub struct Identity {
    #[serde(with = "serde_bytes")]
    pub seed: [u8; 32],
    pub boot: u64,
    /// The cluster that `tokens` are for.
    pub root: PublicKey,
    pub tokens: Vec<Secret>,
}

impl Stored for Identity {
    const FILE: &str = "identity";
}

impl Identity {
    /// Counts one more start.
    pub fn boot(store: &Store, token: &JoinToken) -> Result<Self, Error> {
        let mut identity = match store.load::<Self>()? {
            Some(known) if known.root == token.root => known,
            _ => Self { seed: rand::random(), boot: 0, root: token.root, tokens: Vec::new() },
        };
        identity.boot = next_boot(identity.boot, rand::random());
        if !identity.tokens.contains(&token.secret) {
            identity.tokens.push(token.secret);
        }
        store.save(&identity)?;
        Ok(identity)
    }
}
