//! What dispatchers tell each other to obtain and share certificates.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{MemberId, Statement};

/// Takes a signed [`CertificateDeposit`], and answers with every [`IssuedCertificate`] that the dispatcher then holds.
pub const CERTIFICATES_SERVICE: &str = "certificates";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "acme", rename_all = "snake_case")]
pub enum AcmeMessage {
    /// The authority may ask any dispatcher for this answer.
    Challenge {
        token: String,
        answer: String,
    },
    Heard {
        token: String,
    },
    /// Asks for the host's certificate, if the receiver has one that is due for renewal after `renew_at`.
    Wanted {
        host: String,
        renew_at: Option<Timestamp>,
    },
    Issued(IssuedCertificate),
    /// The other answer to `Wanted`.
    Lacking {
        host: String,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IssuedCertificate {
    pub host: String,
    /// The URL of the authority's directory, so that a test authority's certificate is not kept for a real one's.
    pub directory: String,
    /// The chain and its private key.
    pub pem: String,
}

impl fmt::Debug for IssuedCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IssuedCertificate").field("host", &self.host).finish_non_exhaustive()
    }
}

/// What an administrator offers one dispatcher: a backup's certificates, or none in order to make a backup.
#[derive(Clone, Serialize, Deserialize)]
pub struct CertificateDeposit {
    pub to: MemberId,
    pub certificates: Vec<IssuedCertificate>,
}

impl Statement for CertificateDeposit {
    const PURPOSE: &str = "bourse certificates";
}
