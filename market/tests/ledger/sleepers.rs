//! The list of nodes that sleep.

use super::*;

fn sleeper() -> Sleeper {
    Sleeper {
        name: "n3".to_owned().try_into().unwrap(),
        address: ([127, 0, 0, 3], 7400).into(),
        boot: 1,
        profile: Profile::default(),
        occupancy: Occupancy::default(),
        card: None,
        wake_time: std::time::Duration::from_secs(60),
        wanted: false,
    }
}

fn sleep(ledger: &Ledger, node: &SecretKey, clock: i64, sleeper: Sleeper) -> Signed<Record> {
    node.sign(&ledger.sleep_record(node.public().member_id(), Some(sleeper), Timestamp::from_second(clock).unwrap()))
}

#[test]
fn a_node_lists_only_itself_as_a_sleeper_and_an_eviction_strikes_it_off() {
    let (mut ledger, node, at) = (empty(), SecretKey::from_seed([3; 32]), Timestamp::from_second(NOON).unwrap());
    let id = node.public().member_id();
    let sleeper = sleeper();
    let sleep = ledger.sleep_record(id, Some(sleeper.clone()), at);
    assert_eq!(ledger.merge(vec![alice().sign(&sleep)]).refused, [Refusal::UnknownKey]);
    ledger.merge(vec![node.sign(&sleep)]);
    assert_eq!(copy(&ledger).catalogue().sleepers[&id], sleeper);
    assert!(ledger.changes().is_empty() && ledger.editions().is_empty());

    // A host that has just booted may not know the time.
    ledger.merge(vec![node.sign(&ledger.sleep_record(id, None, Timestamp::UNIX_EPOCH))]);
    assert!(ledger.catalogue().sleepers.is_empty());

    ledger.merge(vec![node.sign(&ledger.sleep_record(id, Some(sleeper), at))]);
    let token = Digest::of(&[]);
    change(
        &mut ledger,
        Change::Evict(Eviction { member: id, old_token: token, new_token: token, remaining: [].into() }),
    );
    assert!(ledger.catalogue().sleepers.is_empty() && copy(&ledger).catalogue().sleepers.is_empty());
    assert!(ledger.merge(vec![node.sign(&sleep)]).fresh.is_empty());
    assert_eq!(ledger.records().len(), 1);
}

#[test]
fn the_list_of_sleepers_is_bounded_and_members_agree_on_it() {
    let mut ledger = empty();
    for clock in 0..3 {
        ledger.merge(vec![sleep(&ledger, &node(), clock, sleeper())]);
    }
    assert_eq!(ledger.records().len(), 1);
    let profile = Profile { labels: [("note".to_owned(), "x".repeat(4 << 10))].into(), ..Profile::default() };
    let large = sleep(&ledger, &node(), NOON, Sleeper { profile, ..sleeper() });
    assert_eq!(ledger.merge(vec![large]).refused, [Refusal::SleeperTooLarge]);

    let key = |number: usize| SecretKey::from_seed(Digest::of(&[&number.to_be_bytes()]).0);
    let crowd = (0..MAX_SLEEPERS + 3).map(|number| sleep(&ledger, &key(number), NOON + number as i64, sleeper()));
    let (crowd, mut other): (Vec<_>, _) = (crowd.collect(), empty());
    ledger.merge(crowd.clone());
    assert_eq!(other.merge(crowd.into_iter().rev().collect()).fresh.len(), MAX_SLEEPERS);
    assert_eq!((ledger.checksum(), ledger.catalogue()), (other.checksum(), other.catalogue()));
    assert_eq!((ledger.records().len(), ledger.catalogue().sleepers.len()), (MAX_SLEEPERS, MAX_SLEEPERS));
}

#[test]
fn a_wake_supersedes_a_sleep_whatever_the_sleepers_clock_said() {
    let (mut ledger, id) = (empty(), node().public().member_id());
    ledger.merge(vec![sleep(&ledger, &node(), NOON + 2 * YEAR, sleeper())]);
    change(&mut ledger, Change::SetSleep { node: id, sleeper: Some(Box::new(Sleeper { wanted: true, ..sleeper() })) });
    assert!(ledger.catalogue().sleepers[&id].wanted);

    let last_number = Record { serial: u64::MAX, ..ledger.sleep_record(id, Some(sleeper()), Timestamp::UNIX_EPOCH) };
    ledger.merge(vec![node().sign(&last_number)]);
    publish(&mut ledger, &root(), NOON, vec![Change::SetSleep { node: id, sleeper: None }, apply("shop", 1)]);
    publish(&mut ledger, &root(), NOON - YEAR, vec![apply("shop", 2)]);
    assert_eq!(shop(&ledger).spec.memory, Mib(2));
}
