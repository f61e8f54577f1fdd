//! One application's instances, and the choice among them.

use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{InstanceId, Interface, Moment, Route, Target};

use super::slot::{Slot, Standing};
use super::slowdown::Slowdown;
use super::workers::Workers;
use super::{Instance, Preference};

/// An instance that was passed over while it was busy is paid back up to this many requests.
const MOST_CREDIT: f64 = 64.0;

#[derive(Default)]
pub struct Slots {
    slots: Vec<Slot>,
    /// What was learned of the last instance that went, for an application that starts again from none.
    legacy: Option<Box<Workers>>,
}

impl Slots {
    /// Keeps what is known of each instance, so that frequent updates starve no small share.
    pub fn follow(&mut self, now: Moment, route: &Route) {
        for slot in &mut self.slots {
            slot.standing = Standing::Gone;
        }
        for (place, target) in route.targets.iter().enumerate() {
            let is_target =
                |slot: &Slot| slot.instance.id == target.instance && slot.instance.address == target.address;
            let known = self.slots.get(place).filter(|slot| is_target(slot)).map(|_| place);
            let index = match known.or_else(|| self.slots.iter().position(is_target)) {
                Some(index) => index,
                None => self.add(now, route, target),
            };
            self.slots[index].follow(now, target);
        }
        for slot in &self.slots {
            slot.instance.set_gone(slot.standing == Standing::Gone);
        }
        self.forget_finished();
    }

    fn add(&mut self, now: Moment, route: &Route, target: &Target) -> usize {
        let interface = target.interface.clone().unwrap_or_else(|| Interface::of(&route.app.spec));
        let learned = self.slots.iter().map(|slot| &slot.workers).chain(self.legacy.as_deref());
        let workers = learned.max_by_key(|workers| (workers.limit().is_some(), workers.shown()));
        let workers = workers.map_or_else(Workers::default, Workers::inherit);
        let slowdown = self.quickest().map_or_else(Slowdown::default, Slowdown::inherit);
        self.slots.push(Slot::new(now, Instance::new(target.instance, target.address, interface), workers, slowdown));
        self.slots.len() - 1
    }

    pub fn forget_finished(&mut self) {
        let last = self.slots.extract_if(.., |slot| slot.is_finished()).last();
        if let Some(last) = last.filter(|_| self.slots.is_empty()) {
            self.legacy = Some(Box::new(last.workers));
        }
    }

    pub fn pinned(&mut self, now: Moment, id: InstanceId) -> Option<&mut Slot> {
        let slot = self.slots.iter_mut().find(|slot| slot.instance.id == id)?;
        slot.takes_its_sessions(now).then_some(slot)
    }

    pub fn pick(&mut self, now: Moment, preference: Preference) -> Option<&mut Slot> {
        let index = match preference {
            Preference::Not(id) if self.open().any(|slot| slot.instance.id != id) => self.best(now, Some(id)),
            _ => self.best(now, None),
        }?;
        if self.slots[index].share > 0.0 {
            let mut total = 0.0;
            for slot in self.slots.iter_mut().filter(|slot| slot.is_open()) {
                slot.credit = (slot.credit + slot.share).min(MOST_CREDIT);
                total += slot.share;
            }
            self.slots[index].credit = (self.slots[index].credit - total).max(-MOST_CREDIT);
        }
        Some(&mut self.slots[index])
    }

    /// Among the holders that keep up, the one that is furthest behind its share. If none does, the least loaded.
    fn best(&mut self, now: Moment, avoid: Option<InstanceId>) -> Option<usize> {
        let mut best: Option<(usize, (f64, f64))> = None;
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if !slot.is_open() || Some(slot.instance.id) == avoid || !slot.has_room(now) {
                continue;
            }
            let load = slot.load();
            let drawbacks = match slot.share > 0.0 {
                true if load < 1.0 => (-1.0, -slot.credit - slot.share),
                true => (load, -slot.credit - slot.share),
                false => (load, f64::INFINITY),
            };
            if best.is_none_or(|(_, least)| drawbacks < least) {
                best = Some((index, drawbacks));
            }
        }
        best.map(|(index, _)| index)
    }

    /// Those that take new requests.
    pub fn open(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(|slot| slot.is_open())
    }

    /// How long a reply usually takes at the quickest instance.
    pub fn usual_time(&self) -> Duration {
        self.quickest().and_then(Slowdown::usual).unwrap_or_default()
    }

    fn quickest(&self) -> Option<&Slowdown> {
        self.slots.iter().map(|slot| &slot.slowdown).filter(|it| it.usual().is_some()).min_by_key(|it| it.usual())
    }

    pub fn of(&mut self, instance: &Arc<Instance>) -> &mut Slot {
        let slot = self.slots.iter_mut().find(|slot| Arc::ptr_eq(&slot.instance, instance));
        slot.expect("a slot outlives every reference to its instance")
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.slots.iter_mut()
    }
}
