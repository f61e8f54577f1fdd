//! Any text, as a manifest.

#![no_main]

use std::path::Path;

use bourse_market::ledger::revision;
use bourse_protocol::{AppSpec, Manifest, cbor};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Manifest::parse(text, Path::new("/nonexistent")) {
        Ok(manifest) => {
            for spec in manifest.apps.values() {
                let received: AppSpec = cbor::decode(&cbor::encode(spec)).expect("every member can read it");
                assert_eq!((&received, revision(&received)), (spec, revision(spec)));
            }
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
