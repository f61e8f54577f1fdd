//! A dispatcher's side of the market: holdings in, routes out; traffic in, demand out.

mod backlog;
mod gauge;
mod listing;
mod memory;
mod trickle;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{
    AppName, AppTraffic, Catalogue, Condition, Demand, DemandReport, Holding, Holdings, InstanceId, MemberId, Message,
    Moment, Relay, Roster, Route, Sequence,
};

use self::listing::{Holder, Listing, is_draining};
use self::memory::Memory;
use crate::pacing::Backoff;
use crate::soundness::is_sound;
use crate::steward_of;
use crate::tuning::{DEMAND_PAUSE, DEMAND_PAUSE_PER_HOLDING, LONGEST_NEWS_PAUSE};

#[derive(Clone, Debug)]
pub enum RouterAction {
    Send { to: MemberId, message: Message },
    SetRoute(Route),
    RemoveRoute(AppName),
}

pub struct Router {
    id: MemberId,
    sequence: Sequence,
    roster: Arc<Roster>,
    listings: BTreeMap<AppName, Listing>,
    links: BTreeMap<MemberId, Link>,
    memory: Option<Memory>,
    counted_at: Moment,
    actions: VecDeque<RouterAction>,
}

/// What passes between this dispatcher and one node.
#[derive(Default)]
struct Link {
    heard: Sequence,
    /// In order of application. Those that are not in the catalogue are kept too, for when it catches up.
    holdings: Vec<Holding>,
    stewarded: BTreeSet<AppName>,
    draining: Vec<InstanceId>,
    released: Vec<InstanceId>,
    /// Whether the node is owed an acknowledgement.
    owed: bool,
    repeat: Backoff,
    told_at: Moment,
    /// Whether it has news of requests that go unserved.
    urgent: bool,
    /// When one of its instances last replied, which shows that the link is not cut.
    replied: Option<Moment>,
    /// How many demands have gone to it by way of other nodes.
    relayed: usize,
}

impl Link {
    fn is_proven(&self, now: Moment) -> bool {
        self.replied.is_some_and(|at| now - at < Duration::from_secs(1))
    }
}

impl Router {
    /// How often `handle_traffic` is due.
    pub const PERIOD: Duration = Duration::from_millis(200);

    /// `last_routes` stand for the nodes that do not speak soon, so a dispatcher that restarts alone serves on.
    pub fn new(now: Moment, id: MemberId, boot: u64, last_routes: Vec<Route>) -> Self {
        let listings: BTreeMap<_, _> =
            last_routes.iter().map(|route| (route.app.name.clone(), Listing::new(route.app.clone()))).collect();
        Self {
            id,
            sequence: Sequence { boot, count: 0 },
            roster: Arc::default(),
            actions: listings.values().map(|listing| RouterAction::SetRoute(listing.route.clone())).collect(),
            listings,
            links: BTreeMap::new(),
            memory: Memory::of(now, &last_routes),
            counted_at: now,
        }
    }

    /// Whether its routes still leave out some of those that it was started with.
    pub fn is_holding_back(&self) -> bool {
        self.memory.is_some()
    }

    pub fn handle_roster(&mut self, now: Moment, roster: Arc<Roster>) {
        let before = std::mem::replace(&mut self.roster, roster);
        // It is higher if peers remember a later life than this member's disk does.
        self.sequence.boot = self.sequence.boot.max(self.roster.get(self.id).map_or(0, |own| own.boot));
        for listing in self.listings.values_mut() {
            // A node that the roster has forgotten is gone for good, once others serve in its place.
            if listing.holders.keys().any(|node| self.roster.is_up(*node)) {
                listing.holders.retain(|node, _| self.roster.get(*node).is_some() || before.get(*node).is_none());
            }
            if listing.reroute(now, &self.roster) {
                self.actions.push_back(RouterAction::SetRoute(listing.route.clone()));
            }
        }
        let holders: BTreeSet<_> = self.listings.values().flat_map(|listing| listing.holders.keys()).collect();
        self.links.retain(|node, _| self.roster.get(*node).is_some() || holders.contains(node));
        for (node, link) in &mut self.links {
            if self.roster.get(*node) != before.get(*node) {
                link.repeat.reset(now);
            }
            // What was heard from another of its lives may have a higher number, if its disk was rolled back.
            let boot_in = |roster: &Roster| roster.get(*node).map(|member| member.boot);
            if boot_in(&self.roster).is_some_and(|boot| Some(boot) != boot_in(&before) && boot < link.heard.boot) {
                link.heard = Sequence::default();
            }
        }
        self.appoint_stewards(now);
    }

    pub fn handle_catalogue(&mut self, now: Moment, catalogue: Arc<Catalogue>) {
        let removed = self
            .listings
            .extract_if(.., |name, _| catalogue.apps.get(name).is_none_or(|app| app.spec.machine.is_some()));
        self.actions.extend(removed.map(|(name, _)| RouterAction::RemoveRoute(name)));
        let mut changed = BTreeSet::new();
        for (name, app) in catalogue.apps.iter().filter(|(_, app)| app.spec.machine.is_none()) {
            if self.listings.get(name).is_none_or(|listing| listing.route.app != *app) {
                self.listings.entry(name.clone()).or_insert_with(|| Listing::new(app.clone())).route.app = app.clone();
                changed.insert(name);
            }
        }
        for (node, link) in &self.links {
            for holding in link.holdings.iter().filter(|holding| changed.contains(&holding.app)) {
                if let Some(listing) = self.listings.get_mut(&holding.app) {
                    listing.holders.entry(*node).or_insert_with(|| Holder::new(holding.clone()));
                }
            }
        }
        for (_, listing) in self.listings.iter_mut().filter(|(name, _)| changed.contains(name)) {
            listing.reroute(now, &self.roster);
            self.actions.push_back(RouterAction::SetRoute(listing.route.clone()));
        }
        self.appoint_stewards(now);
    }

    pub fn handle_message(&mut self, now: Moment, from: MemberId, message: Message) {
        let (true, Message::Holdings(Holdings { sequence, holdings })) = (is_sound(&message), message) else { return };
        let link = self.links.entry(from).or_default();
        link.owed = true;
        if sequence > link.heard {
            link.heard = sequence;
            self.replace_holdings(now, from, holdings);
        }
    }

    /// Takes what was counted since the last call; idle applications and instances may be left out.
    ///
    /// Every route polled so far must be in effect before the counting, since an instance that is then neither routed
    /// to nor `in_use` is released to be stopped. This is also the router's only timer.
    pub fn handle_traffic(&mut self, now: Moment, mut traffic: Vec<AppTraffic>) {
        let elapsed = (now - self.counted_at).max(Duration::from_millis(1));
        self.counted_at = now;
        // A route that has not been polled is not in effect, and may still pick an instance that is draining.
        if self.actions.iter().all(|action| matches!(action, RouterAction::Send { .. })) {
            self.release(now, &traffic);
        }

        if let Some(memory) = self.memory.take_if(|memory| now >= memory.due) {
            self.recall(now, memory);
        }

        traffic.sort_unstable_by(|a, b| a.app.cmp(&b.app));
        let mut traffic = traffic.iter().peekable();
        let mut any_unreachable = false;
        for (name, listing) in &mut self.listings {
            while traffic.next_if(|counted| counted.app < *name).is_some() {}
            let counted = traffic.next_if(|counted| counted.app == *name);
            let unserved = counted.is_some_and(|counted| counted.refused + counted.waiting + counted.abandoned > 0.0);
            any_unreachable |= counted.is_some_and(|counted| {
                counted.instances.iter().any(|instance| instance.condition == Some(Condition::Unreachable))
            });
            listing.count(counted, elapsed, |node| {
                let link = self.links.entry(node).or_default();
                link.repeat.reset(now);
                link.urgent |= unserved;
            });
            let served = counted.iter().flat_map(|counted| &counted.instances).filter(|it| it.completed > it.errors);
            for node in served.filter_map(|it| listing.host_of(it.instance)) {
                self.links.entry(node).or_default().replied = Some(now);
            }
            if listing.is_unsettled() && listing.reroute(now, &self.roster) {
                self.actions.push_back(RouterAction::SetRoute(listing.route.clone()));
            }
        }
        // A dispatcher that cannot reach most nodes has a fault of its own, which no move would cure.
        let is_isolated = any_unreachable && self.unreachable().len() > (self.roster.nodes().len() / 2).max(1);
        self.send_demand(now, is_isolated);
    }

    pub fn poll_action(&mut self) -> Option<RouterAction> {
        self.actions.pop_front()
    }

    /// The nodes that are up, and have an instance to which no connection can be made and none that replies.
    pub fn unreachable(&self) -> Vec<MemberId> {
        let holders = self.listings.values().flat_map(|listing| &listing.holders);
        let cut = holders.filter(|(node, holder)| holder.is_unreachable() && self.roster.is_up(**node));
        let is_proven = |node: &MemberId| self.links.get(node).is_some_and(|link| link.is_proven(self.counted_at));
        cut.map(|(node, _)| *node).filter(|node| !is_proven(node)).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn report(&self) -> Vec<DemandReport> {
        self.listings.values().map(Listing::report).collect()
    }

    fn recall(&mut self, now: Moment, memory: Memory) {
        let heard = self.links.values().flat_map(|link| &link.holdings).flat_map(|holding| &holding.endpoints);
        let taken: BTreeSet<_> = heard.map(|endpoint| endpoint.address).collect();
        for (node, mut holdings) in memory.holdings {
            if self.links.get(&node).is_none_or(|link| link.heard == Sequence::default()) {
                holdings.retain(|_, holding| holding.endpoints.iter().all(|it| !taken.contains(&it.address)));
                self.replace_holdings(now, node, holdings.into_values().collect());
            }
        }
    }

    fn replace_holdings(&mut self, now: Moment, node: MemberId, mut holdings: Vec<Holding>) {
        holdings.sort_by(|a, b| a.app.cmp(&b.app));
        holdings.dedup_by(|a, b| a.app == b.app);
        let mut before = std::mem::take(&mut self.links.entry(node).or_default().holdings).into_iter().peekable();
        for new in &holdings {
            while let Some(dropped) = before.next_if(|old| old.app < new.app) {
                self.set_holding(now, node, &dropped.app, None);
            }
            if before.next_if(|old| old.app == new.app).is_none_or(|old| old != *new) {
                self.set_holding(now, node, &new.app, Some(new));
            }
        }
        before.for_each(|dropped| self.set_holding(now, node, &dropped.app, None));

        let link = self.links.entry(node).or_default();
        let endpoints = holdings.iter().flat_map(|holding| &holding.endpoints);
        link.draining = endpoints.filter(|endpoint| is_draining(endpoint)).map(|endpoint| endpoint.instance).collect();
        link.holdings = holdings;
    }

    fn set_holding(&mut self, now: Moment, node: MemberId, app: &AppName, holding: Option<&Holding>) {
        let Some(listing) = self.listings.get_mut(app) else { return };
        match (holding, listing.holders.get_mut(&node)) {
            (Some(holding), Some(holder)) => holder.follow(holding),
            (Some(holding), None) => drop(listing.holders.insert(node, Holder::new(holding.clone()))),
            (None, _) => drop(listing.holders.remove(&node)),
        }
        if listing.reroute(now, &self.roster) {
            self.actions.push_back(RouterAction::SetRoute(listing.route.clone()));
        }
    }

    fn appoint_stewards(&mut self, now: Moment) {
        self.links.values_mut().for_each(|link| link.stewarded.clear());
        for (name, listing) in &mut self.listings {
            let before = std::mem::replace(&mut listing.steward, steward_of(name, &self.roster));
            let Some(steward) = listing.steward else { continue };
            let link = self.links.entry(steward).or_default();
            link.stewarded.insert(name.clone());
            if before != listing.steward {
                link.repeat.reset(now);
            }
        }
    }

    fn release(&mut self, now: Moment, traffic: &[AppTraffic]) {
        let mut in_use: Option<BTreeSet<InstanceId>> = None;
        for link in self.links.values_mut().filter(|link| link.draining != link.released) {
            let in_use = in_use.get_or_insert_with(|| {
                let instances = traffic.iter().flat_map(|counted| &counted.instances);
                instances.filter(|counted| counted.in_use).map(|counted| counted.instance).collect()
            });
            let released: Vec<_> = link.draining.iter().copied().filter(|id| !in_use.contains(id)).collect();
            if released.iter().any(|id| !link.released.contains(id)) {
                link.repeat.reset(now);
            }
            link.released = released;
        }
    }

    fn send_demand(&mut self, now: Moment, is_isolated: bool) {
        // Each message is whole, so its cost is spread out as the cluster grows.
        let holdings = self.links.values().map(|link| link.holdings.len()).sum::<usize>();
        let pause = DEMAND_PAUSE_PER_HOLDING.mul_f64(holdings as f64).min(LONGEST_NEWS_PAUSE);
        for (node, link) in &mut self.links {
            let due = now >= link.repeat.due();
            let may_wait = !link.urgent && pause > Self::PERIOD && now - link.told_at < pause;
            if !(due && !may_wait || link.owed) || !self.roster.is_up(*node) {
                continue;
            }
            if due {
                link.repeat.pause(now, DEMAND_PAUSE);
            }
            (link.owed, link.urgent, link.told_at) = (false, false, now);
            let mut names: Vec<_> = link.holdings.iter().map(|holding| &holding.app).chain(&link.stewarded).collect();
            names.sort();
            names.dedup();
            let listings = || names.iter().filter_map(|name| self.listings.get(*name));
            let apps = listings().filter_map(|listing| listing.demand_for(*node)).collect();
            let holders = listings().filter_map(|listing| listing.holders.get(node));
            let mut conditions: Vec<_> = holders.flat_map(|holder| &holder.conditions).copied().collect();
            let is_cut = |(_, condition): &(InstanceId, Condition)| *condition == Condition::Unreachable;
            conditions.retain(|condition| !(is_isolated && is_cut(condition)));
            if link.is_proven(now) {
                conditions.iter_mut().filter(|it| is_cut(it)).for_each(|(_, condition)| *condition = Condition::Silent);
            }
            let may_be_cut = conditions.iter().any(is_cut) || listings().any(Listing::is_stranded);

            self.sequence.count += 1;
            let (sequence, released) = (self.sequence, link.released.clone());
            let demand = Demand { sequence, heard: link.heard, apps, released, conditions };
            if may_be_cut && let Some(to) = go_between(&self.roster, *node, &mut link.relayed) {
                let relay = Relay { dispatcher: self.id, node: *node, demand: demand.clone() };
                self.actions.push_back(RouterAction::Send { to, message: Message::Relay(Box::new(relay)) });
            }
            self.actions.push_back(RouterAction::Send { to: *node, message: Message::Demand(demand) });
        }
    }
}

/// Each other node in turn, since more than one link may be cut.
fn go_between(roster: &Roster, node: MemberId, turn: &mut usize) -> Option<MemberId> {
    *turn += 1;
    let others = roster.nodes().len().checked_sub(1)?;
    roster.nodes().iter().copied().filter(|other| *other != node).nth(turn.checked_rem(others)?)
}
