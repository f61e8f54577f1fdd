//! Taking a machine in.

use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{App, AppName, Grant, MemberId, Moment, Passage, Reason};

use crate::placement::refusal;
use crate::soundness::each_resource;
use crate::trader::Trader;
use crate::trader::instance::Instance;
use crate::tuning::ARRIVAL_WAIT;

/// Room that is kept for a machine whose title is elsewhere.
pub struct Arrival {
    /// When it was admitted, or was last on the way.
    since: Moment,
    /// Whether its disk is coming with no guest.
    receiving: bool,
}

impl Trader {
    /// Answers a [`crate::MachineAction::Copy`], with what to run its guest as, or with why not.
    ///
    /// An admitted guest is an instance like any other, whose `Ended` must follow. It stays paused until it is woken.
    /// With no guest, [`Self::handle_received`] must follow.
    pub fn admit(&mut self, now: Moment, seller: MemberId, passage: &Passage) -> Result<(Arc<App>, Grant), String> {
        self.note_change(now);
        let app = self.check_passage(passage)?;
        let name = &app.name;
        if !self.is_vacant(name) {
            self.give_up(name);
            return Err("it is still clearing up after the last attempt".to_owned());
        }
        if self.position(name).is_none()
            && let Some(why) = refusal(&self.occupancy(), &passage.block)
        {
            return Err(why.to_string());
        }
        self.failures.remove(name);
        self.machines.arrivals.insert(name.clone(), Arrival { since: now, receiving: false });
        self.machines.tokens.remove(name);
        self.seat(&app);
        let footprint = self.config.footprint(&app).filter(|footprint| *footprint <= self.free_memory());
        let seated = footprint.zip(self.positions.get_mut(name).filter(|position| !position.is_leaving()));
        let (footprint, position) = seated.ok_or("it has yet to free enough memory")?;
        let grant = position.first_grant(self.speed, self.config.capacity.cpu);
        if let Some(guest) = passage.guest {
            let overhead = footprint.saturating_sub(grant.memory);
            position.instances.push(Instance::new(guest, &app, grant, overhead, Reason::Moved { seller }, now));
            self.machines.asleep.insert(name.clone(), guest);
        } else if let Some(arrival) = self.machines.arrivals.get_mut(name) {
            arrival.receiving = true;
        }
        Ok((app, grant))
    }

    /// Tells that a disk which was admitted with no guest has come, or will not.
    pub fn handle_received(&mut self, now: Moment, machine: &AppName) {
        self.note_change(now);
        if let Some(arrival) = self.machines.arrivals.get_mut(machine) {
            *arrival = Arrival { since: now, receiving: false };
        }
    }

    fn check_passage(&self, passage: &Passage) -> Result<Arc<App>, &'static str> {
        let Passage { disk, revision, block, .. } = passage;
        let is_known = |app: &&Arc<App>| {
            let charter = app.custody.as_ref().map(|custody| custody.id);
            app.spec.machine.is_some() && (app.revision, charter) == (*revision, Some(disk.charter))
        };
        let app = self.context.catalogue.apps.get(&disk.machine).filter(is_known);
        let deed = self.titles.deed(&disk.machine, disk.charter);
        match app.zip(deed) {
            None => Err("it does not have the same manifest yet"),
            Some((_, deed)) if deed.epoch >= disk.epoch => Err("the machine has moved since"),
            Some(_) if !each_resource([block.booked, block.used]) => Err("the machine's size makes no sense"),
            Some(_) if self.is_vacating() => Err("it is being emptied"),
            Some((app, _)) if !self.would_take(app) => Err("it lacks the runtime, a label or the memory"),
            Some((app, _)) => Ok(app.clone()),
        }
    }

    pub(super) fn would_take(&self, app: &App) -> bool {
        self.config.footprint(app).is_some() && !self.stuck_runtimes.contains(&app.spec.program.runtime())
    }

    /// A guest with no title can always be stopped: if the title then comes, the machine boots from the disk that came.
    pub(super) fn await_arrival(&mut self, app: &Arc<App>) {
        let name = &app.name;
        let on_the_way = self.guest(name).is_some_and(|guest| guest.usage.cpu_time == Duration::ZERO);
        let awaited = self.machines.arrivals.get_mut(name).is_some_and(|arrival| {
            if on_the_way || arrival.receiving {
                arrival.since = self.context.now;
            }
            !self.context.reached(arrival.since + ARRIVAL_WAIT) && !self.closing
        });
        if awaited {
            self.keep_alone(name, true);
        } else {
            self.machines.arrivals.remove(name);
            self.give_up(name);
        }
    }
}
