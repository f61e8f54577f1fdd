//! Whether an application could run on a node, and whether its guarantees fit in the cluster beside the others'.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use bourse_protocol::{
    App, AppName, AppSpec, Catalogue, Cores, Labels, Mib, NodeReport, Profile, Resources, RuntimeTerms,
};
use jiff::Timestamp;

use crate::Minimum;
use crate::tuning::RESERVATION_LEAD;

/// Less CPU than this is rounding.
const CRUMB: f64 = 1e-9;

/// What rules a node out for an application, however idle the node is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusion<'a> {
    Runtime,
    Label(&'a str, &'a str),
    Memory,
    /// For a job.
    Cpu,
    /// For a job, which could have the memory but for the minimums that are there.
    Minimums,
    /// It could run an instance, but not this service beside it.
    Service(&'a AppName),
}

/// The memory that a new instance of `spec` takes on a node.
pub fn footprint<'a>(
    spec: &'a AppSpec,
    runtimes: &[RuntimeTerms],
    labels: &Labels,
    memory: Mib,
) -> Result<Mib, Exclusion<'a>> {
    let runtime = runtimes.iter().find(|terms| terms.kind == spec.program.runtime()).ok_or(Exclusion::Runtime)?;
    if let Some((key, value)) = spec.requires.iter().find(|(key, value)| labels.get(*key) != Some(value)) {
        return Err(Exclusion::Label(key, value));
    }
    Some(spec.memory + runtime.overhead).filter(|footprint| *footprint <= memory).ok_or(Exclusion::Memory)
}

/// The same, with every service that it needs and that `catalogue` has.
pub fn whole_footprint<'a>(
    spec: &'a AppSpec,
    catalogue: &'a Catalogue,
    runtimes: &[RuntimeTerms],
    labels: &Labels,
    memory: Mib,
) -> Result<Mib, Exclusion<'a>> {
    let own = footprint(spec, runtimes, labels, memory)?;
    catalogue.services_for(spec).into_iter().try_fold(own, |total, (name, service)| {
        let added = footprint(&service.spec, runtimes, labels, memory.saturating_sub(total));
        Ok(total + added.map_err(|_| Exclusion::Service(name))?)
    })
}

/// The same for a node of `profile`, unless that rules it out.
pub fn footprint_on(profile: &Profile, spec: &AppSpec, catalogue: &Catalogue) -> Option<Mib> {
    whole_footprint(spec, catalogue, &profile.runtimes, &profile.labels, profile.capacity.memory).ok()
}

/// A guarantee that could not be kept.
#[derive(Clone, Debug, PartialEq)]
pub struct Misfit {
    pub at: Timestamp,
    pub app: AppName,
    pub wanted: Minimum,
    pub room: Minimum,
}

/// Checks that, throughout `period`, `changed` gets its guarantees and costs no other application any of its own.
///
/// It packs greedily, so a cluster that is very nearly full may be refused what a perfect packing would fit.
pub fn check_fit(
    nodes: &[&NodeReport],
    catalogue: &Catalogue,
    changed: &App,
    period: Range<Timestamp>,
) -> Result<(), Misfit> {
    let before: Vec<&App> = catalogue.apps.values().map(|app| &**app).collect();
    let after: Vec<&App> = before.iter().copied().filter(|app| app.name != changed.name).chain([changed]).collect();

    // Guarantees rise only where a reservation begins to warm up.
    let warming = |from: Timestamp| from.checked_sub(RESERVATION_LEAD).unwrap_or(from);
    let period = warming(period.start)..period.end;
    let rises = after.iter().flat_map(|app| &app.reservations).map(|booked| warming(booked.from));
    for at in rises.filter(|at| period.contains(at)).chain([period.start]).collect::<BTreeSet<_>>() {
        let mut misfits = pack(nodes, catalogue, &after, at);
        if misfits.is_empty() {
            continue;
        }
        let already = pack(nodes, catalogue, &before, at);
        misfits.retain(|misfit| misfit.app == changed.name || !already.contains(misfit));
        if let Some(misfit) = misfits.into_iter().max_by_key(|misfit| misfit.app == changed.name) {
            return Err(misfit);
        }
    }
    Ok(())
}

/// Places every guarantee, the hardest first, and returns those that fell short.
fn pack(nodes: &[&NodeReport], catalogue: &Catalogue, apps: &[&App], at: Timestamp) -> Vec<Misfit> {
    let mut free: Vec<_> = nodes.iter().map(|node| node.capacity).collect();
    let mut apps = apps.to_vec();
    apps.sort_by_key(|app| (app.spec.requires.is_empty(), Reverse(app.spec.memory), &app.name));
    let (with_cpu, without): (Vec<_>, Vec<_>) =
        apps.into_iter().map(|app| (app, Minimum::of(app, at))).partition(|(_, wanted)| wanted.cpu.0 > 0.0);
    let misfit = |(app, wanted): (&App, Minimum)| {
        let room = place(nodes, catalogue, &mut free, &app.spec, wanted);
        let fits = room.instances >= wanted.instances && room.cpu.0 + CRUMB >= wanted.cpu.0;
        (!fits).then(|| Misfit { at, app: app.name.clone(), wanted, room })
    };
    with_cpu.into_iter().chain(without).filter_map(misfit).collect()
}

/// An instance on each of the nodes with the most free CPU or, if it needs none, with the least free memory.
fn place(
    nodes: &[&NodeReport],
    catalogue: &Catalogue,
    free: &mut [Resources],
    spec: &AppSpec,
    wanted: Minimum,
) -> Minimum {
    let has_room = |(node, free): (&&NodeReport, _)| {
        let free: &mut Resources = free;
        Some((whole_footprint(spec, catalogue, &node.runtimes, &node.labels, free.memory).ok()?, free))
    };
    let mut candidates: Vec<_> = nodes.iter().zip(free).filter_map(has_room).collect();
    let mut placed = Minimum { instances: 0, cpu: Cores(0.0) };
    while placed.instances < spec.max_instances.unwrap_or(u32::MAX) {
        let lacking = (wanted.cpu - placed.cpu).0;
        let best = if lacking > CRUMB {
            let roomiest =
                (0..candidates.len()).max_by(|&a, &b| candidates[a].1.cpu.0.total_cmp(&candidates[b].1.cpu.0));
            roomiest.filter(|&at| candidates[at].1.cpu.0 > CRUMB || placed.instances < wanted.instances)
        } else {
            (0..candidates.len())
                .min_by_key(|&at| candidates[at].1.memory)
                .filter(|_| placed.instances < wanted.instances)
        };
        let Some((memory, free)) = best.map(|at| candidates.swap_remove(at)) else { break };
        let cpu = Cores(lacking.min(free.cpu.0).min(spec.max_cpu.map_or(f64::INFINITY, |cap| cap.0)));
        *free = Resources { cpu: free.cpu - cpu, memory: free.memory.saturating_sub(memory) };
        placed = Minimum { instances: placed.instances + 1, cpu: placed.cpu + cpu };
    }
    placed
}
