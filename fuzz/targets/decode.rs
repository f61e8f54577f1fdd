//! Any bytes, as each thing that a peer may send.

#![no_main]

mod corpus;
#[expect(dead_code, unused_imports, reason = "the market's tests use the rest")]
#[path = "../../market/tests/cluster/rig/mod.rs"]
mod rig;

use bourse_market::ledger::Record;
use bourse_market::membership::Card;
use bourse_protocol::{Cancellation, CertificateDeposit, Endorsement, JobOrder, Message, Report, Signed, cbor};

/// The messages and reports of a busy market.
fn seed() {
    let rig = rig::garbling::trade_through(|message| {
        corpus::plant([cbor::encode(&message)]);
        Some(message)
    });
    corpus::plant(rig.reports().map(|(_, report)| cbor::encode(&Report::Node(report))));
}

libfuzzer_sys::fuzz_target!(init: seed(), |bytes: &[u8]| {
    if let Ok(message) = Message::decode(bytes) {
        Message::decode(&cbor::encode(&message)).expect("what was read can be passed on");
    }
    _ = cbor::decode::<Card>(bytes);
    _ = cbor::decode::<Report>(bytes);
    _ = cbor::decode::<JobOrder>(bytes);
    _ = cbor::decode::<Endorsement>(bytes);
    _ = cbor::decode::<Cancellation>(bytes);
    _ = cbor::decode::<CertificateDeposit>(bytes);
    _ = cbor::decode::<Signed<Record>>(bytes).map(|signed| signed.open());
});
