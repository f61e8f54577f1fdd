//! Messages from a newer version, and from a broken one.

use std::panic::catch_unwind;

use bourse_protocol::{Message, cbor};
use cbor4ii::core::Value;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::rig::garbling::{garbler, rewrite, trade_through};

#[test]
fn absurd_numbers_in_messages_panic_no_trader_or_router() {
    let panics = |seed: &u64| {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(*seed);
        let script = (0..rng.random_range(1..300)).map(|_| rng.random()).collect();
        catch_unwind(|| drop(trade_through(garbler(script)))).is_err()
    };
    assert_eq!((0..100).filter(panics).collect::<Vec<_>>(), [0; 0]);
}

#[test]
fn every_message_reads_the_same_with_a_new_field_in_each_of_its_parts() {
    let newer = |message: Message| {
        let read = rewrite(&message, |value| {
            let is_duration =
                |fields: &[(Value, Value)]| fields.iter().any(|(key, _)| *key == Value::Text("nanos".into()));
            if let Value::Map(fields) = value
                && !is_duration(fields)
            {
                let novelty = Value::Array(vec![Value::Float(0.5), Value::Bytes(vec![1]), Value::Map(Vec::new())]);
                fields.insert(0, (Value::Text("novelty".into()), novelty));
            }
        });
        assert_eq!(read.as_ref().map(cbor::encode), Some(cbor::encode(&message)), "{message:?}");
        read
    };
    let rig = trade_through(newer);
    assert!(rig.holders("shop").len() > 1, "nothing was traded");
}
