//! Keys, digests, and statements that can be relayed without trusting the relay.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{MemberId, cbor};

/// SHA-256.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl Digest {
    /// Of the concatenation of `parts`.
    pub fn of(parts: &[&[u8]]) -> Self {
        Self(parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into())
    }

    pub fn prefix<const N: usize>(&self) -> [u8; N] {
        std::array::from_fn(|index| self.0[index])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", u32::from_be_bytes(self.prefix()))
    }
}

/// An Ed25519 key, of a member or an administrator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PublicKey(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl PublicKey {
    pub fn fingerprint(&self) -> Digest {
        Digest::of(&[&self.0])
    }

    pub fn member_id(&self) -> MemberId {
        MemberId(u128::from_be_bytes(self.fingerprint().prefix()))
    }
}

#[derive(Clone)]
pub struct SecretKey(SigningKey);

impl SecretKey {
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(SigningKey::from_bytes(&seed))
    }

    pub fn seed(&self) -> [u8; 32] {
        self.0.to_bytes()
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    pub fn sign<T: Statement>(&self, statement: &T) -> Signed<T> {
        let (signer, body) = (self.public(), cbor::encode(statement));
        let signature = self.0.sign(&digest::<T>(signer, &body).0).to_bytes();
        let envelope = Envelope { signer, body, signature, digest: OnceLock::new(), genuine: OnceLock::new() };
        Signed { envelope: Arc::new(envelope), statement: PhantomData }
    }
}

pub trait Statement: Serialize + DeserializeOwned {
    /// Signed along with it, so that one kind of statement cannot pass for another.
    const PURPOSE: &str;
}

/// A statement as the bytes that were signed, so that it survives a relay that does not understand all of it.
///
/// Clones share the bytes, and the work of checking them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Signed<T> {
    envelope: Arc<Envelope>,
    #[serde(skip)]
    statement: PhantomData<fn() -> T>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Envelope {
    signer: PublicKey,
    #[serde(with = "serde_bytes")]
    body: Vec<u8>,
    #[serde(with = "serde_bytes")]
    signature: [u8; 64],
    #[serde(skip)]
    digest: OnceLock<Digest>,
    #[serde(skip)]
    genuine: OnceLock<bool>,
}

impl<T: Statement> Signed<T> {
    /// Who is said to have signed it; [`Self::open`] checks.
    pub fn signer(&self) -> PublicKey {
        self.envelope.signer
    }

    /// Identifies the statement and its signer.
    pub fn digest(&self) -> Digest {
        *self.envelope.digest.get_or_init(|| digest::<T>(self.envelope.signer, &self.envelope.body))
    }

    /// The statement's size in bytes.
    pub fn size(&self) -> usize {
        self.envelope.body.len()
    }

    /// The statement, unless it is forged or undecodable.
    pub fn open(&self) -> Option<T> {
        let Envelope { signer, body, signature, genuine, .. } = &*self.envelope;
        let verify = |key: VerifyingKey| key.verify_strict(&self.digest().0, &Signature::from_bytes(signature));
        let genuine = *genuine.get_or_init(|| VerifyingKey::from_bytes(&signer.0).and_then(verify).is_ok());
        genuine.then(|| cbor::decode(body).ok())?
    }
}

fn digest<T: Statement>(signer: PublicKey, body: &[u8]) -> Digest {
    Digest::of(&[T::PURPOSE.as_bytes(), &[0], &signer.0, body])
}
