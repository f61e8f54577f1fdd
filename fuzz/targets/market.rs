//! Real traders and routers, whose messages the input alters on the way.

#![no_main]

#[expect(dead_code, unused_imports, reason = "the market's tests use the rest")]
#[path = "../../market/tests/cluster/rig/mod.rs"]
mod rig;

use rig::garbling::{garbler, trade_through};

libfuzzer_sys::fuzz_target!(|script: &[u8]| drop(trade_through(garbler(script.to_vec()))));
