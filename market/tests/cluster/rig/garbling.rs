//! A busy market whose messages are altered on the way. The fuzzer runs this too.

use bourse_protocol::{Message, cbor};
use cbor4ii::core::Value;

use super::{Rig, app};

const FLOATS: [f64; 12] =
    [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, f64::MIN, 1e29, -1e29, 5e-324, 1e-300, 0.0, -0.0, -1.0];
const INTEGERS: [u64; 4] = [0, u32::MAX as u64, i64::MAX as u64, u64::MAX];

/// Visits `value` and all that is in it.
pub fn walk(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, visit)),
        Value::Map(fields) => fields.iter_mut().for_each(|(_, field)| walk(field, visit)),
        _ => {}
    }
    visit(value);
}

pub fn rewrite(message: &Message, mut visit: impl FnMut(&mut Value)) -> Option<Message> {
    let mut value = cbor::decode(&cbor::encode(message)).unwrap();
    walk(&mut value, &mut visit);
    Message::decode(&cbor::encode(&value)).ok()
}

/// Each byte of `script`, over and over, says what becomes of one number or list. Most bytes leave it alone.
pub fn garbler(script: Vec<u8>) -> impl FnMut(Message) -> Option<Message> {
    let mut script = script.into_iter().map(usize::from).cycle();
    move |message| {
        rewrite(&message, |value| match value {
            Value::Float(number) => *number = script.next().and_then(|at| FLOATS.get(at).copied()).unwrap_or(*number),
            Value::Integer(number) => {
                *number = script.next().and_then(|at| INTEGERS.get(at)).map_or(*number, |&extreme| extreme.into());
            }
            Value::Array(items) => match script.next() {
                Some(0) => items.clear(),
                Some(1) => items.reverse(),
                Some(2) => items.extend(items.clone()),
                _ => {}
            },
            _ => {}
        })
    }
}

/// Places two applications and overloads one, which takes every kind of message.
pub fn trade_through(garbler: impl FnMut(Message) -> Option<Message> + 'static) -> Rig {
    let mut rig = Rig::new(&[(1.0, 300), (1.0, 150), (0.5, 300)]);
    rig.tick *= 5;
    rig.network.garbler = Some(Box::new(garbler));
    for (name, priority, cores) in [("shop", 5.0, 1.6), ("blog", 1.0, 0.3)] {
        rig.apply(app(name, priority, 100));
        rig.load(name, cores);
    }
    rig.run(8.0);
    rig.reports().for_each(drop);
    rig
}
