//! Failure detection and healing, in virtual time.

mod network;

use std::net::SocketAddr;
use std::time::Duration;

use bourse_market::membership::{Card, Gossip, Health, News, Standing};
use bourse_protocol::{Role, Signed, cbor};

use crate::network::Network;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn a_silent_member_is_down_for_all_of_a_hundred_within_three_and_a_quarter_seconds() {
    let mut network = Network::of(100, 1);
    for dead in 1..=5 {
        network.members.pop_first();
        network.until(Duration::from_millis(3_250), |network| network.all_count(100 - dead));
    }
}

#[test]
fn a_killed_member_is_down_for_all_within_two_seconds() {
    let mut network = Network::of(100, 2);
    let (killed, _) = network.members.pop_first().unwrap();
    network.members.values_mut().for_each(|member| member.handle_unreachable(killed));
    network.until(seconds(2), |network| network.all_count(99));
}

#[test]
fn an_idle_members_neighbours_and_traffic_do_not_grow_with_the_cluster() {
    for size in [10, 200] {
        let mut network = Network::of(size, 3);
        network.sent = 0;
        network.run(seconds(10));
        assert!(network.members.values().all(|member| member.neighbours().count() <= 6));
        assert!(network.sent <= size * 12 * 10, "{size} members sent {}", network.sent);
    }
}

#[test]
fn losing_a_tenth_of_all_gossip_kills_nobody() {
    let mut network = Network::of(30, 4);
    network.loss = 0.1;
    network.throughout(seconds(120), |network| network.all_count(30));
}

#[test]
fn a_paused_member_blames_nobody_and_is_taken_back() {
    let mut network = Network::of(20, 5);
    network.paused = network.some(1);
    network.run(seconds(30));
    assert!(network.all_count(19));
    network.paused.clear();
    network.throughout(seconds(2), |network| network.running().all(|(_, it)| it.roster().nodes().len() >= 19));
    assert!(network.all_count(20));
}

#[test]
fn a_member_that_stalls_again_and_again_stops_being_taken_for_dead() {
    let mut network = Network::of(10, 6);
    let mut deaths = 0;
    for _ in 0..20 {
        network.paused = network.some(1);
        network.run(seconds(4));
        deaths += usize::from(!network.all_count(10));
        network.paused.clear();
        network.run(seconds(3));
    }
    assert!((1..=3).contains(&deaths), "it died {deaths} times");
}

#[test]
fn members_that_are_slowed_tenfold_make_no_more_work_for_each_other_and_recover() {
    const MEMBERS: usize = 30;
    // An idle member's beats take a fifth of this.
    const BUDGET: usize = MEMBERS * 3;
    for stall in [0, 4] {
        let mut network = Network::of(MEMBERS, 16);
        network.budget = Some(0);
        network.run(seconds(stall));
        network.budget = Some(BUDGET / 10);
        network.run(seconds(4));
        network.sent = 0;
        network.throughout(seconds(16), |network| stall > 0 || network.all_count(MEMBERS));
        assert!(network.sent <= MEMBERS * 15 * 16, "they sent {}", network.sent);

        network.budget = Some(BUDGET);
        network.until(seconds(60), |network| network.backlog() == 0 && network.all_count(MEMBERS));
        network.throughout(seconds(10), |network| network.all_count(MEMBERS));
    }
}

#[test]
fn each_side_of_a_partition_finds_its_extent_and_loses_nobody_in_healing() {
    for (seed, side, deadline) in [(7, 50, 5), (8, 10, 15), (9, 1, 15)] {
        let mut network = Network::of(100, seed);
        let minority = network.some(side);
        let sees_own_side = |network: &Network| {
            network.running().all(|(id, member)| {
                let mut own_side = network.members.keys().filter(|it| minority.contains(it) == minority.contains(id));
                own_side.all(|&other| member.roster().is_up(other))
            })
        };
        network.split_off(minority.clone());
        network.until(seconds(deadline), |network| {
            let expected = |id| if minority.contains(id) { side } else { 100 - side };
            network.running().all(|(id, member)| member.roster().nodes().len() == expected(id))
        });
        network.heal();
        network.throughout(seconds(4), sees_own_side);
        network.throughout(seconds(8), |network| network.all_count(100));
    }
}

#[test]
fn halves_find_each_other_after_an_hour_with_the_seed_dead() {
    let mut network = Network::of(7, 10);
    network.members.pop_first();
    network.split_off(network.some(3));
    network.run(seconds(3_600));
    assert!(network.all_count(3));
    network.heal();
    network.until(seconds(5), |network| network.all_count(6));
}

#[test]
fn a_member_that_cannot_hear_takes_no_other_down_with_it() {
    let mut network = Network::of(20, 11);
    network.deaf = network.some(1);
    network.throughout(seconds(60), |network| {
        let hearing = || network.running().filter(|(id, _)| !network.deaf.contains(id));
        hearing().all(|(_, member)| hearing().all(|(&other, _)| member.roster().is_up(other)))
    });
    network.heal();
    network.until(seconds(5), |network| network.all_count(20));
}

#[test]
fn two_hundred_restarts_leave_no_ghost_with_or_without_the_disk() {
    let mut network = Network::of(4, 12);
    let mut key = network.new_key();
    for boot in 1..=200 {
        if boot % 2 == 0 {
            network.members.remove(&key.public().member_id());
            key = network.new_key();
        }
        network.start(&key, 99, boot);
        network.run(seconds(1));
    }
    network.until(seconds(10), |network| network.running().all(|(_, it)| it.roster().members().count() == 5));
    assert!(network.all_count(5));
}

#[test]
fn a_member_restored_from_an_old_disk_is_accepted() {
    let mut network = Network::of(4, 13);
    let key = network.new_key();
    network.start(&key, 50, 9);
    network.run(seconds(2));
    let id = network.start(&key, 51, 2);
    network.until(seconds(2), |network| {
        network
            .running()
            .all(|(_, member)| member.roster().get(id).is_some_and(|it| it.up && it.name == "n51" && it.boot > 9))
    });
}

#[test]
fn the_long_dead_are_forgotten() {
    let mut network = Network::of(2, 14);
    let (dead, _) = network.members.pop_first().unwrap();
    let remembers = |network: &Network| network.running().any(|(_, member)| member.address(dead).is_some());
    network.run(seconds(2 * 86_400));
    let key = network.new_key();
    network.start(&key, 9, 1);
    network.run(seconds(5));
    assert!(network.running().all(|(_, member)| member.roster().get(dead).is_some_and(|it| !it.up)));
    network.until(seconds(86_400 + 10), |network| !remembers(network));
}

#[test]
fn no_member_can_move_another_or_have_it_taken_for_dead() {
    let mut network = Network::of(5, 15);
    let (victim, liar) = (network.new_key(), network.new_key());
    let (victim_id, liar_id) = (network.start(&victim, 50, 1), network.start(&liar, 51, 1));
    network.run(seconds(2));
    let member = network.members[&victim_id].roster().get(victim_id).unwrap().clone();

    let address = SocketAddr::from(([10, 6, 6, 6], 1));
    let card = Card { name: member.name.clone(), role: Role::Node, address, boot: 1, incarnation: 1 << 40, left: true };
    let mut bytes = cbor::encode(&liar.sign(&card));
    let signer = bytes.windows(32).position(|window| window == liar.public().0).unwrap();
    bytes[signer..signer + 32].copy_from_slice(&victim.public().0);
    let forged: Signed<Card> = cbor::decode(&bytes).unwrap();
    let lies = [(1 << 40, Health::Alive), ((1 << 32) + 1, Health::Down), (u64::MAX, Health::Down)].map(
        |(incarnation, health)| News { card: forged.clone(), standing: Standing { incarnation, health }, down_for: 0 },
    );
    network.members.values_mut().for_each(|it| it.handle_gossip(liar_id, Gossip::News { news: lies.to_vec() }));
    network.throughout(seconds(10), |network| {
        network.running().all(|(_, it)| it.roster().get(victim_id) == Some(&member))
    });
}
