use bourse_protocol::Mib;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Curve, Item, Line, make_room};

const PREMIUM: f64 = 50.0;

fn item() -> impl Strategy<Value = Item> {
    let priority = prop::sample::select(vec![1.0, 2.0, 5.0, 25.0]);
    let guaranteed = prop_oneof![3 => Just(0.0), 1 => 0.0..1.0];
    let ceiling = prop_oneof![3 => Just(f64::INFINITY), 1 => 0.0..2.0];
    let bonus = prop_oneof![Just(0.0), 0.0..1.0];
    (priority, 0.0..2.0, guaranteed, ceiling, 1..2000_u64, bonus).prop_map(
        |(priority, load, guaranteed, ceiling, memory, bonus)| Item {
            line: Line { priority, load, guaranteed, ceiling },
            memory: Mib(memory),
            bonus,
        },
    )
}

/// The value of some items, worked out without a `Curve`.
fn value<'a>(mut capacity: f64, items: impl Iterator<Item = &'a Item>) -> f64 {
    let (mut value, mut slices) = (0.0, Vec::new());
    for Item { line, bonus, .. } in items {
        let load = line.load.min(line.ceiling);
        value += bonus;
        slices.extend([
            (line.priority + PREMIUM, load * line.guaranteed),
            (line.priority, load * (1.0 - line.guaranteed)),
        ]);
    }
    slices.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (price, load) in slices {
        value += price * load.min(capacity);
        capacity -= load.min(capacity);
    }
    value
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_knapsack_equals_brute_force(
        items in prop::collection::vec(item(), 0..10),
        capacity in 0.1..8.0,
        needed in 0..6000_u64,
    ) {
        let subset = |mask: u32| items.iter().enumerate().filter(move |(at, _)| mask >> at & 1 == 1).map(|it| it.1);
        let frees_enough = |unloaded: &u32| subset(*unloaded).map(|item| item.memory.0).sum::<u64>() >= needed;
        let loss = |unloaded: u32| value(capacity, items.iter()) - value(capacity, subset(!unloaded));
        let least = (0..1 << items.len()).filter(frees_enough).map(loss).reduce(f64::min);

        let curve = Curve::new(capacity, items.iter().map(|item| item.line));
        let room = make_room(&curve, &items, Mib(needed), PREMIUM, f64::INFINITY);
        prop_assert_eq!(room.is_some(), least.is_some());
        if let Some((room, least)) = room.zip(least) {
            let unloaded = room.unload.iter().map(|at| 1 << at).sum();
            prop_assert!(frees_enough(&unloaded));
            prop_assert!((loss(unloaded) - least).abs() < 1e-9 && (room.loss - least).abs() < 1e-9);
        }
    }

    #[test]
    fn a_gain_is_the_difference_of_two_values(items in prop::collection::vec(item(), 1..10), capacity in 0.1..8.0) {
        let (new, rest) = (items[0], &items[1..]);
        let gain = Curve::new(capacity, rest.iter().map(|item| item.line)).gain(&new.line, new.line.usable(), PREMIUM);
        let expected = value(capacity, items.iter()) - value(capacity, rest.iter()) - new.bonus;
        prop_assert!((gain - expected).abs() < 1e-9);
    }
}
