//! How long one crowded node takes to decide.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bourse_market::{Action, InstanceEvent, Trader, TraderConfig};
use bourse_protocol::{
    AppDemand, AuctionId, Backlog, Brief, Cores, Cost, Demand, Grant, InstanceId, Lot, Member, MemberId, Message, Mib,
    Moment, Notice, Offer, Priority, Quote, Resources, Role, Rps, RuntimeKind, RuntimeTerms, Sequence, Usage,
};
use bourse_sim::{AppModel, catalogue_of};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const HELD: usize = 100;
const ROUNDS: u64 = 500;
const COST: Cost = Cost(0.01);
const CPU: Cores = Cores(50.0);
const NODE: MemberId = MemberId(1);
const SELLER: MemberId = MemberId(2);
const DISPATCHER: MemberId = MemberId(3);

/// Times a node whose memory is full of 100 applications, each with its own priority. In each round all their demand
/// changes, and then an overloaded peer offers 100 others. Returns the rounds' times, in order, and how many ended in a bid.
pub fn time_decisions() -> Result<(Vec<Duration>, usize)> {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(1);
    let mut apps = Vec::new();
    for index in 0..2 * HELD {
        let app = AppModel::new(format!("app{index:03}").parse()?, 10.0, Mib(rng.random_range(100..4000)), 1.0);
        apps.push(AppModel { priority: rng.random_range(1.0..25.0), ..app });
    }
    let (held, offered) = apps.split_at(HELD);
    let mut trader = full_node(&apps, held);
    let mut served = vec![(0.0, Duration::ZERO); HELD];
    let (mut times, mut bids) = (Vec::new(), 0);
    for round in 1..=ROUNDS {
        let now = Moment(Duration::from_secs(round));
        let mut entries = Vec::new();
        for (index, (app, (completed, cpu_time))) in held.iter().zip(&mut served).enumerate() {
            let rate = rng.random_range(0.0..100.0);
            (*completed, *cpu_time) = (*completed + rate, *cpu_time + Duration::from_secs_f64(rate * COST.0));
            let usage = Usage {
                cpu_time: *cpu_time,
                working_set: app.memory_mib,
                memory_held: app.memory_mib,
                ..Usage::default()
            };
            trader.handle_instance(now, InstanceId(index as u64), InstanceEvent::Measured(usage));
            let (app, rate, spill) = (app.name.clone(), Rps(rate), Rps(0.0));
            let (completed, latency) = (*completed, *cpu_time);
            entries.push(AppDemand {
                app,
                rate,
                total_weight: 1.0,
                spill,
                completed,
                errors: 0.0,
                latency,
                workers: None,
                backlog: Backlog::None,
            });
        }
        let sequence = Sequence { boot: 1, count: round };
        let demand = Demand {
            sequence,
            heard: Sequence::default(),
            apps: entries,
            released: Vec::new(),
            conditions: Vec::new(),
        };
        let lots = offered.iter().map(|app| lot(app, Rps(rng.random_range(0.0..200.0)))).collect();
        let offer = Offer { auction: AuctionId(round), capacity: CPU, lots };

        let started = Instant::now();
        trader.handle_message(now, DISPATCHER, Message::Demand(demand));
        let now = now + Duration::from_millis(10);
        trader.handle_timeout(now);
        trader.handle_message(now, SELLER, Message::Offer(Arc::new(offer)));
        times.push(started.elapsed());
        while let Some(action) = trader.poll_action() {
            match action {
                Action::Send { message: Message::Bid(_), .. } => bids += 1,
                // Stewards say that no instance is a minimum, so the knapsack has them all to choose from.
                Action::Send { to, message: Message::Claim(claim) } => {
                    let notice = Notice { app: claim.app, heard: claim.sequence, brief: Brief::default() };
                    trader.handle_message(now, to, Message::Notice(Box::new(notice)));
                }
                _ => {}
            }
        }
    }
    ensure!(trader.report(Moment::default()).instances.len() == HELD, "the node did not stay full");
    times.sort();
    Ok((times, bids))
}

fn full_node(apps: &[AppModel], held: &[AppModel]) -> Trader {
    let (now, address) = (Moment::default(), ([127, 0, 0, 1], 0).into());
    let capacity = Resources { cpu: CPU, memory: held.iter().map(|app| app.memory_mib).sum() };
    let process = RuntimeTerms { kind: RuntimeKind::Process, overhead: Mib(0), unenforced: None, weak_isolation: None };
    let config = TraderConfig { id: NODE, boot: 1, capacity, labels: [].into(), runtimes: vec![process], seed: 1 };
    let mut trader = Trader::new(now, config);
    let catalogue = Arc::new(catalogue_of(apps));
    for (index, app) in held.iter().enumerate() {
        let (id, grant) = (InstanceId(index as u64), Grant { cpu: Cores(0.1), cpu_weight: 1, memory: app.memory_mib });
        trader.adopt(now, id, catalogue.apps[&app.name].clone(), grant);
        trader.handle_instance(now, id, InstanceEvent::Ready { address });
    }
    let members = [(NODE, Role::Node), (SELLER, Role::Node), (DISPATCHER, Role::Dispatcher)];
    let member = |(id, role)| Member { id, name: String::new(), role, address, boot: 1, up: true };
    trader.handle_roster(now, Arc::new(members.into_iter().map(member).collect()));
    trader.handle_catalogue(now, catalogue);
    trader
}

fn lot(app: &AppModel, demand: Rps) -> Lot {
    let priority = Priority(app.priority);
    let quote =
        Quote { priority, demand, total_weight: 1.0, cost: Some(COST), guaranteed: Cores(0.0), saturation: None };
    Lot { app: app.name.clone(), quote, weight: 1.0, for_sale: 1.0, ceiling: None, may_add: true }
}
