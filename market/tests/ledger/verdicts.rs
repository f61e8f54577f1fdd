//! Verdicts on updates.

use super::*;

fn verdict(update: Digest, passed: bool) -> Verdict {
    let fault = (!passed).then(|| Fault { revision: Revision(0), tried: None, detail: "it crashed".into() });
    Verdict { app: name("shop"), update, fault }
}

/// A node's failure and pass of the trial that is open.
fn verdicts(ledger: &Ledger, update: Digest) -> [Vec<Signed<Record>>; 2] {
    let record = |passed| ledger.verdict_record(verdict(update, passed), Timestamp::UNIX_EPOCH).unwrap();
    [false, true].map(|passed| vec![node().sign(&record(passed))])
}

/// The memory in force, and whether it is on trial or was rolled back to. A restart must not change them.
fn outcome(ledger: &Ledger) -> (u64, bool, bool) {
    let app = shop(ledger);
    assert_eq!((&app, ledger.checksum()), (&shop(&copy(ledger)), copy(ledger).checksum()));
    (app.spec.memory.0, app.trial.is_some(), app.rejection.is_some())
}

#[test]
fn a_verdict_chooses_between_a_manifest_and_its_fallback_and_lasts() {
    let mut ledger = empty();
    let second = update(&mut ledger, &root(), 2);
    assert_eq!((outcome(&ledger), ledger.changes()), ((2, true, false), vec![apply("shop", 1)]));
    let [failure, late] = verdicts(&ledger, second);
    ledger.merge(failure);
    assert_eq!(outcome(&ledger), (1, false, true));

    let third = update(&mut ledger, &root(), 3);
    ledger.merge(late);
    assert_eq!(outcome(&ledger), (3, true, false));
    let [_, pass] = verdicts(&ledger, third);
    ledger.merge(pass);
    assert_eq!(outcome(&ledger), (3, false, false));
    change(&mut ledger, apply("shop", 4));
    assert_eq!(outcome(&ledger), (4, false, false));
    assert_eq!(publish(&mut ledger, &node(), NOON, vec![apply("shop", 5)]), [Refusal::UnknownKey]);
}

#[test]
fn no_member_can_take_back_a_pass_or_overturn_what_an_administrator_confirmed() {
    let mut ledger = empty();
    let second = update(&mut ledger, &root(), 2);
    let [failure, pass] = verdicts(&ledger, second);
    ledger.merge(pass);
    ledger.merge(failure);
    let outranking = vec![Change::Judge(verdict(second, false))];
    assert_eq!(publish(&mut ledger, &node(), NOON + YEAR, outranking), [Refusal::Forged]);
    let confirmation = vec![Change::Confirm(verdict(second, false))];
    assert_eq!(publish(&mut ledger, &node(), NOON, confirmation), [Refusal::UnknownKey]);
    assert_eq!(outcome(&ledger), (2, false, false));

    let third = update(&mut ledger, &root(), 3);
    let [failure, pass] = verdicts(&ledger, third);
    ledger.merge(failure);
    let unconfirmed = Verdict::clone(shop(&ledger).unconfirmed.as_ref().unwrap());
    change(&mut ledger, Change::Confirm(unconfirmed));
    ledger.merge(pass);
    assert_eq!((outcome(&ledger), &shop(&ledger).unconfirmed), ((1, false, true), &None));
}

#[test]
fn verdicts_are_kept_only_with_the_update_that_they_judge() {
    let mut ledger = empty();
    change(&mut ledger, grant(Rights::Admin));
    let baseless = vec![Change::Judge(verdict(Digest::default(), true))];
    assert_eq!(publish(&mut ledger, &node(), NOON, baseless), [Refusal::NoSuchTrial]);

    let mut stale = copy(&ledger);
    for memory in 2..2 + 3 * HISTORY as u64 {
        let update = update(&mut ledger, &alice(), memory);
        let [_, pass] = verdicts(&ledger, update);
        ledger.merge(pass);
        if memory == 2 {
            stale = copy(&ledger);
        }
    }
    exchange(&mut ledger, &mut stale);
    assert_eq!(ledger.records().len(), 1 + 2 * HISTORY);
    let mut one_by_one = empty();
    ledger.records().into_iter().for_each(|record| _ = one_by_one.merge(vec![record]));
    assert_eq!(one_by_one.checksum(), ledger.checksum());
}
