//! A node's part in one application: its weight, its instances and what it knows of the demand.

use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{App, Brief, Cores, Lot, MemberId, Mib, Moment, Priority, Quote, Reason, Rps, Standing};

use super::TraderConfig;
use super::allotment::Allotment;
use super::instance::{Instance, Phase};
use super::leaving::Leaving;
use super::meter::Meter;
use super::saturation::{Conditions, Saturation};
use super::updating::Updating;
use crate::pacing::differs_if_known;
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
    /// How many more instances it could start here, and since when it has had more than it needs.
    pub growth: u32,
    pub overgrown_since: Option<Moment>,
    pub meter: Meter,
    pub saturation: Saturation,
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
            brief: Brief {
                may_add: app.spec.max_instances.is_none(),
                saturation: quote.saturation,
                ..Brief::default()
            },
            app,
            quote,
            weight: 0.0,
            incoming: 0.0,
            outgoing: 0.0,
            spill: Rps(0.0),
            instances: Vec::new(),
            wanted: 1,
            reason,
            growth: 0,
            overgrown_since: None,
            meter: Meter::default(),
            saturation: Saturation::default(),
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

    /// The most that it could use here, with all the instances that there is room for.
    pub fn ceiling(&self) -> Option<f64> {
        let instances = f64::from(self.wanted + self.growth);
        if self.unfit { Some(0.0) } else { self.quote.saturation.map(|each| each.0 * instances) }
    }

    /// The CPU that one instance was found able to use well.
    pub fn learned_saturation(&self) -> Option<Cores> {
        Some(Cores(self.saturation.rate()? * self.quote.cost?.0))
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
            for_sale: if self.quote.cost.is_some() || self.quote.guaranteed.0 > 0.0 {
                (self.weight - self.outgoing - kept).max(0.0)
            } else {
                0.0
            },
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

    /// Whether its cost or ceiling is no longer what it was quoted at.
    pub fn has_new_measurements(&self, speed: f64) -> bool {
        let (measured, quoted) = (self.meter.cost().map(|cost| cost * speed), self.quote.cost.map(|cost| cost.0));
        measured.is_some() && differs_if_known(measured, quoted, 0.001)
            || self.saturation.rate().is_some()
            || self.quote.saturation.is_some()
    }

    /// Sets the CPU used against the requests counted, if every healthy instance has been read.
    pub fn read_meter(&mut self, now: Moment, senders: &[MemberId], speed: f64, node_is_busy: bool) {
        let unread: Option<f64> = self.healthy().map(|instance| instance.unread_cpu(now)).sum();
        let Some(unread) = unread.filter(|_| self.is_serving()) else { return self.meter.interrupt() };
        let window = self.meter.read(now, unread, if self.weight > 0.0 { senders } else { &[] });
        if let Some((window, cost)) = window.zip(self.quote.cost) {
            let conditions = Conditions {
                instances: self.healthy().count() as f64,
                sent: (self.share() * self.quote.demand.0).min(self.allotment.limit / cost.0),
                cpu: self.allotment.limit / speed,
                node_is_busy,
            };
            self.saturation.observe(now, window, conditions);
        }
    }
}
