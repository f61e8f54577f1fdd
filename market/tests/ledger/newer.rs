//! What a newer version wrote.

use super::*;

/// The record of `change`, as a newer version might have written it.
fn with_field(ledger: &Ledger, change: Change, field: &str, value: &str) -> Signed<Record> {
    let mut record = draft(ledger, NOON, vec![change]);
    let Edit { change, .. } = &mut record.edits[0];
    let Value::Map(mut fields) = cbor::decode(change).unwrap() else { panic!("a change is a map") };
    fields.retain(|(key, _)| *key != Value::Text(field.into()));
    fields.push((Value::Text(field.into()), Value::Text(value.into())));
    *change = cbor::encode(&Value::Map(fields));
    root().sign(&record)
}

#[test]
fn an_unknown_field_is_skipped_here_and_relayed_intact() {
    let mut ledger = empty();
    let newer = with_field(&ledger, apply("shop", 2), "canary", "10%");
    ledger.merge(vec![newer.clone()]);
    assert_eq!(shop(&ledger).spec.memory, Mib(2));
    assert_eq!(cbor::encode(&copy(&ledger).records()), cbor::encode(&[newer].to_vec()));
}

#[test]
fn an_application_with_a_runtime_from_a_newer_version_is_in_the_catalogue() {
    let mut ledger = empty();
    let mut record = draft(&ledger, NOON, vec![apply("shop", 2)]);
    let change = &mut record.edits[0].change;
    let at = change.windows(7).position(|window| window == b"process").unwrap();
    change[at..at + 7].copy_from_slice(b"unikern");
    ledger.merge(vec![root().sign(&record)]);
    assert_eq!(shop(&ledger).spec.program, Program::Unknown);
}

/// `shop` as it is read from an author of another version, who gave it this revision and this setting.
fn from_another_version(revision: Revision, setting: Option<(&str, Value)>) -> Arc<App> {
    let mut record = draft(&empty(), NOON, vec![apply("shop", 2)]);
    let mut change: BTreeMap<String, Value> = cbor::decode(&record.edits[0].change).unwrap();
    let mut settings: BTreeMap<String, Value> = cbor::decode(&cbor::encode(&change["spec"])).unwrap();
    settings.extend(setting.map(|(key, value)| (key.to_owned(), value)));
    change.insert("spec".into(), cbor::decode(&cbor::encode(&settings)).unwrap());
    (record.edits[0].change, record.edits[0].revision) = (cbor::encode(&change), Some(revision));
    let mut ledger = empty();
    ledger.merge(vec![root().sign(&record)]);
    shop(&ledger)
}

#[test]
fn versions_agree_on_a_revision_and_none_runs_one_that_it_reads_only_in_part() {
    let (same, other, text) = (revision(&spec(2)), Revision(7), |text: &str| Value::Text(text.into()));
    let worth = Value::Map(vec![(text("kind"), text("per_byte")), (text("amount"), Value::Float(0.5))]);
    for (revision, setting, runs) in [
        (other, None, true),
        (other, Some(("gpu", Value::Null)), true),
        (same, Some(("canary", text("10%"))), true),
        (same, Some(("worth", worth)), true),
        (other, Some(("gpu", text("any"))), false),
        (other, Some(("protocol", text("http3"))), false),
    ] {
        let app = from_another_version(revision, setting.clone());
        assert_eq!((app.revision, app.spec.program != Program::Unknown), (revision, runs), "{setting:?}");
    }
}

#[test]
fn unreadable_changes_are_relayed_and_the_last_good_one_stays_in_force() {
    let mut ledger = empty();
    change(&mut ledger, apply("shop", 1));
    for (field, value) in [("spec", "bad"), ("change", "teleport")].repeat(HISTORY) {
        let newer = with_field(&ledger, apply("shop", 2), field, value);
        assert_eq!(ledger.merge(vec![newer]).fresh.len(), 1);
    }
    let restarted = copy(&ledger);
    assert_eq!(shop(&restarted).spec.memory, Mib(1));
    assert_eq!(fates(&restarted), [Fate::Unreadable; HISTORY]);
}

#[test]
fn a_ledger_says_when_a_copy_of_it_would_lose_something() {
    let mut ledger = empty();
    for (field, value) in [("spec", "bad"), ("change", "teleport"), ("novelty", "set")] {
        ledger.merge(vec![with_field(&ledger, apply("shop", 2), field, value)]);
        assert_eq!(ledger.unreadable(), Some(Subject::manifest(&name("shop"))), "{field}");
        change(&mut ledger, apply("shop", 1));
        assert_eq!(ledger.unreadable(), None);
    }
}
