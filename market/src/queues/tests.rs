use bourse_protocol::Occupancy;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn size(cpu: f64, memory: f64) -> Amounts {
    Amounts { cpu, memory, ..Amounts::default() }
}

fn room(cpu: f64, memory: f64) -> Room {
    let node = Occupancy::empty(Amounts { disk_io: 100.0, ..size(cpu, memory) });
    Room { whole: size(cpu, memory), reserve: 0.0, sla: sla(&node) }
}

fn queues(jobs: &[(f64, f64)]) -> Queues<usize> {
    let mut queues = Queues::default();
    jobs.iter().enumerate().for_each(|(key, &(cpu, memory))| queues.push(key, size(cpu, memory), 1.0));
    queues
}

#[test]
fn the_heaviest_mix_starts_and_not_the_first_or_the_most_numerous() {
    // Three of the middle class weigh 3 × 4, and two of each of the small and the middle 2 × 2 + 2 × 4, but for memory.
    let mut queues = queues(&[(6.0, 8.0), (1.0, 64.0), (1.0, 64.0), (2.0, 8.0), (2.0, 8.0), (2.0, 8.0), (2.0, 8.0)]);
    assert_eq!(queues.start(&room(6.0, 100.0)), [3, 4, 5]);
}

#[test]
fn a_higher_priority_goes_first_within_a_class_and_across_them() {
    let mut queues = queues(&[(1.0, 8.0), (2.0, 8.0)]);
    queues.push(9, size(2.0, 8.0), 10.0);
    assert_eq!(queues.start(&room(2.0, 100.0)), [9]);
}

#[test]
fn a_large_job_is_not_starved_by_an_endless_stream_of_small_ones() {
    let (mut queues, room) = (queues(&[(1.0, 8.0); 8]), room(4.0, 100.0));
    let mut running = VecDeque::from(queues.start(&room));
    queues.push(8, size(4.0, 8.0), 0.001);
    let turn = (9..200).position(|key| {
        queues.remove(running.pop_front().unwrap());
        queues.push(key, size(1.0, 8.0), 1.0);
        running.extend(queues.start(&room));
        running.contains(&8)
    });
    assert!(turn.is_some_and(|turn| turn <= OVERTAKINGS as usize + 8), "{turn:?}");
}

#[test]
fn the_reserve_goes_only_to_a_job_that_needs_it_and_runs_alone() {
    let room = Room { reserve: 30.0, ..room(4.0, 100.0) };
    assert_eq!(queues(&[(1.0, 60.0); 2]).start(&room), [0]);
    assert_eq!(queues(&[(1.0, 120.0), (1.0, 120.0), (1.0, 140.0)]).start(&room), [0]);
}

#[test]
fn a_job_that_needs_the_reserve_joins_a_node_that_has_one() {
    let bids = [room(4.0, 100.0), Room { reserve: 30.0, ..room(4.0, 100.0) }].map(|room| queues(&[]).bid(&room));
    let (job, [never, mut empty]) = (size(1.0, 120.0), bids);
    assert!(starts_at_once(&job, &empty) && !starts_at_once(&job, &never));
    for _ in 0..3 {
        assert_eq!(shortest_queue([("never", job, &never), ("empty", job, &empty)]), Some("empty"));
        join(&mut empty, &job);
    }
}

#[test]
fn a_job_that_waits_for_memory_which_no_job_holds_blocks_nobody() {
    let (mut queues, room) = (queues(&[(1.0, 200.0)]), room(4.0, 100.0));
    for key in 1..200 {
        queues.push(key, size(1.0, 8.0), 1.0);
        assert_eq!(queues.start(&room), [key]);
        queues.remove(key);
    }
}

#[test]
fn while_an_sla_is_broken_those_that_need_the_resource_wait_and_then_go_first() {
    let (mut queues, room) = (queues(&[(2.0, 8.0)]), room(4.0, 100.0));
    let thrash = |queues: &mut Queues<usize>| {
        let node = Amounts { disk_io: 95.0, ..Amounts::default() };
        queues.measure(Duration::from_secs(600), &node, |_| Some(size(1.0, 1.0)));
    };
    queues.start(&room);
    thrash(&mut queues);
    queues.remove(0);
    queues.push(1, size(2.0, 8.0), 1.0);
    queues.start(&room);
    thrash(&mut queues);

    queues.push(2, size(2.0, 8.0), 1.0);
    assert!(queues.start(&room).is_empty(), "there is CPU and memory for it, but no disk I/O");
    (3..9).for_each(|key| queues.push(key, size(1.0, 8.0), 1.0));
    assert_eq!(queues.start(&room), [3, 4], "these need none");
    queues.remove(1);
    assert_eq!(queues.start(&room), [2], "though the other queue is heavier");
}

#[test]
fn a_job_joins_the_shortest_queue_of_its_own_class() {
    let full = |waiting: &[(f64, f64)]| {
        let mut queues = queues(waiting);
        queues.adopt(99, size(4.0, 8.0));
        queues.bid(&room(4.0, 100.0))
    };
    let mut bids = [full(&[(1.0, 8.0)]), full(&[(2.0, 8.0); 2])];
    let choice = |size, bids: &[QueueBid]| shortest_queue(bids.iter().enumerate().map(|(at, bid)| (at, size, bid)));
    assert_eq!([choice(size(1.0, 8.0), &bids), choice(size(2.0, 8.0), &bids)], [Some(1), Some(0)]);
    (0..2).for_each(|_| join(&mut bids[1], &size(1.0, 8.0)));
    assert_eq!(choice(size(1.0, 8.0), &bids), Some(0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn every_job_starts_once_and_the_node_is_never_overbooked(
        jobs in prop::collection::vec((0.1..8.0, 1.0..100.0), 1..80),
    ) {
        let (mut queues, room) = (queues(&jobs), room(8.0, 100.0));
        let mut started = Vec::new();
        for ended in 0..jobs.len() {
            started.extend(queues.start(&room));
            prop_assert!(queues.booked().excess_over(&room.whole).is_none());
            queues.remove(started[ended]);
        }
        started.sort();
        prop_assert_eq!(started, Vec::from_iter(0..jobs.len()));
    }
}
