//! Nodes, dispatchers and the trades between nodes.

use std::cmp::Reverse;

use bourse_mesh::Survey;
use bourse_protocol::{Cores, DispatcherReport, Member, Mib, NodeReport, Occupancy, Offering, Report, Role, Rps};

use super::{
    DispatcherStatus, DrainState, MemberState, MemoryKillStatus, NodeStatus, OfferStatus, TradeStatus, View, total,
};
use crate::power::{is_asleep, power_state};
use crate::words;

const MAX_TRADES: usize = 1000;
const MAX_OFFERS: usize = 200;

fn members(survey: &Survey, role: Role) -> Vec<(&Member, MemberState, Option<&Report>)> {
    let with_report = |member| {
        let member: &Member = member;
        match survey.reports.get(&member.id) {
            Some(report) => (member, MemberState::Up, Some(report)),
            None if is_asleep(survey, member.id) => (member, MemberState::Asleep, None),
            None if member.up => (member, MemberState::Silent, None),
            None => (member, MemberState::Down, None),
        }
    };
    let mut members: Vec<_> = survey.roster.members().filter(|member| member.role == role).map(with_report).collect();
    members.sort_by(|(a, ..), (b, ..)| a.name.cmp(&b.name));
    members
}

pub(super) fn nodes(survey: &Survey) -> Vec<NodeStatus> {
    let status = |(member, state, report): (_, _, Option<&Report>)| match report {
        Some(Report::Node(report)) => node(survey, member, state, report),
        _ => node(survey, member, state, &NodeReport::default()),
    };
    members(survey, Role::Node).into_iter().map(status).collect()
}

fn node(survey: &Survey, member: &Member, state: MemberState, report: &NodeReport) -> NodeStatus {
    let instances = || report.instances.iter();
    let services = || report.services.iter();
    NodeStatus {
        name: member.name.clone(),
        id: member.id,
        state,
        drain: (survey.catalogue.drains.get(&member.id)).map(|_| {
            if report.instances.is_empty() && report.jobs.is_empty() && state != MemberState::Silent {
                DrainState::Drained
            } else {
                DrainState::Draining
            }
        }),
        power: power_state(survey, member.id, report),
        stays_on: report.power.stays.as_ref().map(ToString::to_string),
        address: member.address,
        cpu: report.capacity.cpu,
        cpu_granted: Cores(total(instances().map(|instance| instance.grant.cpu.0))) + report.jobs.granted.cpu,
        cpu_used: Cores(total(instances().map(|instance| instance.cpu_used.0))) + report.jobs.used.cpu,
        memory_mib: report.capacity.memory,
        memory_granted_mib: instances()
            .map(|instance| instance.grant.memory)
            .chain(services().map(|it| it.memory))
            .chain([report.jobs.granted.memory])
            .sum::<Mib>(),
        memory_used_mib: instances()
            .map(|instance| instance.working_set)
            .chain(services().map(|it| it.working_set))
            .chain([report.jobs.used.memory])
            .sum::<Mib>(),
        disk_full: is_disk_full(&report.occupancy),
        instances: report.instances.len(),
        jobs_running: report.jobs.running,
        jobs_queued: report.jobs.queued,
        labels: report.labels.clone(),
        runtimes: report.runtimes.iter().map(|runtime| runtime.kind).collect(),
        unenforced: report.runtimes.iter().find_map(|runtime| runtime.unenforced.clone()),
        weak_isolation: report.runtimes.iter().find_map(|runtime| runtime.weak_isolation.clone()),
        core_price: report.prices.core,
        gib_price: report.prices.gib,
    }
}

/// A node's disk capacity is what its machines have written and what it can still sell.
fn is_disk_full(node: &Occupancy) -> bool {
    let is_reported = node.capacity.memory > 0.0;
    is_reported && node.capacity.disk - node.used.disk < 1.0
}

pub(super) fn dispatchers(survey: &Survey) -> Vec<DispatcherStatus> {
    let status = |(member, state, report): (&Member, _, Option<&Report>)| {
        let report = match report {
            Some(Report::Dispatcher(report)) => report,
            _ => &DispatcherReport::default(),
        };
        // A node that does not answer the survey either has a problem of its own.
        let unreachable = report.unreachable.iter().filter(|node| survey.reports.contains_key(node));
        DispatcherStatus {
            name: member.name.clone(),
            id: member.id,
            state,
            http: report.http,
            demand_rps: Rps(total(report.apps.iter().map(|app| app.demand.0))),
            unreachable: unreachable.map(|node| words::member(&survey.roster, *node)).collect(),
        }
    };
    members(survey, Role::Dispatcher).into_iter().map(status).collect()
}

pub(super) fn memory_kills(view: &View) -> Vec<MemoryKillStatus> {
    let kills = view.node_reports().flat_map(|(member, node)| {
        node.memory_kills.iter().map(|kill| MemoryKillStatus {
            at: kill.at,
            app: kill.app.clone(),
            node: member.name.clone(),
            node_id: member.id,
            limit_mib: kill.limit,
            times: kill.times,
        })
    });
    let mut kills: Vec<_> = kills.filter(|kill| view.survey.catalogue.get(&kill.app).is_some()).collect();
    kills.sort_by_key(|kill| Reverse(kill.at));
    kills
}

pub(super) fn trades(view: &View) -> Vec<TradeStatus> {
    let roster = &view.survey.roster;
    let mut trades: Vec<_> =
        view.node_reports().flat_map(|(seller, node)| node.trades.iter().map(move |trade| (seller, trade))).collect();
    latest(&mut trades, MAX_TRADES, |(_, trade)| (trade.at, trade.number));
    trades
        .into_iter()
        .map(|(seller, trade)| TradeStatus {
            at: trade.at,
            app: trade.app.clone(),
            seller: seller.name.clone(),
            seller_id: seller.id,
            buyer: words::member(roster, trade.buyer),
            buyer_id: trade.buyer,
            share: trade.share,
            reason: words::reason(&trade.reason, roster),
        })
        .collect()
}

pub(super) fn offers(view: &View) -> Vec<OfferStatus> {
    let mut offers: Vec<_> =
        view.node_reports().flat_map(|(seller, node)| node.offerings.iter().map(move |it| (seller, it))).collect();
    latest(&mut offers, MAX_OFFERS, |(_, offering)| offering.at);
    let status = |(seller, &Offering { at, short, asked, offers, bids, awards }): (&Member, _)| OfferStatus {
        at,
        seller: seller.name.clone(),
        seller_id: seller.id,
        short,
        asked,
        offers,
        bids,
        awards,
    };
    offers.into_iter().map(status).collect()
}

/// Keeps the `most` latest, the latest first.
fn latest<T, Time: Ord>(all: &mut Vec<T>, most: usize, time: impl Fn(&T) -> Time) {
    if all.len() > most {
        all.select_nth_unstable_by_key(most, |it| Reverse(time(it)));
        all.truncate(most);
    }
    all.sort_by_key(|it| Reverse(time(it)));
}
