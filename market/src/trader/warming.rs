//! Starting spares in turn. Many that boot at once would take the CPU from the requests that they are kept for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bourse_protocol::{AppName, Backlog, Cores, Cover, Reason, Standing};

use super::instance::{Instance, Phase};
use super::position::Position;
use super::services::Services;
use crate::context::Context;

/// How many spares boot at once for each core.
const TURNS_PER_CORE: f64 = 0.5;
/// A boot is taken to use CPU until it has been measured for this long, and its first reading is awaited for this long.
const MEASURING: Duration = Duration::from_secs(1);
const FIRST_READING: Duration = Duration::from_secs(10);
/// A boot that then uses less than this part of a core, or of a smaller node, only waits and gives up its turn.
const WAITING: f64 = 0.1;

/// The spares that must not start yet. The busiest and most valuable go first.
pub fn postponed(
    positions: &BTreeMap<AppName, Position>,
    services: &Services,
    cpu: Cores,
    context: &mut Context,
) -> BTreeSet<AppName> {
    let is_queued =
        |position: &&Position| can_wait(position) && services.are_ready_for(&position.app, &context.catalogue);
    let mut queue: Vec<_> = positions.values().filter(is_queued).collect();
    if queue.is_empty() {
        return BTreeSet::new();
    }
    let worth = |position: &Position| position.quote.priority.0 * position.quote.demand.0;
    queue.sort_by(|a, b| worth(b).total_cmp(&worth(a)));

    let holds_turn = |instance: &&Instance| {
        let measured_from = instance.measured_from.unwrap_or(context.now.min(instance.since + FIRST_READING));
        (instance.phase == Phase::Starting && instance.reason == Reason::Spare)
            && (!context.reached(measured_from + MEASURING) || instance.cpu_lately > WAITING * cpu.0.min(1.0))
    };
    let booting = positions.values().flat_map(|position| &position.instances).filter(holds_turn).count();
    let turns = ((cpu.0 * TURNS_PER_CORE).ceil() as usize).saturating_sub(booting);
    queue.into_iter().skip(turns).map(|position| position.app.name.clone()).collect()
}

/// Whether the steward counts on a holder, as it does on a spare once another holder has failed or must leave.
pub fn is_relied_on(standing: Standing) -> bool {
    matches!(standing, Standing::Minimum | Standing::Cover(Cover { rank: 1, .. }))
}

fn can_wait(position: &Position) -> bool {
    let is_needed =
        position.booked() > 0.0 || position.backlog == Backlog::Some || is_relied_on(position.brief.standing);
    position.reason == Reason::Spare && position.instances.is_empty() && !position.is_leaving() && !is_needed
}
