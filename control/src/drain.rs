//! Emptying a node.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use bourse_market::Minimum;
use bourse_protocol::{Change, Cores, Drain, InstanceState, MemberId};

use crate::preview::Pool;
use crate::{AppStatus, Error, Finding, InstanceStatus, MemberState, NodeStatus, Result, View, words};

const MAX_MISFITS: usize = 8;

/// What would be lost if `node` were emptied now. If nothing, all that it serves fits elsewhere.
pub fn drain_misfits(view: &View, node: &NodeStatus) -> Vec<String> {
    let apps = view.survey.catalogue.apps.values().zip(&view.status.apps);
    let mut held: Vec<_> = apps.filter(|(_, status)| status.instances.iter().any(|it| it.node_id == node.id)).collect();
    held.sort_by_key(|(app, _)| Reverse(app.spec.memory));

    // Seating the whole cluster is slow, and most applications have enough other nodes already.
    let (mut seating, mut misfits) = (None, Vec::new());
    for (machine, home) in view.evacuation(node.id).into_iter().filter(|(app, _)| app.spec.machine.is_some()) {
        misfits.extend(home.err().map(|why| format!("the machine {} cannot move: {why}", machine.name)));
    }
    for (app, status) in held.into_iter().filter(|(app, _)| app.spec.machine.is_none()) {
        let wanted = Minimum::of(app, view.status.at).instances.max(u32::from(status.demand_rps.0 > 0.0));
        let stays =
            |it: &&InstanceStatus| it.node_id != node.id && !view.survey.catalogue.drains.contains_key(&it.node_id);
        let elsewhere: BTreeSet<_> = status.healthy_instances().filter(stays).map(|it| it.node_id).collect();
        if elsewhere.len() < wanted as usize {
            misfits.extend(view.seat(seating.get_or_insert_with(|| view.seating(Some(node.id))), app, wanted));
        }
    }
    let mut pool = Pool::of(view);
    pool.limit(Cores(view.open_cores(Some(node.id))));
    misfits.extend(pool.shifts(view).iter().filter(|_| node.cpu.0 > 0.0).map(ToString::to_string));
    misfits.truncate(MAX_MISFITS);
    misfits
}

/// Unless it is forced, it is refused if anything would be lost.
pub fn drain(view: &View, node: &NodeStatus, force: bool) -> Result<Vec<Change>> {
    let misfits = if force || node.drain.is_some() { Vec::new() } else { drain_misfits(view, node) };
    if !misfits.is_empty() {
        return Err(Error::WouldNotFit { node: node.name.clone(), misfits });
    }
    let order = Change::SetDrain { node: node.id, name: node.name.clone(), drain: Some(Drain { force }) };
    Ok([order].into_iter().chain(view.rehome(node.id)).collect())
}

pub fn undrain(node: &NodeStatus) -> Change {
    Change::SetDrain { node: node.id, name: node.name.clone(), drain: None }
}

/// What is still awaited before a drained node is empty. One that is down is not waited for.
pub fn drain_pending(view: &View, node: MemberId) -> Result<Option<String>> {
    let node = view.node(&node.to_string())?;
    if node.drain.is_none() {
        return Err(Error::Undrained(node.name.clone()));
    }
    if node.state == MemberState::Silent {
        return Ok(Some(format!("{} to answer", node.name)));
    }
    let all = view.status.web_apps().flat_map(|app| app.instances.iter().map(move |instance| (app, instance)));
    let mut awaited: Vec<_> =
        all.filter(|(_, it)| it.node_id == node.id).map(|(app, it)| delay(view, app, it)).collect();
    awaited.dedup();
    awaited.extend(view.departures_pending(node.id));
    Ok(match awaited.as_slice() {
        [] => (node.instances > 0)
            .then(|| "its last instances to stop".to_owned())
            .or_else(|| view.jobs_pending(node.id))
            .or_else(|| view.handover_pending(node.id)),
        _ => Some(words::list(&awaited)),
    })
}

fn delay(view: &View, app: &AppStatus, instance: &InstanceStatus) -> String {
    let name = &app.name;
    let elsewhere = || app.instances.iter().filter(|other| other.node_id != instance.node_id);
    let starting = elsewhere().find(|other| other.state == InstanceState::Starting);
    let sticky = view.survey.catalogue.apps[name].spec.sticky;
    match (instance.state, starting) {
        (InstanceState::Draining, _) if sticky => format!("the sessions of {name} to end"),
        (InstanceState::Draining, _) => format!("{name} to finish its requests"),
        (InstanceState::Stopping, _) => format!("{name} to stop"),
        (_, Some(other)) => format!("{name} to start on {}", other.node),
        _ if app.home.as_ref() == Some(&instance.node) => {
            format!("a new home for {name}; drain again once there is one")
        }
        _ if !app.obstacles.is_empty() => format!("a node to take {name} on ({})", Finding::join(&app.obstacles)),
        _ if elsewhere().count() < app.min_instances.max(1) as usize => format!("a node with room for {name}"),
        _ => format!("other nodes to buy {} of {name}", words::percent(instance.share)),
    }
}
