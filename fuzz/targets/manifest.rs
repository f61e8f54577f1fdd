//! Any text, as a manifest.

#![no_main]

mod corpus;

use std::path::Path;

use bourse_market::ledger::revision;
use bourse_protocol::{AppSpec, Manifest, cbor};

libfuzzer_sys::fuzz_target!(init: corpus::plant(corpus::examples().map(String::into_bytes)), |text: &str| {
    match Manifest::parse(text, Path::new("/nonexistent")) {
        Ok(manifest) => {
            for (_, spec) in manifest.all() {
                let received: AppSpec = cbor::decode(&cbor::encode(spec)).expect("every member can read it");
                assert_eq!((&received, revision(&received)), (spec, revision(spec)));
            }
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
