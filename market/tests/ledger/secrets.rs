//! Secrets on trial.

use super::*;

fn db() -> SecretName {
    "db".parse().unwrap()
}

fn user(memory: u64) -> Box<AppSpec> {
    Box::new(AppSpec { secrets: [("PASSWORD".to_owned(), db())].into(), ..spec(memory) })
}

fn setting(value: &str) -> Change {
    let version = u64::from_be_bytes(Digest::of(&[value.as_bytes()]).prefix());
    Change::SetSecret { name: db(), value: SecretValue::from_input(value.as_bytes()).ok(), version }
}

fn trial_of(app: &str, memory: u64) -> [Change; 2] {
    [Change::Apply { app: name(app), spec: user(memory) }, Change::SetFallback { app: name(app), spec: user(1) }]
}

/// `shop` and `blog` use the secret, which is `good`.
fn with_users() -> Ledger {
    let mut ledger = empty();
    let users = ["shop", "blog"].map(|app| Change::Apply { app: name(app), spec: user(1) });
    publish(&mut ledger, &root(), NOON, [&users[..], &[setting("good")]].concat());
    ledger
}

fn try_value(ledger: &mut Ledger, value: &str) {
    publish(ledger, &root(), NOON, [&trial_of("shop", 1)[..], &trial_of("blog", 1), &[setting(value)]].concat());
}

fn judge(ledger: &mut Ledger, app: &str, passed: bool) {
    let update = ledger.catalogue().apps[&name(app)].trial.as_ref().unwrap().update;
    let fault = (!passed).then(|| Fault { revision: Revision(0), tried: None, detail: String::new() });
    let record = ledger.verdict_record(Verdict { app: name(app), update, fault }, Timestamp::UNIX_EPOCH).unwrap();
    ledger.merge(vec![node().sign(&record)]);
}

/// What `shop` would be started with, and its fallback. Neither may depend on the order of the records.
fn values(ledger: &Ledger) -> [String; 2] {
    let mut backwards = empty();
    for _ in 0..2 {
        ledger.records().into_iter().rev().for_each(|record| _ = backwards.merge(vec![record]));
    }
    assert_eq!(backwards.catalogue(), ledger.catalogue());
    let app = shop(ledger);
    [&app, app.proven()].map(|app| ledger.secret_for(app, &db()).unwrap().expose().to_owned())
}

#[test]
fn a_value_that_any_user_fails_with_is_taken_back_from_all() {
    let mut ledger = with_users();
    let before = shop(&ledger).revision;
    try_value(&mut ledger, "typo");
    assert_eq!((values(&ledger), shop(&ledger).proven().revision), (["typo", "good"].map(String::from), before));
    assert!(ledger.changes().contains(&setting("good")), "a backup has what is proven");

    judge(&mut ledger, "shop", true);
    assert_eq!(values(&ledger), ["typo", "typo"]);
    judge(&mut ledger, "blog", false);
    assert_eq!((values(&ledger), shop(&ledger).revision), (["good", "good"].map(String::from), before));

    assert_eq!(ledger.secret_reversals(), [setting("good")]);
    change(&mut ledger, setting("good"));
    (0..2 * HISTORY).for_each(|_| _ = publish(&mut ledger, &root(), NOON, trial_of("blog", 2).into()));
    assert_eq!((shop(&ledger).revision, ledger.secret_reversals()), (before, vec![]));
}

#[test]
fn a_change_in_the_middle_of_a_trial_carries_it_on() {
    for passed in [false, true] {
        let mut ledger = with_users();
        try_value(&mut ledger, "first");
        try_value(&mut ledger, "second");
        publish(&mut ledger, &root(), NOON, trial_of("shop", 2).into());
        assert_eq!(values(&ledger), ["second", "good"]);
        judge(&mut ledger, "shop", passed);
        assert_eq!(values(&ledger), [if passed { "second" } else { "good" }; 2]);
    }
}

#[test]
fn a_later_failure_does_not_take_back_a_value_that_has_passed() {
    let mut ledger = with_users();
    try_value(&mut ledger, "new");
    judge(&mut ledger, "shop", true);
    publish(&mut ledger, &root(), NOON, trial_of("shop", 2).into());
    assert_eq!(values(&ledger), ["new", "new"]);
    judge(&mut ledger, "shop", false);
    assert_eq!(values(&ledger), ["new", "new"]);
}

#[test]
fn a_service_that_its_node_goes_back_on_gets_the_value_of_that_revision() {
    let mut ledger = with_users();
    let service = AppSpec { service: Some(Listen::default()), ..*user(1) };
    change(&mut ledger, Change::Apply { app: name("cache"), spec: Box::new(service) });
    let before = ledger.catalogue().services[&name("cache")].clone();
    change(&mut ledger, setting("typo"));
    let after = &ledger.catalogue().services[&name("cache")];
    assert_eq!([&before, after].map(|it| ledger.secret_for(it, &db()).unwrap().expose()), ["good", "typo"]);
}
