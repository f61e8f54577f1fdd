//! A node's part in one application: its weight, its instances and what it knows of the demand.

use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{App, Brief, Cores, Lot, MemberId, Mib, Moment, Priority, Quote, Reason, Rps, Standing};

use super::TraderConfig;
use super::allotment::Allotment;
use super::instance::{Instance, Phase};
use super::leaving::Leaving;
use super::meter::Meter;
use super::updating::Updating;
use crate::valuation::Line;

/// A share smaller than this is rounding error.
pub const DUST: f64 = 1e-9;

pub struct Position {
    pub app: Arc<App>,
    pub quote: Quote,
    /// What the dispatchers route by.
    pub weight: f64,
    /// Bought, and waiting for a healthy instance.
    pub incoming: f64,
    /// Sold, and waiting for the buyer's.
    pub outgoing: f64,
    /// What it serves beyond its share.
    pub spill: Rps,
    pub brief: Brief,
    pub instances: Vec<Instance>,
    /// How many instances it should have; none once it is leaving.
    pub wanted: u32,
    /// Why the next instance starts.
    pub reason: Reason,
    pub meter: Meter,
    pub allotment: Allotment,
    pub start_time: Option<Duration>,
    /// Whether the node could not start the application as it now is.
    pub unfit: bool,
    /// Its weight was lost with the last daemon, and it waits for the steward to suggest one.
    pub needs_weight: bool,
    /// Whether it may sell only what it cannot serve.
    pub frozen: bool,
    pub updating: Updating,
    pub leaving: Leaving,
}

impl Position {
    pub fn new(app: Arc<App>, quote: Quote, reason: Reason) -> Self {
        Self {
            brief: Brief { may_add: app.spec.max_instances.is_none(), ..Brief::default() },
            app,
            quote,
            weight: 0.0,
            incoming: 0.0,
            outgoing: 0.0,
            spill: Rps(0.0),
            instances: Vec::new(),
            wanted: 1,
            reason,
            meter: Meter::default(),
            allotment: Allotment::default(),
            start_time: None,
            unfit: false,
            needs_weight: false,
            frozen: false,
            updating: Updating::default(),
            leaving: Leaving::default(),
        }
    }

    pub fn adopted(app: Arc<App>) -> Self {
        let quote = Quote {
            priority: Priority(1.0),
            demand: Rps(0.0),
            total_weight: 1.0,
            cost: None,
            guaranteed: Cores(0.0),
            saturation: None,
        };
        let mut position = Self { needs_weight: true, ..Self::new(app, quote, Reason::Adopted) };
        position.brief.standing = Standing::Minimum;
        position
    }

    /// Gives the application up. The other holders' shares grow to cover its weight.
    pub fn leave(&mut self) {
        (self.wanted, self.weight, self.needs_weight) = (0, 0.0, false);
    }

    pub fn is_leaving(&self) -> bool {
        self.wanted == 0
    }

    pub fn is_being_adopted(&self) -> bool {
        let unchecked = |instance: &Instance| instance.reason == Reason::Adopted && instance.phase == Phase::Starting;
        self.needs_weight || self.instances.iter().any(unchecked)
    }

    pub fn healthy(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.is_healthy())
    }

    pub fn is_serving(&self) -> bool {
        !self.is_leaving() && self.healthy().next().is_some()
    }

    /// Its instances of the present revision that are meant to go on running.
    pub fn current(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.is_active() && instance.revision == self.app.revision)
    }

    /// The weight that it will have once its trades are complete.
    pub fn booked(&self) -> f64 {
        (self.weight + self.incoming - self.outgoing).max(0.0)
    }

    /// The part of the application's requests that is routed here now.
    pub fn share(&self) -> f64 {
        if self.is_serving() { (self.weight / self.quote.total_weight).min(1.0) } else { 0.0 }
    }

    pub fn ceiling(&self) -> Option<f64> {
        if self.unfit { Some(0.0) } else { self.quote.saturation.map(|each| each.0 * f64::from(self.wanted)) }
    }

    pub fn line(&self) -> Line {
        Line::new(&self.quote, self.booked(), self.ceiling())
    }

    pub fn lot(&self) -> Lot {
        // The instances of a minimum are there to share the load, so each keeps some.
        let spread = self.app.spec.min_instances;
        let stays = spread > 1 && self.brief.standing == Standing::Minimum && !self.unfit;
        let kept = if stays { 0.02 * self.quote.total_weight / f64::from(spread) } else { 0.0 };
        let served = if self.is_short() { self.allotment.given / self.allotment.wanted } else { 1.0 };
        let kept = if self.frozen && !self.unfit { kept.max(served * self.weight) } else { kept };
        Lot {
            app: self.app.name.clone(),
            quote: self.quote,
            weight: self.booked(),
            for_sale: if self.quote.cost.is_some() { (self.weight - self.outgoing - kept).max(0.0) } else { 0.0 },
            ceiling: self.ceiling().map(Cores),
            may_add: self.brief.may_add,
        }
    }

    /// The memory that it will take once its starts and stops are complete.
    pub fn memory(&self, config: &TraderConfig) -> Mib {
        let active: Mib = self.instances.iter().filter(|instance| instance.is_active()).map(Instance::footprint).sum();
        let missing = u64::from(self.wanted).saturating_sub(self.current().count() as u64);
        if missing == 0 {
            return active;
        }
        let current: Mib = self.current().map(Instance::footprint).sum();
        active.max(current + Mib(missing * config.footprint(&self.app).unwrap_or_default().0))
    }

    /// Sets the CPU used against the requests counted, if every healthy instance has been read.
    pub fn read_meter(&mut self, now: Moment, senders: &[MemberId]) {
        let unread: Option<f64> = self.healthy().map(|instance| instance.unread_cpu(now)).sum();
        match unread {
            Some(unread) if self.is_serving() => {
                self.meter.read(now, unread, if self.weight > 0.0 { senders } else { &[] });
            }
            _ => self.meter.interrupt(),
        }
    }
}
