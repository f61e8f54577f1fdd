//! The one encoding of everything that is sent, signed or stored.

use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
#[error("undecodable data: {0}")]
pub struct Undecodable(String);

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    cbor4ii::serde::to_vec(Vec::new(), value).expect("the protocol's types all have an encoding")
}

/// Skips fields that `T` does not have, and refuses data that is nested too deeply.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Undecodable> {
    cbor4ii::serde::from_slice(bytes).map_err(|error| Undecodable(error.to_string()))
}
