//! The join token and admin keys, and their files.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use bourse_protocol::{Digest, PublicKey, SecretKey, Signed, Statement};
use data_encoding::BASE32_NOPAD;
use serde::{Deserialize, Serialize};

use crate::{Error, disk};

/// How one kind of credential is written: a line of text, with a checksum to catch a bad copy.
struct Format {
    file: &'static str,
    prefix: &'static str,
    what: &'static str,
    if_missing: &'static str,
}

const TOKEN: Format = Format {
    file: "join.token",
    prefix: "bourse-join-1-",
    what: "a join token",
    if_missing: "join a cluster with `bourse join PEER`, or make a new one with `bourse init`",
};

const KEY: Format = Format {
    file: "admin.key",
    prefix: "bourse-admin-1-",
    what: "an admin key",
    if_missing: "changing the cluster takes the key that `bourse init` or `bourse key add` made",
};

impl Format {
    const CHECKSUM_BYTES: usize = 4;

    fn write(&self, payload: &[u8]) -> Vec<u8> {
        let checked = [payload, &Digest::of(&[payload]).0[..Self::CHECKSUM_BYTES]].concat();
        format!("{}{}\n", self.prefix, BASE32_NOPAD.encode(&checked).to_lowercase()).into_bytes()
    }

    fn read<const N: usize>(&self, path: &Path) -> Result<[u8; N], Error> {
        let mut text = Vec::new();
        match File::open(path).and_then(|file| file.take(JoinToken::MAX_BYTES as u64).read_to_end(&mut text)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return Err(Error::NoCredential { path: path.to_owned(), fix: self.if_missing });
            }
            read => read.map_err(Error::file(path))?,
        };
        self.parse(text).ok_or_else(|| Error::BadCredential { path: path.to_owned(), expected: self.what })
    }

    fn parse<const N: usize>(&self, mut text: Vec<u8>) -> Option<[u8; N]> {
        // This sees through spaces, line ends, quotes, byte-order marks and UTF-16.
        text.retain(|byte| byte.is_ascii_alphanumeric() || *byte == b'-');
        text.make_ascii_uppercase();
        let checked = BASE32_NOPAD.decode(text.strip_prefix(self.prefix.to_uppercase().as_bytes())?).ok()?;
        let (payload, checksum) = checked.split_first_chunk::<N>()?;
        (*checksum == Digest::of(&[payload]).0[..Self::CHECKSUM_BYTES]).then_some(*payload)
    }
}

/// The part of a join token that admits its holder.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Secret(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl Secret {
    pub fn random() -> Self {
        Self(rand::random())
    }

    /// Names it without giving it away.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(&[b"bourse token", &self.0])
    }
}

/// Lets a daemon in, and names the admin key that it must trust.
#[derive(Clone)]
pub struct JoinToken {
    pub(crate) root: PublicKey,
    pub(crate) secret: Secret,
    pub(crate) path: PathBuf,
}

impl JoinToken {
    /// Far more than a token or key takes, however it was saved.
    pub const MAX_BYTES: usize = 4096;

    /// Reads `join.token` in `home`.
    pub fn load(home: &Path) -> Result<Self, Error> {
        Ok(Self::of(TOKEN.read(&home.join(TOKEN.file))?, home))
    }

    /// The token in `text`, which [`Self::save`] would write to `home`.
    pub fn parse(text: Vec<u8>, home: &Path) -> Option<Self> {
        Some(Self::of(TOKEN.parse(text)?, home))
    }

    fn of(payload: [u8; 64], home: &Path) -> Self {
        let (halves, _) = payload.as_chunks();
        Self { root: PublicKey(halves[0]), secret: Secret(halves[1]), path: home.join(TOKEN.file) }
    }

    pub(crate) fn text(&self) -> Vec<u8> {
        TOKEN.write(&[self.root.0, self.secret.0].concat())
    }

    pub(crate) fn with_secret(&self, secret: Secret) -> Self {
        Self { secret, ..self.clone() }
    }

    pub fn save(&self) -> Result<(), Error> {
        disk::replace(&self.path, &self.text())
    }
}

/// Signs changes to the catalogue.
#[derive(Clone)]
pub struct AdminKey(pub(crate) SecretKey);

impl AdminKey {
    /// Reads `admin.key` in `home`.
    pub fn load(home: &Path) -> Result<Self, Error> {
        Ok(Self(SecretKey::from_seed(KEY.read(&home.join(KEY.file))?)))
    }

    /// Writes a new key to `path`, which must not exist. It has no power until the cluster is told of it.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let key = SecretKey::from_seed(rand::random());
        disk::create(path, &KEY.write(&key.seed()))?;
        Ok(Self(key))
    }

    pub fn public(&self) -> PublicKey {
        self.0.public()
    }

    pub fn sign<T: Statement>(&self, statement: &T) -> Signed<T> {
        self.0.sign(statement)
    }
}

/// Whether the file at `path` is a join token or an admin key, whatever it is called.
pub fn is_credential(path: &Path) -> bool {
    TOKEN.read::<64>(path).is_ok() || KEY.read::<32>(path).is_ok()
}

/// Writes a new cluster's `join.token` and `admin.key` into `home`. It never overwrites either.
pub fn init(home: &Path) -> Result<(), Error> {
    disk::create_dir(home)?;
    let path = home.join(TOKEN.file);
    if path.exists() {
        return Err(Error::Exists(path));
    }
    let root = AdminKey::create(&home.join(KEY.file))?.public();
    let token = JoinToken { root, secret: Secret::random(), path };
    disk::create(&token.path, &token.text())
}
