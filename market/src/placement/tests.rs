use std::collections::BTreeSet;

use bourse_protocol::{Amounts, Resource};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn amounts(cpu: f64, memory: f64, disk: f64) -> Amounts {
    Amounts { cpu, memory, disk, ..Amounts::default() }
}

fn node(cpu: f64, memory: f64, disk: f64) -> Occupancy {
    Occupancy::empty(amounts(cpu, memory, disk))
}

fn block(cpu: f64, memory: f64, disk: f64) -> Block {
    Block { booked: amounts(cpu, memory, disk), used: amounts(cpu, memory, disk) }
}

fn filled(blocks: &[Block], bids: &[Occupancy], homes: &[Option<usize>]) -> Vec<Occupancy> {
    let mut nodes = bids.to_vec();
    for (block, home) in blocks.iter().zip(homes) {
        home.iter().for_each(|home| nodes[*home] = nodes[*home].with(block));
    }
    nodes
}

#[test]
fn a_block_goes_to_the_node_that_is_rich_in_its_dominant_resource() {
    let nodes = [node(30.0, 10.0, 10.0), node(10.0, 30.0, 10.0), node(10.0, 10.0, 30.0)];
    for (rich, block) in [block(3.0, 1.0, 1.0), block(1.0, 3.0, 1.0), block(1.0, 1.0, 3.0)].into_iter().enumerate() {
        assert_eq!(award(&[block], &nodes, |_, _| true, Goal::Balance), [Some(rich)]);
    }
}

#[test]
fn a_node_refuses_what_does_not_fit_or_would_pass_its_load_limit() {
    let busy = node(10.0, 10.0, 10.0).with(&block(8.0, 8.0, 8.0));
    assert_eq!(refusal(&busy, &block(1.0, 1.0, 1.0)), None);
    assert_eq!(refusal(&busy, &block(0.0, 0.0, 3.0)), Some(Refusal::Short(Resource::Disk)));
    assert_eq!(refusal(&busy, &block(2.0, 2.0, 2.0)), Some(Refusal::Loaded(1.0)));
    assert_eq!(refusal(&Occupancy { refuse: 1.0, ..busy }, &block(2.0, 2.0, 2.0)), None);
}

#[test]
fn a_hot_node_offers_the_most_of_its_scarcest_resource_for_the_least_memory() {
    let blocks = [block(4.0, 4.0, 1.0), block(3.0, 1.0, 1.0), block(0.0, 1.0, 1.0), block(2.5, 2.0, 1.0)];
    let hot = node(10.0, 20.0, 20.0).with(&blocks.into_iter().sum());
    assert!(hot.is_hot());
    assert_eq!(relief(&hot, &blocks), [1, 3, 0]);
    assert!(is_worth_moving(&blocks[1], &hot, &node(10.0, 20.0, 20.0)));
    assert!(!is_worth_moving(&blocks[1], &hot, &node(10.0, 20.0, 20.0).with(&block(6.5, 1.0, 1.0))));
}

#[test]
fn the_search_packs_what_first_fit_decreasing_cannot() {
    let blocks = [5.0, 4.0, 3.0, 3.0, 3.0, 2.0].map(|memory| block(0.0, memory, 0.0));
    let nodes = [node(1.0, 10.0, 1.0); 4];
    let used = |homes: Vec<Option<usize>>| homes.into_iter().collect::<BTreeSet<_>>().len();
    assert_eq!(used(award_greedily(&blocks, &nodes, |_, _| true, Goal::Pack)), 3);
    assert_eq!(used(award(&blocks, &nodes, |_, _| true, Goal::Pack)), 2);
}

#[test]
fn packing_heats_a_node_only_when_no_other_has_room() {
    let (blocks, nodes) = ([block(4.3, 4.3, 4.3); 2], [node(10.0, 10.0, 10.0); 2]);
    assert_eq!(award(&blocks, &nodes, |_, _| true, Goal::Pack), [Some(0), Some(1)]);
    assert_eq!(award(&blocks, &nodes[..1], |_, _| true, Goal::Pack), [Some(0), Some(0)]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_award_keeps_every_limit_and_is_never_worse_than_the_greedy_one(
        blocks in prop::collection::vec((0.0..4.0, 0.1..4.0, 0.0..4.0).prop_map(|(a, b, c)| block(a, b, c)), 0..9),
        nodes in prop::collection::vec((2.0..12.0, 2.0..12.0, 2.0..12.0).prop_map(|(a, b, c)| node(a, b, c)), 0..5),
        goal in prop_oneof![Just(Goal::Balance), Just(Goal::Pack)],
    ) {
        let may_take = |block: usize, node: usize| !(block + node).is_multiple_of(5);
        let (homes, greedy) = (award(&blocks, &nodes, may_take, goal), award_greedily(&blocks, &nodes, may_take, goal));
        prop_assert!(homes.iter().enumerate().all(|(block, home)| home.is_none_or(|node| may_take(block, node))));
        let (ours, theirs) = (filled(&blocks, &nodes, &homes), filled(&blocks, &nodes, &greedy));
        prop_assert!(ours.iter().all(|node| refusal(node, &Block::default()).is_none()));
        let placed = |homes: &[Option<usize>]| homes.iter().flatten().count();
        prop_assert!(placed(&homes) >= placed(&greedy));
        if placed(&homes) == placed(&greedy) {
            let in_use = |nodes: &[Occupancy]| nodes.iter().map(|node| u8::from(node.used.memory > 0.0) + u8::from(node.is_hot())).sum::<u8>();
            match goal {
                Goal::Balance => prop_assert!(spread(&ours) <= spread(&theirs) + 1e-6),
                Goal::Pack => prop_assert!(in_use(&ours) <= in_use(&theirs)),
            }
        }
    }
}
