//! What a node's machines mean for its rest. One that empties offers them, as one that is drained does.

use bourse_protocol::{AppName, MemberId, Moment};

use super::Machines;
use crate::Trader;
use crate::power::Want;

impl Machines {
    /// Other nodes are trading now, so what found no buyer may find one.
    pub fn hurry(&mut self, now: Moment) {
        self.auction.hurry(now);
    }
}

impl Trader {
    pub(in crate::trader) fn has_machines(&self) -> bool {
        !(self.machines.held.is_empty() && self.machines.disks.is_empty() && self.machines.arrivals.is_empty())
    }

    /// A machine that is pinned here, or whose disk is kept here although it has been removed.
    pub(in crate::trader) fn immovable_machine(&self) -> Option<&AppName> {
        let is_fixed =
            |name: &&AppName| self.context.catalogue.machine(name).is_none_or(|app| app.spec.pin().is_some());
        self.machines.held.keys().chain(self.machines.disks.iter().map(|disk| &disk.id.machine)).find(is_fixed)
    }

    /// The cores that its machines use, whether or not for requests.
    pub(in crate::trader) fn machine_load(&self) -> f64 {
        self.machines.held.values().filter_map(|stay| stay.cpu).sum()
    }

    /// Those that must leave, and that no node has taken.
    pub(in crate::trader) fn stranded_machines(&self) -> impl Iterator<Item = Want> {
        let unsold = self.machines.held.iter().filter(|(_, stay)| !stay.departure.is_under_way());
        let apps = unsold.filter_map(|(name, _)| self.context.catalogue.apps.get(name));
        apps.filter(|app| !self.power.is_resting() && self.must_leave(app) && app.spec.pin().is_none())
            .filter(|app| self.machines.held[&app.name].departure.setback.is_some() && self.destination(app).is_none())
            .map(|app| Want::Machine(app.clone(), self.block(app)))
    }

    /// What it has offered in vain because it stays hot.
    pub(in crate::trader) fn want_of_relief(&self) -> Option<Want> {
        let unsold = self.machines.auction.unsold().filter_map(|name| self.context.catalogue.apps.get(name));
        let machines: Vec<_> = unsold.map(|app| (app.clone(), self.block(app))).collect();
        (!machines.is_empty()).then(|| Want::Relief { seller: Box::new(self.occupancy()), machines })
    }

    /// The nodes that its machines are pinned or ordered to.
    pub(in crate::trader) fn machine_destinations(&self) -> impl Iterator<Item = MemberId> {
        let (roster, catalogue) = (&self.context.roster, &self.context.catalogue);
        self.machines.held.iter().filter_map(|(name, stay)| {
            let Some(pin) = catalogue.machine(name)?.spec.pin() else { return stay.departure.ordered_to() };
            let asleep = catalogue.sleepers.iter().find(|(_, sleeper)| sleeper.name.to_string() == pin);
            let awake = roster.members().find(|member| member.name == pin && roster.nodes().contains(&member.id));
            awake.map(|member| member.id).or(asleep.map(|(node, _)| *node))
        })
    }
}
