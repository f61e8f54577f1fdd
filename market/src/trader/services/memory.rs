//! Services in the books. Each is counted once on a node, however many applications name it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bourse_protocol::{App, AppName, Catalogue, Mib};

use crate::trader::position::Position;
use crate::trader::{Trader, TraderConfig};
use crate::valuation::{Curve, Item, Room, make_room};
use crate::whole_footprint;

impl TraderConfig {
    /// Whether the node could ever run `app` together with all its services.
    pub(in crate::trader) fn could_run(&self, app: &App, catalogue: &Catalogue) -> bool {
        app.spec.needs.iter().all(|name| catalogue.services.contains_key(name) || catalogue.machine(name).is_some())
            && whole_footprint(&app.spec, catalogue, &self.runtimes, &self.labels, self.capacity.memory).is_ok()
    }
}

impl Trader {
    /// The memory of the services that the node's positions need.
    pub(in crate::trader) fn booked_for_services(&self) -> Mib {
        self.booked_services().values().map(|service| self.size_of(service)).sum()
    }

    /// The memory of the positions that are `counted`, and of the services that they need.
    pub(in crate::trader) fn memory_with_services(&self, counted: impl Fn(&&Position) -> bool) -> Mib {
        let services = self.services_for(self.held().filter(&counted).map(|position| &*position.app));
        let own: Mib = self.held().filter(&counted).map(|position| position.memory(&self.config)).sum();
        own + services.values().map(|service| self.size_of(service)).sum()
    }

    /// The memory that taking `app` on would add: an instance, and the services that are not booked already.
    pub(in crate::trader) fn footprint_with_services(&self, app: &App) -> Option<Mib> {
        let own = self.config.footprint(app)?;
        if app.spec.needs.is_empty() {
            return Some(own);
        }
        let booked = self.booked_services();
        let mut added = self.services_for([app]);
        added.retain(|name, _| !booked.contains_key(name));
        let stuck = added.values().any(|service| self.stuck_runtimes.contains(&service.spec.program.runtime()));
        (self.config.could_run(app, &self.context.catalogue) && !stuck)
            .then(|| own + added.values().map(|service| self.size_of(service)).sum())
    }

    /// An instance of `next`, and the change in the node's services once its application has moved to that version.
    pub(in crate::trader) fn footprint_of_update(&self, next: &App) -> Option<Mib> {
        let own = self.config.footprint(next).filter(|_| self.config.could_run(next, &self.context.catalogue))?;
        let others = self.held().map(|position| &*position.app).filter(|app| app.name != next.name);
        let services: Mib = self.services_for(others.chain([next])).values().map(|it| self.size_of(it)).sum();
        Some((own + services).saturating_sub(self.booked_for_services()))
    }

    /// The memory of the services that `app` needs and that have yet to start.
    pub(in crate::trader) fn unstarted_services(&self, app: &App) -> Mib {
        let started = |name: &AppName| self.services.each.get(name).is_some_and(|service| service.instance.is_some());
        self.services_for([app]).into_iter().filter(|(name, _)| !started(name)).map(|(_, it)| self.size_of(it)).sum()
    }

    /// The memory of the services that only outdated instances of `app` still need.
    pub(in crate::trader) fn services_left_behind(&self, app: &AppName) -> Mib {
        let users = self.services.users.values().filter(|user| user.name == *app);
        let (used, booked) = (self.services_for(users.map(|user| &**user)), self.booked_services());
        used.into_iter().filter(|(name, _)| !booked.contains_key(name)).map(|(_, it)| self.size_of(it)).sum()
    }

    /// The knapsack, for candidates that may share services. Those that `claimant` needs will stay.
    ///
    /// Each user is credited with an equal part of a service. But a service goes only with its last user, so if the chosen
    /// fall short, their fellow users go too.
    pub(in crate::trader) fn make_room_among(
        &self,
        (candidates, items): (&[&Position], &[Item]),
        claimant: Option<&AppName>,
        (curve, premium): (&Curve, f64),
        needed: Mib,
        limit: f64,
    ) -> Option<Room> {
        if candidates.iter().all(|position| position.app.spec.needs.is_empty()) {
            return make_room(curve, items, needed, premium, limit);
        }
        let stays = |position: &&Position| candidates.iter().all(|other| other.app.name != position.app.name);
        let claimant = claimant.and_then(|name| self.context.catalogue.apps.get(name));
        let kept =
            self.services_for(self.held().filter(stays).map(|position| &position.app).chain(claimant).map(|it| &**it));
        let mut shared = BTreeMap::<_, (Mib, BTreeSet<usize>)>::new();
        for (at, position) in candidates.iter().enumerate() {
            for (name, app) in self.services_for([&*position.app]).into_iter().filter(|it| !kept.contains_key(it.0)) {
                shared.entry(name).or_insert((self.size_of(app), BTreeSet::new())).1.insert(at);
            }
        }
        let mut credited = items.to_vec();
        for (memory, users) in shared.values() {
            users.iter().for_each(|at| credited[*at].memory += Mib(memory.0.div_ceil(users.len() as u64)));
        }

        let room = make_room(curve, &credited, needed, premium, limit)?;
        let chosen: BTreeSet<_> = room.unload.iter().copied().collect();
        let freed = shared.values().filter(|(_, users)| users.is_subset(&chosen)).map(|(memory, _)| *memory);
        if chosen.iter().map(|at| items[*at].memory).chain(freed).sum::<Mib>() >= needed {
            return Some(room);
        }
        let fellows = shared.values().map(|(_, users)| users).filter(|users| !users.is_disjoint(&chosen));
        let unload = Vec::from_iter(fellows.flatten().chain(&chosen).copied().collect::<BTreeSet<_>>());
        let all: Vec<_> = unload.iter().map(|at| items[*at]).collect();
        let loss = make_room(curve, &all, all.iter().map(|item| item.memory).sum(), premium, limit)?.loss;
        Some(Room { unload, loss })
    }

    fn booked_services(&self) -> BTreeMap<&AppName, &Arc<App>> {
        self.services_for(self.held().map(|position| &*position.app))
    }

    fn size_of(&self, service: &App) -> Mib {
        self.config.footprint(service).unwrap_or_default()
    }
}
