//! The one encoding of everything that is sent, signed or stored.

use cbor4ii::core::dec::Decode;
use cbor4ii::core::types::Map;
use cbor4ii::core::utils::SliceReader;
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

/// The name and value of a structure's first field, if that is text.
pub(crate) fn first_field(bytes: &[u8]) -> Option<(&str, &str)> {
    let reader = &mut SliceReader::new(bytes);
    Map::len(reader).ok().filter(|&fields| fields != Some(0))?;
    Some((Decode::decode(reader).ok()?, Decode::decode(reader).ok()?))
}

/// For `#[serde(with)]` on a socket address, optional or not, anywhere inside a tagged enum.
///
/// An address is written to CBOR in binary, but serde buffers a tagged enum's fields and then asks for its text.
pub(crate) mod address {
    use std::net::SocketAddr;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
    use smol_str::SmolStr;

    pub trait Field: Copy + Into<Option<SocketAddr>> {
        fn from_option(address: Option<SocketAddr>) -> Option<Self>;
    }

    impl Field for SocketAddr {
        fn from_option(address: Option<SocketAddr>) -> Option<Self> {
            address
        }
    }

    impl Field for Option<SocketAddr> {
        fn from_option(address: Option<SocketAddr>) -> Option<Self> {
            Some(address)
        }
    }

    pub fn serialize<S: Serializer>(field: &impl Field, serializer: S) -> Result<S::Ok, S::Error> {
        (*field).into().map(|address| address.to_string()).serialize(serializer)
    }

    pub fn deserialize<'de, F: Field, D: Deserializer<'de>>(deserializer: D) -> Result<F, D::Error> {
        let address = Option::<SmolStr>::deserialize(deserializer)?.map(|text| text.parse()).transpose();
        F::from_option(address.map_err(de::Error::custom)?).ok_or_else(|| de::Error::custom("an address is missing"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::*;

    #[test]
    fn a_message_shows_its_kind_before_it_is_decoded() {
        let (sequence, heard) = Default::default();
        let demand = Message::Demand(Demand {
            sequence,
            heard,
            apps: Vec::new(),
            conditions: Vec::new(),
            released: vec![InstanceId(1)],
        });
        let holdings = Message::Holdings(Holdings { sequence, holdings: Vec::new() });
        for (message, kind) in [(demand, "demand"), (holdings, "holdings"), (Message::Unknown, "unknown")] {
            let bytes = encode(&message);
            assert_eq!(first_field(&bytes), Some(("message", kind)));
            assert_eq!(Message::decode(&bytes).unwrap(), message);
            assert!((0..bytes.len()).all(|length| Message::decode(&bytes[..length]).is_err()));
        }
    }

    #[test]
    fn addresses_survive_inside_tagged_enums() {
        let address = "10.0.0.1:80".parse().unwrap();
        let endpoints =
            vec![Endpoint { instance: InstanceId(1), address, state: InstanceState::Ready, interface: None }];
        let holding = Holding {
            app: "shop".parse().unwrap(),
            weight: 1.0,
            rate: None,
            cpu: Default::default(),
            expecting: false,
            endpoints,
        };
        let message = Message::Holdings(Holdings { sequence: Sequence::default(), holdings: vec![holding] });
        assert_eq!(decode::<Message>(&encode(&message)).unwrap(), message);
        for http in [None, Some(address)] {
            let report = Report::Dispatcher(DispatcherReport { http, ..DispatcherReport::default() });
            assert_eq!(decode::<Report>(&encode(&report)).unwrap(), report);
        }
    }
}
