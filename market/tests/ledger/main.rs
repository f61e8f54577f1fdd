//! The catalogue's merge.

mod newer;
mod secrets;
mod sleepers;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bourse_market::ledger::{
    Draft, Edit, HISTORY, Ledger, MAX_SLEEPERS, Presumed, Record, Refusal, contents_in, revision,
};
use bourse_protocol::*;
use cbor4ii::core::Value;
use jiff::Timestamp;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

const NOON: i64 = 1_800_000_000;
const YEAR: i64 = 365 * 86_400;

fn root() -> SecretKey {
    SecretKey::from_seed([1; 32])
}

fn alice() -> SecretKey {
    SecretKey::from_seed([2; 32])
}

fn node() -> SecretKey {
    SecretKey::from_seed([3; 32])
}

fn empty() -> Ledger {
    Ledger::new(root().public())
}

fn name(app: &str) -> AppName {
    app.parse().unwrap()
}

fn spec(memory: u64) -> AppSpec {
    AppSpec::new(Mib(memory), Program::Process(ProcessSpec { command: vec!["serve".into()], ..Default::default() }))
}

fn apply(app: &str, memory: u64) -> Change {
    Change::Apply { app: name(app), spec: Box::new(spec(memory)) }
}

fn prioritise(app: &str, priority: f64) -> Change {
    Change::SetPriority { app: name(app), priority: Some(Priority(priority)) }
}

fn grant(power: Rights) -> Change {
    Change::SetKey(NamedKey { name: "alice".into(), key: alice().public(), power, honoured: BTreeSet::new() })
}

fn draft(ledger: &Ledger, clock: i64, changes: Vec<Change>) -> Record {
    let draft = Draft::new(changes);
    let basis = ledger.basis(draft.subjects());
    draft.record(&basis, Timestamp::from_second(clock).unwrap())
}

fn publish(ledger: &mut Ledger, key: &SecretKey, clock: i64, changes: Vec<Change>) -> Vec<Refusal> {
    ledger.merge(vec![key.sign(&draft(ledger, clock, changes))]).refused
}

fn change(ledger: &mut Ledger, change: Change) {
    assert_eq!(publish(ledger, &root(), NOON, vec![change]), []);
}

fn copy(ledger: &Ledger) -> Ledger {
    let mut copy = empty();
    copy.merge(cbor::decode(&cbor::encode(&ledger.records())).unwrap());
    copy
}

fn exchange(a: &mut Ledger, b: &mut Ledger) {
    a.merge(b.records());
    b.merge(a.records());
    assert_eq!((a.checksum(), a.catalogue()), (b.checksum(), b.catalogue()));
}

fn shop(ledger: &Ledger) -> Arc<App> {
    ledger.catalogue().apps[&name("shop")].clone()
}

fn fates(ledger: &Ledger) -> Vec<Fate> {
    ledger.history(&Subject::manifest(&name("shop"))).iter().map(|version| version.fate).collect()
}

#[test]
fn a_change_supersedes_what_it_saw_whatever_the_clocks_say() {
    let mut ledger = empty();
    for (memory, clock) in [(1, NOON + 2 * YEAR), (2, NOON), (3, NOON - 3_600), (4, 0)] {
        publish(&mut ledger, &root(), clock, vec![apply("shop", memory)]);
        assert_eq!(shop(&ledger).spec.memory, Mib(memory));
    }
}

#[test]
fn of_concurrent_changes_the_later_wins_and_the_loser_shows_in_history() {
    let mut left = empty();
    change(&mut left, apply("shop", 1));
    let mut right = copy(&left);
    publish(&mut left, &root(), NOON + 10, vec![apply("shop", 2)]);
    publish(&mut right, &root(), NOON + 20, vec![apply("shop", 3)]);
    exchange(&mut left, &mut right);
    assert_eq!(shop(&left).spec.memory, Mib(3));
    assert_eq!(fates(&left), [Fate::InForce, Fate::Lost, Fate::Superseded]);
}

#[test]
fn members_agree_in_whatever_order_records_arrive() {
    for seed in 0..10 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut ledgers = [empty(), empty(), empty()];
        ledgers.iter_mut().for_each(|ledger| change(ledger, grant(Rights::Admin)));
        for step in 0..120 {
            let ledger = rng.random_range(0..3);
            let app = *["shop", "wiki"].choose(&mut rng).unwrap();
            let changes = match rng.random_range(0..5) {
                0 => vec![Change::Remove { app: name(app) }],
                1 => vec![prioritise(app, step as f64)],
                2 => vec![apply("shop", step), apply("wiki", step)],
                _ => vec![apply(app, step)],
            };
            let key = if rng.random() { root() } else { alice() };
            publish(&mut ledgers[ledger], &key, NOON + rng.random_range(-50..50), changes);
            let mut gossip = ledgers[ledger].records();
            gossip.shuffle(&mut rng);
            gossip.truncate(2);
            ledgers[rng.random_range(0..3)].merge(gossip);
        }
        let [a, b, c] = &mut ledgers;
        exchange(a, b);
        exchange(b, c);
        exchange(c, a);
        assert_eq!(copy(a).catalogue(), b.catalogue());
    }
}

#[test]
fn a_priority_outlives_a_new_manifest_but_not_a_removal() {
    let mut ledger = empty();
    [apply("shop", 1), prioritise("shop", 5.0), apply("shop", 2)].into_iter().for_each(|it| change(&mut ledger, it));
    assert_eq!(shop(&ledger).priority, Some(Priority(5.0)));
    [Change::Remove { app: name("shop") }, apply("shop", 2)].into_iter().for_each(|it| change(&mut ledger, it));
    assert_eq!(shop(&ledger).priority, None);
}

#[test]
fn history_is_bounded_and_old_records_bring_nothing_back() {
    let mut ledger = empty();
    change(&mut ledger, apply("shop", 1));
    let stale = ledger.records();
    (2..100).for_each(|memory| change(&mut ledger, apply("shop", memory)));
    assert_eq!(ledger.records().len(), HISTORY);
    change(&mut ledger, Change::Remove { app: name("shop") });
    assert!(ledger.merge(stale).fresh.is_empty());
    assert!(ledger.catalogue().apps.is_empty());
}

#[test]
fn unchanged_applications_keep_their_arc() {
    let mut ledger = empty();
    publish(&mut ledger, &root(), NOON, (0..5_000).map(|number| apply(&format!("app{number}"), 1)).collect());
    let before = ledger.catalogue().clone();
    change(&mut ledger, apply("app7", 1));
    assert!(Arc::ptr_eq(&before, ledger.catalogue()));
    change(&mut ledger, prioritise("app7", 2.0));
    let changed = before.apps.values().zip(ledger.catalogue().apps.values()).filter(|(a, b)| !Arc::ptr_eq(a, b));
    assert_eq!(changed.count(), 1);
}

#[test]
fn only_what_an_instance_is_started_and_checked_with_makes_a_new_revision() {
    let base = revision(&spec(64));
    assert_eq!(base, revision(&AppSpec { hosts: vec!["a".into()], memory: Mib(32), min_instances: 3, ..spec(64) }));
    assert_ne!(base, revision(&AppSpec { max_memory: Mib(128), ..spec(64) }));
    assert_ne!(base, revision(&AppSpec { health: Some("/up".into()), ..spec(64) }));
    let env = [("MODE".to_owned(), String::new())].into();
    assert_ne!(
        base,
        revision(&AppSpec::new(
            Mib(64),
            Program::Process(ProcessSpec { command: vec!["serve".into()], env, ..Default::default() })
        ))
    );
}

#[test]
fn an_altered_record_is_refused() {
    let mut ledger = empty();
    let mut bytes = cbor::encode(&root().sign(&draft(&ledger, NOON, vec![apply("shop", 1)])));
    let at = bytes.windows(5).position(|window| window == b"serve").unwrap();
    bytes[at] = b'n';
    assert_eq!(ledger.merge(vec![cbor::decode(&bytes).unwrap()]).refused, [Refusal::Forged]);
}

#[test]
fn a_named_key_has_the_power_that_it_was_given_and_no_more() {
    let mut ledger = empty();
    let tries = |ledger: &mut Ledger, changes| publish(ledger, &alice(), NOON, changes);
    assert_eq!(tries(&mut ledger, vec![apply("shop", 1)]), [Refusal::UnknownKey]);
    change(&mut ledger, grant(Rights::Priorities));
    let both = vec![apply("shop", 1), prioritise("shop", 9.0)];
    assert_eq!(tries(&mut ledger, both), [Refusal::OnlyPriorities("alice".into())]);
    assert_eq!(tries(&mut ledger, vec![prioritise("shop", 2.0)]), []);
    assert_eq!(tries(&mut ledger, vec![grant(Rights::Admin)]), [Refusal::NotRoot("alice".into())]);

    let mut smuggled = draft(&ledger, NOON, vec![apply("shop", 1)]);
    smuggled.edits[0].subject = Subject::priority(&name("shop"));
    ledger.merge(vec![alice().sign(&smuggled)]);
    assert!(ledger.catalogue().apps.is_empty());
}

#[test]
fn revoking_a_key_keeps_its_past_changes_and_voids_all_others() {
    let mut ledger = empty();
    change(&mut ledger, grant(Rights::Admin));
    publish(&mut ledger, &alice(), NOON, vec![apply("shop", 1)]);
    let mut unaware = copy(&ledger);
    let revocation = Change::SetKey(NamedKey { power: Rights::Revoked, ..ledger.keys().remove(0) });
    publish(&mut ledger, &root(), NOON + 60, vec![revocation]);

    assert_eq!(publish(&mut ledger, &alice(), NOON, vec![apply("shop", 2)]), [Refusal::Revoked("alice".into())]);
    assert_eq!(publish(&mut unaware, &alice(), NOON, vec![apply("shop", 3), apply("backdated", 1)]), []);
    exchange(&mut ledger, &mut unaware);
    assert_eq!((shop(&unaware).spec.memory, unaware.catalogue().apps.len()), (Mib(1), 1));
    assert_eq!(copy(&ledger).history(&Subject::manifest(&name("shop")))[0].author, "alice");
}

/// Applies a manifest with this much memory, on trial against one with 1 MiB.
fn update(ledger: &mut Ledger, key: &SecretKey, memory: u64) -> Digest {
    let fallback = Change::SetFallback { app: name("shop"), spec: Box::new(spec(1)) };
    assert_eq!(publish(ledger, key, NOON, vec![apply("shop", memory), fallback]), []);
    shop(ledger).trial.clone().unwrap().update
}

#[test]
fn what_was_found_running_is_presumed_until_the_ledger_has_word_of_it_or_of_a_revocation() {
    let found = |app| Arc::new(App::new(name(app), Revision(1), spec(1)));
    let (mut ledger, mut presumed) = (empty(), Presumed::new(["blog", "shop", "wiki"].map(found)));
    let mut memories_after = |news| {
        let before = ledger.catalogue().clone();
        change(&mut ledger, news);
        assert!(!Arc::ptr_eq(&before, ledger.catalogue()), "a daemon would not be told");
        presumed.complete(&ledger).apps.values().map(|app| app.spec.memory.0).collect::<Vec<_>>()
    };
    assert_eq!(memories_after(apply("shop", 2)), [1, 2, 1]);
    assert_eq!(memories_after(Change::Remove { app: name("blog") }), [2, 1]);
    assert_eq!(memories_after(grant(Rights::Revoked)), [2]);
}

#[test]
fn a_key_for_operations_drains_and_freezes_but_applies_nothing() {
    let mut ledger = empty();
    change(&mut ledger, grant(Rights::Operations));
    let drain = Change::SetDrain { node: MemberId(1), name: "n1".into(), drain: Some(Drain { force: false }) };
    assert_eq!(publish(&mut ledger, &alice(), NOON, vec![drain, Change::SetFrozen { app: None, frozen: true }]), []);
    assert_eq!(publish(&mut ledger, &alice(), NOON, vec![apply("shop", 1)]), [Refusal::OnlyOperations("alice".into())]);
    let restarted = copy(&ledger);
    assert!(restarted.catalogue().frozen && restarted.catalogue().drains.contains_key(&MemberId(1)));

    change(&mut ledger, grant(Rights::Revoked));
    assert_eq!(**ledger.catalogue(), Catalogue::default());
}

#[test]
fn a_past_revocation_ends_nothing_that_is_presumed_until_the_ledger_is_whole() {
    let (mut ledger, mut presumed) = (empty(), Presumed::new([Arc::new(App::new(name("shop"), Revision(1), spec(1)))]));
    ledger.set_refilling(true);
    change(&mut ledger, grant(Rights::Revoked));
    assert_eq!(presumed.complete(&ledger).apps.len(), 1);
    ledger.set_refilling(false);
    assert!(presumed.complete(&ledger).apps.is_empty());
}

#[test]
fn only_a_machines_present_image_is_kept() {
    let (mut ledger, content) = (empty(), |byte| ContentId(Digest([byte; 32])));
    for (image, kernel) in [(1, 2), (3, 4)] {
        let [image, kernel] = [image, kernel].map(|byte| Some(content(byte).to_source()));
        let mut spec = AppSpec::new(Mib(64), Program::Vm(VmSpec { image, kernel, ..VmSpec::default() }));
        spec.machine = Some(MachineSpec { cpus: 1, ..MachineSpec::default() });
        change(&mut ledger, Change::Apply { app: name("db"), spec: Box::new(spec) });
    }
    assert_eq!(contents_in(&ledger.records(), ledger.catalogue()), [2, 3, 4].map(content).into());
}
