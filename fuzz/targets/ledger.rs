//! Any record, signed by an administrator and by a mere member, and given to a ledger that has a trial open.

#![no_main]

mod corpus;

use std::path::Path;

use bourse_market::ledger::{Basis, Draft, Ledger, Record};
use bourse_protocol::{AppSpec, Change, Manifest, Mib, Program, SecretKey, Verdict, cbor};
use jiff::Timestamp;

fn root() -> SecretKey {
    SecretKey::from_seed([1; 32])
}

fn record(changes: impl IntoIterator<Item = Change>) -> Record {
    Draft::new(changes).record(&Basis::default(), Timestamp::UNIX_EPOCH)
}

fn on_trial() -> Ledger {
    let spec = |memory| Box::new(AppSpec::new(Mib(memory), Program::Process(<_>::default())));
    let shop = || "shop".parse().unwrap();
    let update = [Change::Apply { app: shop(), spec: spec(2) }, Change::SetFallback { app: shop(), spec: spec(1) }];
    let mut ledger = Ledger::new(root().public());
    ledger.merge(vec![root().sign(&record(update))]);
    ledger
}

/// The example manifests, a verdict and a removal.
fn seed() {
    let manifests = corpus::examples().filter_map(|text| Manifest::parse(&text, Path::new("/nonexistent")).ok());
    let apply = |(app, spec): (&_, &AppSpec)| Change::Apply { app: Clone::clone(app), spec: Box::new(spec.clone()) };
    corpus::plant(manifests.map(|manifest| cbor::encode(&record(manifest.all().map(apply)))));
    let ledger = on_trial();
    let shop = ledger.catalogue().all().next().unwrap();
    let verdict = Verdict { app: shop.name.clone(), update: shop.trial.as_ref().unwrap().update, fault: None };
    let verdict = ledger.verdict_record(verdict, Timestamp::UNIX_EPOCH).unwrap();
    corpus::plant([verdict, record([Change::Remove { app: shop.name.clone() }])].iter().map(cbor::encode));
}

libfuzzer_sys::fuzz_target!(init: seed(), |bytes: &[u8]| {
    let Ok(record) = cbor::decode::<Record>(bytes) else { return };
    let mut ledger = on_trial();
    let before = ledger.catalogue().all().next().cloned().unwrap();

    ledger.merge(vec![SecretKey::from_seed([2; 32]).sign(&record)]);
    let [Change::Apply { app, spec }] = &ledger.changes()[..] else { panic!("a member changed the catalogue") };
    assert!(*app == before.name && [&before.spec, &before.proven().spec].contains(&&**spec));

    ledger.merge(vec![root().sign(&record)]);
    let mut restarted = Ledger::new(root().public());
    restarted.merge(ledger.records());
    assert_eq!(restarted.checksum(), ledger.checksum());
    assert_eq!(cbor::encode(restarted.catalogue()), cbor::encode(ledger.catalogue()));
    _ = (ledger.editions(), ledger.keys(), ledger.secrets());
});
