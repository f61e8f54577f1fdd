//! Any bytes, as each thing that a peer may send.

#![no_main]

use bourse_market::ledger::Record;
use bourse_market::membership::{Card, Gossip};
use bourse_protocol::{Change, Message, Report, Signed, cbor};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(message) = cbor::decode::<Message>(bytes) {
        cbor::decode::<Message>(&cbor::encode(&message)).expect("what was read can be passed on");
    }
    _ = cbor::decode::<Gossip>(bytes);
    _ = cbor::decode::<Card>(bytes);
    _ = cbor::decode::<Record>(bytes);
    _ = cbor::decode::<Change>(bytes);
    _ = cbor::decode::<Report>(bytes);
    _ = cbor::decode::<Signed<Record>>(bytes).map(|signed| signed.open());
});
