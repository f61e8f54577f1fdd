//! Values that instances are given, and nobody is shown.

use std::fmt;
use std::str::FromStr;

use derive_more::Display;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SecretName(String);

impl SecretName {
    pub const MAX_LENGTH: usize = 128;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// It does not quote the text, which may be a value typed in the wrong place.
#[derive(Debug, thiserror::Error)]
#[error("a secret's name has 1 to {} letters, digits, `-`, `_` and `.`", SecretName::MAX_LENGTH)]
pub struct BadSecretName;

impl TryFrom<String> for SecretName {
    type Error = BadSecretName;

    fn try_from(text: String) -> Result<Self, BadSecretName> {
        let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if plain && (1..=Self::MAX_LENGTH).contains(&text.len()) { Ok(Self(text)) } else { Err(BadSecretName) }
    }
}

impl FromStr for SecretName {
    type Err = BadSecretName;

    fn from_str(text: &str) -> Result<Self, BadSecretName> {
        text.trim().to_owned().try_into()
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretValue(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadSecretValue {
    #[error("the value is empty")]
    Empty,
    #[error("the value is longer than {} KiB", SecretValue::MAX_BYTES >> 10)]
    TooLong,
    #[error("an environment value must be UTF-8 text with no NUL; save it as UTF-8, or encode it with base64")]
    NotText,
}

impl SecretValue {
    pub const MAX_BYTES: usize = 64 << 10;

    /// Drops what an editor or `echo` adds: a byte-order mark, and one line end after the last line.
    pub fn from_input(bytes: &[u8]) -> Result<Self, BadSecretValue> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let bytes = bytes.strip_suffix(b"\r\n").or(bytes.strip_suffix(b"\n")).unwrap_or(bytes);
        match str::from_utf8(bytes) {
            _ if bytes.len() > Self::MAX_BYTES => Err(BadSecretValue::TooLong),
            Ok("") => Err(BadSecretValue::Empty),
            Ok(text) if !text.contains('\0') => Ok(Self(text.to_owned())),
            _ => Err(BadSecretValue::NotText),
        }
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

/// What anyone in the cluster may be told of a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretInfo {
    pub name: SecretName,
    /// The name of the key that set it.
    pub author: String,
    pub at: Timestamp,
    /// Whether a later value failed its trial, and no administrator has yet made that final.
    #[serde(default)]
    pub taken_back: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_the_same_however_it_was_saved() {
        for input in [" pass word", " pass word\n", " pass word\r\n", "\u{feff} pass word\r\n"] {
            assert_eq!(SecretValue::from_input(input.as_bytes()).unwrap().expose(), " pass word");
        }
        assert_eq!(SecretValue::from_input(b"a\nb\n\n").unwrap().expose(), "a\nb\n");
    }

    #[test]
    fn what_no_environment_can_hold_is_refused() {
        assert_eq!(SecretValue::from_input(b"\n"), Err(BadSecretValue::Empty));
        assert_eq!(SecretValue::from_input(b"\xff\xfea\0"), Err(BadSecretValue::NotText));
        assert_eq!(SecretValue::from_input(b"a\0"), Err(BadSecretValue::NotText));
        assert_eq!(SecretValue::from_input(&vec![b'a'; SecretValue::MAX_BYTES + 1]), Err(BadSecretValue::TooLong));
    }

    #[test]
    fn debug_output_hides_the_value() {
        assert!(!format!("{:?}", SecretValue::from_input(b"hunter2")).contains("hunter2"));
    }
}
