//! A group of lots on unequal nodes.

use std::ops::RangeInclusive;
use std::time::Instant;

use anyhow::Result;
use bourse_market::placement::{award, award_greedily, refusal, spread};
use bourse_protocol::{Amounts, Block, Goal, Occupancy, Resource};
use bourse_sim::Workload;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::mean;

const LOTS: usize = 200;
const NODES: usize = 50;
/// Each node has 1, 2 or 4 times this of each resource.
const SMALLEST: Amounts = Amounts { cpu: 8.0, memory: 32_768.0, disk: 0.0, disk_io: 250.0, network: 120.0 };
/// The part of each resource that the lots ask for, before any is cut to half of the smallest node.
const DEMAND: f64 = 0.5;
/// The most that a node is using already.
const BUSY: f64 = 0.2;

type Placer = fn(&[Block], &[Occupancy]) -> Vec<Option<usize>>;

pub fn run(workloads: &[Workload], seeds: RangeInclusive<u64>, scale: usize) -> Result<()> {
    let groups: Vec<_> = seeds.map(|seed| draw(workloads, seed, scale)).collect();
    let placers: [(&str, Placer); 4] = [
        ("Swarm's `spread`", swarm),
        ("Best bid, largest first", |blocks, nodes| award_greedily(blocks, nodes, |_, _| true, Goal::Balance)),
        ("Group search", |blocks, nodes| award(blocks, nodes, |_, _| true, Goal::Balance)),
        ("The same, told only CPU and memory", |blocks, nodes| {
            award(&unmeasured(blocks), nodes, |_, _| true, Goal::Balance)
        }),
    ];
    println!("| Placement | Weighted spread | Lots left out | Longest time |\n|---|---|---|---|");
    for (name, placer) in placers {
        let (mut left_out, mut longest) = (0, 0.0_f64);
        let spread = mean(groups.iter().map(|(blocks, nodes)| {
            let (began, mut filled) = (Instant::now(), nodes.clone());
            let homes = placer(blocks, nodes);
            longest = longest.max(began.elapsed().as_secs_f64());
            for (block, home) in blocks.iter().zip(homes) {
                match home {
                    Some(node) => filled[node] = filled[node].with(block),
                    None => left_out += 1,
                }
            }
            spread(&filled)
        }));
        println!("| {name} | {spread:.4} | {left_out} | {:.1} ms |", longest * 1000.0);
    }
    Ok(())
}

fn draw(workloads: &[Workload], seed: u64, scale: usize) -> (Vec<Block>, Vec<Occupancy>) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let block = |used: Amounts| Block { booked: Amounts { memory: used.memory, ..Amounts::default() }, used };
    let nodes: Vec<_> = (0..NODES * scale)
        .map(|_| {
            let capacity = Amounts::from_fn(|it| SMALLEST[it] * f64::from(1 << rng.random_range(0..3)));
            Occupancy::empty(capacity).with(&block(Amounts::from_fn(|it| capacity[it] * rng.random_range(0.0..BUSY))))
        })
        .collect();
    let uses: Vec<Amounts> =
        workloads.choose_iter(&mut rng).into_iter().flatten().take(LOTS * scale).map(Workload::mean).collect();
    let (capacity, total): (Amounts, Amounts) =
        (nodes.iter().map(|node| node.capacity).sum(), uses.iter().copied().sum());
    let sized = |part: Amounts, it: Resource| (part[it] * capacity[it] * DEMAND).min(SMALLEST[it] / 2.0);
    (uses.iter().map(|used| block(Amounts::from_fn(|it| sized(used.part_of(&total), it)))).collect(), nodes)
}

/// As lots are before they have ever run.
fn unmeasured(blocks: &[Block]) -> Vec<Block> {
    blocks.iter().map(|block| Block { used: Amounts { disk_io: 0.0, network: 0.0, ..block.used }, ..*block }).collect()
}

/// Each lot in turn goes where the least part of CPU and memory would be taken.
fn swarm(blocks: &[Block], nodes: &[Occupancy]) -> Vec<Option<usize>> {
    let mut nodes = nodes.to_vec();
    let place = |block: &Block| {
        let weight = |node: &Occupancy| node.with(block).utilisation().cpu + node.with(block).utilisation().memory;
        let fitting = nodes.iter_mut().enumerate().filter(|(_, node)| refusal(node, block).is_none());
        let (index, node) = fitting.min_by(|(_, a), (_, b)| weight(a).total_cmp(&weight(b)))?;
        *node = node.with(block);
        Some(index)
    };
    blocks.iter().map(place).collect()
}
