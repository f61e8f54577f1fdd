//! What a newer version may add to the things that cross the mesh.

use std::collections::BTreeMap;
use std::fmt::Debug;

use bourse_market::ledger::Draft;
use bourse_market::membership::{Card, Gossip, Health, News};
use bourse_protocol::*;
use cbor4ii::core::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

fn read_as<T: DeserializeOwned>(value: &impl Serialize) -> T {
    cbor::decode(&cbor::encode(value)).unwrap()
}

fn new_kind<T: DeserializeOwned>(tag: &str) -> T {
    read_as(&BTreeMap::from([(tag, "novelty"), ("detail", "more")]))
}

fn add_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(add_fields),
        // An empty one is a collection, not a structure.
        Value::Map(fields) if !fields.is_empty() => {
            fields.iter_mut().for_each(|(_, field)| add_fields(field));
            let is_address = fields[0].0 == Value::Text("V4".into());
            fields.extend((!is_address).then(|| (Value::Text("novelty".into()), Value::Array(vec![Value::Null]))));
        }
        _ => {}
    }
}

#[track_caller]
fn skips_new_fields<T: Serialize + DeserializeOwned + Debug>(original: T) {
    let mut newer: Value = read_as(&original);
    add_fields(&mut newer);
    assert_eq!(cbor::encode(&read_as::<T>(&newer)), cbor::encode(&original), "{original:?}");
}

#[test]
fn a_new_variant_reads_as_the_catch_all() {
    assert_eq!(new_kind::<Message>("message"), Message::Unknown);
    assert_eq!(new_kind::<AcmeMessage>("acme"), AcmeMessage::Unknown);
    assert_eq!(new_kind::<Report>("report"), Report::Other);
    assert_eq!(new_kind::<Reason>("reason"), Reason::Unknown);
    assert_eq!(new_kind::<Cause>("cause"), Cause::Unknown);
    assert_eq!(new_kind::<Standing>("standing"), Standing::Ordinary);
    assert_eq!(new_kind::<Change>("change"), Change::Unknown);
    assert_eq!(new_kind::<Program>("runtime"), Program::Unknown);
    assert!(matches!(new_kind("gossip"), Gossip::Unknown));

    assert_eq!(read_as::<Bidders>(&"novelty"), Bidders::Unknown);
    assert_eq!(read_as::<Outcome>(&"novelty"), Outcome::Refused);
    assert_eq!(read_as::<InstanceState>(&"novelty"), InstanceState::Unknown);
    assert_eq!(read_as::<RuntimeKind>(&"novelty"), RuntimeKind::Unknown);
    assert_eq!(read_as::<HttpVersion>(&"novelty"), HttpVersion::Http1);
    assert_eq!(read_as::<Role>(&"novelty"), Role::Unknown);
    assert_eq!(read_as::<Rights>(&"novelty"), Rights::Unknown);
    assert_eq!(read_as::<Fate>(&"novelty"), Fate::Unreadable);
    assert_eq!(read_as::<Health>(&"novelty"), Health::Alive);
}

/// `cluster/garbled.rs` does the same to the messages of a running market.
#[test]
fn gossip_records_and_reports_read_the_same_with_a_new_field_in_each_part() {
    let (name, address) = ("n1".to_owned(), ([127, 0, 0, 1], 7400).into());
    let card = Card { name, role: Role::Node, address, boot: 1, incarnation: 1, left: false };
    let standing = bourse_market::membership::Standing { incarnation: 1, health: Health::Suspect };
    let news = News { card: SecretKey::from_seed([1; 32]).sign(&card), standing, down_for: 0 };
    skips_new_fields(card);
    skips_new_fields(Gossip::Beat { checksum: 1, answer: true, tick: 2, echo: 3 });
    skips_new_fields(Gossip::News { news: vec![news] });
    skips_new_fields(Gossip::Summary { standings: vec![(MemberId(1), standing)], answer: true });

    let app: AppName = "shop".parse().unwrap();
    for program in [Program::Process(<_>::default()), Program::Container(<_>::default()), Program::Vm(<_>::default())] {
        let change = Change::Apply { app: app.clone(), spec: Box::new(AppSpec::new(Mib(64), program)) };
        skips_new_fields(Draft::new([change.clone()]).record(&<_>::default(), jiff::Timestamp::UNIX_EPOCH));
        skips_new_fields(change);
    }
    let obstacles = vec![Obstacle { app: app.clone(), cause: Cause::Outbid { by: app } }];
    skips_new_fields(Report::Node(NodeReport { obstacles, ..NodeReport::default() }));
    skips_new_fields(Report::Dispatcher(DispatcherReport::default()));
}
