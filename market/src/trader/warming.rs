//! Starting spares in turn. Many that boot at once would take the CPU from the requests that they are kept for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bourse_protocol::{AppName, Backlog, Cores, Reason};

use super::instance::{Instance, Phase};
use super::position::Position;
use crate::context::Context;

/// How many spares boot at once for each core.
const TURNS_PER_CORE: f64 = 0.5;
/// A boot is taken to use CPU for this long, by when it has been measured.
const UNMEASURED: Duration = Duration::from_secs(1);
/// A boot that then uses less than this part of a core, or of a smaller node, only waits and gives up its turn.
const WAITING: f64 = 0.1;

/// The spares that must not start yet. The busiest and most valuable go first.
pub fn postponed(positions: &BTreeMap<AppName, Position>, cpu: Cores, context: &mut Context) -> BTreeSet<AppName> {
    let mut queue: Vec<_> = positions.values().filter(|position| can_wait(position)).collect();
    if queue.is_empty() {
        return BTreeSet::new();
    }
    let worth = |position: &Position| position.quote.priority.0 * position.quote.demand.0;
    queue.sort_by(|a, b| worth(b).total_cmp(&worth(a)));

    let holds_turn = |instance: &&Instance| {
        (instance.phase == Phase::Starting && instance.reason == Reason::Spare)
            && (!context.reached(instance.since + UNMEASURED) || instance.cpu_lately > WAITING * cpu.0.min(1.0))
    };
    let booting = positions.values().flat_map(|position| &position.instances).filter(holds_turn).count();
    let turns = ((cpu.0 * TURNS_PER_CORE).ceil() as usize).saturating_sub(booting);
    queue.into_iter().skip(turns).map(|position| position.app.name.clone()).collect()
}

fn can_wait(position: &Position) -> bool {
    let is_needed = position.booked() > 0.0 || position.backlog == Backlog::Some;
    position.reason == Reason::Spare && position.instances.is_empty() && !position.is_leaving() && !is_needed
}
