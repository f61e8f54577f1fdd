//! When a machine leaves, where for, and what follows.

use std::time::Duration;

use bourse_protocol::{
    App, AppName, Block, Custody, DiskId, MachineReport, MemberId, Moment, MoveOrder, Passage, Roster,
};

use crate::pacing::Backoff;
use crate::trader::{Action, MachineAction, Trader};
use crate::tuning::{MOVE_PAUSE, MOVE_TRIES};

#[derive(Default)]
pub struct Departure {
    attempt: Option<Attempt>,
    order: Option<MoveOrder>,
    /// The node that won it at auction.
    pub buyer: Option<MemberId>,
    /// Counts the attempts that have failed since the last order.
    pause: Backoff,
    pub setback: Option<String>,
}

struct Attempt {
    to: MemberId,
    passage: Passage,
    copied: bool,
}

impl Departure {
    pub fn is_under_way(&self) -> bool {
        self.attempt.is_some()
    }

    pub fn is_copying(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| !attempt.copied)
    }

    /// Only a move that must be made is tried again after this.
    pub fn is_given_up(&self) -> bool {
        self.pause.taken() >= MOVE_TRIES
    }

    pub fn report(&self, name: AppName, block: Block) -> MachineReport {
        MachineReport {
            name,
            block,
            moving_to: self.attempt.as_ref().map(|attempt| attempt.to),
            order: self.order.as_ref().map(|order| order.at),
            setback: self.setback.clone(),
            gave_up: self.is_given_up(),
        }
    }

    /// Where it has been told to go, until it gives that up.
    pub fn ordered_to(&self) -> Option<MemberId> {
        self.order.as_ref().filter(|_| !self.is_given_up()).map(|order| order.to)
    }

    fn standing_order(&self, own: MemberId, roster: &Roster) -> Option<&MoveOrder> {
        self.order.as_ref().filter(|order| order.to != own && roster.is_up(order.to) && !self.is_given_up())
    }
}

impl Trader {
    /// Answers [`MachineAction::Copy`].
    pub fn handle_copied(&mut self, now: Moment, machine: &AppName, outcome: Result<(), String>) {
        self.note_change(now);
        let Some(departure) = self.machines.held.get_mut(machine).map(|stay| &mut stay.departure) else { return };
        let Some(attempt) = departure.attempt.take() else { return };
        match outcome {
            Ok(()) => departure.attempt = Some(Attempt { copied: true, ..attempt }),
            Err(why) => {
                self.machines.asleep.extend(attempt.passage.guest.map(|guest| (machine.clone(), guest)));
                (departure.buyer, departure.setback) = (None, Some(why));
                departure.pause.pause(now, MOVE_PAUSE);
            }
        }
    }

    pub(super) fn complete_departure(&mut self, name: &AppName, vacant: bool) {
        let stay = self.machines.held.get_mut(name);
        if let Some(attempt) = stay.and_then(|stay| stay.departure.attempt.take_if(|it| it.copied && vacant)) {
            self.titles.give(&attempt.passage.disk, attempt.to);
            self.machines.auction.cool();
        }
    }

    pub(super) fn read_order(&mut self, name: &AppName) {
        let Some(stay) = self.machines.held.get_mut(name) else { return };
        let order = self.context.catalogue.disks.get(name).and_then(|record| record.order.as_ref());
        let order = order.filter(|order| order.disk == stay.disk);
        if stay.departure.order.as_ref() != order {
            let attempt = stay.departure.attempt.take();
            if attempt.as_ref().zip(order).is_some_and(|(attempt, order)| attempt.to != order.to) {
                self.context.actions.push_back(Action::Machine(MachineAction::Recall(name.clone())));
            }
            stay.departure = Departure { attempt, order: order.cloned(), ..Departure::default() };
        }
    }

    /// Whether its guest has to be shut down, or kept so.
    pub(super) fn must_stop(&self, app: &App) -> bool {
        let departure = &self.machines.held[&app.name].departure;
        if let Some(attempt) = &departure.attempt {
            return attempt.copied || attempt.passage.guest.is_none() || self.closing;
        }
        let order = departure.standing_order(self.config.id, &self.context.roster);
        let forced = self.context.catalogue.drains.get(&self.config.id).is_some_and(|drain| drain.force);
        let outdated = self.guest(&app.name).is_some_and(|guest| guest.revision != app.revision);
        self.closing
            || order.is_some_and(|order| order.offline && app.spec.pin().is_none())
            || forced && (departure.setback.is_some() || app.spec.pin().is_some() && self.destination(app).is_none())
            || outdated && self.destination(app).is_some()
    }

    pub(super) fn destination(&self, app: &App) -> Option<MemberId> {
        let (own, roster) = (self.config.id, &self.context.roster);
        if let Some(pin) = app.spec.pin() {
            let is_named = |node: &MemberId| roster.get(*node).is_some_and(|member| member.name == pin);
            return roster.nodes().iter().copied().find(is_named).filter(|_| !is_named(&own));
        }
        let departure = &self.machines.held.get(&app.name)?.departure;
        let ordered = departure.standing_order(own, roster).map(|order| order.to);
        ordered.or(departure.buyer.filter(|buyer| roster.is_up(*buyer)))
    }

    /// Machines leave one at a time, so that each has the whole network and is slowed for the least time.
    pub(super) fn depart(&mut self, app: &App, custody: &Custody) {
        let (name, Some(to)) = (&app.name, self.destination(app)) else { return };
        let guest = self.guest(name).filter(|guest| guest.revision == app.revision);
        let guest = guest.filter(|guest| guest.usage.cpu_time > Duration::ZERO).map(|guest| guest.id);
        // One that can run here is started first, since a live move keeps it away for far less time.
        let may_recover = self.failures.get(name).is_some_and(|failures| failures.pause.taken() == 1);
        let cannot_run = self.is_vacant(name) && self.position(name).is_none();
        let ready = guest.is_some() || cannot_run && (!may_recover || self.must_stop(app));
        if !ready
            || self.closing
            || self.machines.held.values().any(|stay| stay.departure.is_under_way())
            || !self.titles.may_start(&self.context, name, custody)
            || !self.context.reached(self.machines.held[name].departure.pause.due())
        {
            return;
        }
        let block = self.block(app);
        let Some(stay) = self.machines.held.get_mut(name) else { return };
        let disk = DiskId { epoch: stay.disk.epoch + 1, ..stay.disk.clone() };
        let passage = Passage { disk, revision: app.revision, guest, block };
        stay.departure.attempt = Some(Attempt { to, passage: passage.clone(), copied: false });
        self.context.actions.push_back(Action::Machine(MachineAction::Copy { to, passage: Box::new(passage) }));
    }
}
