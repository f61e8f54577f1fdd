//! Three-dimensional bin packing, as blocks of CPU, memory and disk space on equal nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::{Result, ensure};
use bourse_market::placement::{award, award_greedily, refusal};
use bourse_protocol::{Amounts, Block, Goal, Occupancy};
use serde::Deserialize;

use crate::mean;

#[derive(Deserialize)]
struct Instance {
    instance: u32,
    capacity: f64,
    optimum: Option<f64>,
    best_heuristic: f64,
}

pub fn run(items: &str, optima: &str) -> Result<()> {
    let mut blocks = BTreeMap::<u32, Vec<Block>>::new();
    for row in csv::Reader::from_reader(items.as_bytes()).deserialize() {
        let (instance, cpu, memory, disk) = row?;
        let size = Amounts { cpu, memory, disk, ..Amounts::default() };
        blocks.entry(instance).or_default().push(Block { booked: size, used: size });
    }
    let (mut excesses, mut longest) = (Vec::new(), 0.0_f64);
    for row in csv::Reader::from_reader(optima.as_bytes()).deserialize() {
        let Instance { instance, capacity, optimum: Some(optimum), best_heuristic } = row? else { continue };
        let blocks = &blocks[&instance];
        // A bin may be filled to the brim.
        let node = Occupancy { warn: 1.0, refuse: 1.0, ..Occupancy::empty(Amounts::from_fn(|_| capacity)) };
        let nodes = vec![node; blocks.len()];
        let first_fit = bins(blocks, &node, &award_greedily(blocks, &nodes, |_, _| true, Goal::Pack))?;
        let began = Instant::now();
        let searched = bins(blocks, &node, &award(blocks, &nodes, |_, _| true, Goal::Pack))?;
        longest = longest.max(began.elapsed().as_secs_f64());
        excesses.push([first_fit, best_heuristic, searched].map(|bins| bins / optimum - 1.0));
    }
    println!("| Packing | Nodes over the optimum | Optimal, of {} |\n|---|---|---|", excesses.len());
    for (column, name) in ["First fit, largest first", "Best published heuristic", "Group search"].iter().enumerate() {
        let excesses = || excesses.iter().map(|row| row[column]);
        println!("| {name} | {:.2}% | {} |", mean(excesses()) * 100.0, excesses().filter(|it| *it <= 0.0).count());
    }
    println!("\nThe longest search took {longest:.2} s.");
    Ok(())
}

/// Counts the nodes in use, having checked the packing.
fn bins(blocks: &[Block], node: &Occupancy, homes: &[Option<usize>]) -> Result<f64> {
    let in_use: BTreeSet<_> = homes.iter().collect();
    for bin in &in_use {
        let contents = blocks.iter().zip(homes).filter(|(_, home)| home == bin).map(|(block, _)| *block).sum();
        ensure!(bin.is_some() && refusal(node, &contents).is_none(), "an item is left out, or a bin overflows");
    }
    Ok(in_use.len() as f64)
}
