//! A node's part in one application: its weight, its instances and what it knows of the demand.

use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{App, Backlog, Brief, Cores, Lot, MemberId, Mib, Moment, Priority, Quote, Reason, Rps, Standing};

use super::TraderConfig;
use super::allotment::Allotment;
use super::instance::{Instance, Phase};
use super::leaving::Leaving;
use super::meter::Meter;
use super::rationing::{Supply, has_one_core};
use super::room::Yielding;
use super::saturation::{Evidence, Saturation};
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
    /// Whether the whole application keeps up.
    pub backlog: Backlog,
    /// How many requests one instance serves at once, if the dispatchers have found a limit.
    pub workers: Option<f64>,
    /// When a dispatcher last told of a reply from it.
    pub replied: Option<Moment>,
    pub brief: Brief,
    pub instances: Vec<Instance>,
    /// How many instances it should have; none once it is leaving.
    pub wanted: u32,
    /// Why the next instance starts.
    pub reason: Reason,
    /// How many more instances it could start here, and when it drops one that it does not need.
    pub growth: u32,
    pub shrinks_at: Option<Moment>,
    pub meter: Meter,
    pub saturation: Saturation,
    pub allotment: Allotment,
    pub supply: Supply,
    /// The cores of each instance, while dispatchers are told that it uses all that it can, and until when.
    pub exhausted: Option<(u32, Moment)>,
    pub start_time: Option<Duration>,
    /// Whether the node could not start the application as it now is.
    pub unfit: bool,
    /// Its weight was lost with the last daemon, and it waits for the steward to suggest one.
    pub needs_weight: bool,
    /// Whether it may sell only what it cannot serve.
    pub frozen: bool,
    pub updating: Updating,
    pub leaving: Leaving,
    pub yielding: Option<Yielding>,
    /// Its memory went to something that matters more than its open connections.
    pub evicted: bool,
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
            backlog: Backlog::None,
            workers: None,
            replied: None,
            instances: Vec::new(),
            wanted: 1,
            reason,
            growth: 0,
            shrinks_at: None,
            meter: Meter::default(),
            saturation: Saturation::default(),
            allotment: Allotment::default(),
            supply: Supply::default(),
            exhausted: None,
            start_time: None,
            unfit: false,
            needs_weight: false,
            frozen: false,
            updating: Updating::default(),
            leaving: Leaving::default(),
            yielding: None,
            evicted: false,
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

    pub fn has_long_connections(&self) -> bool {
        self.instances.iter().any(Instance::has_long_connections)
    }

    /// The cores of this node that its instances have used lately.
    pub fn cpu_lately(&self) -> f64 {
        self.instances.iter().map(|instance| instance.cpu_lately).sum()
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
    pub fn learned_saturation(&self, speed: f64) -> Option<Cores> {
        let in_flight = self.quote.demand.0 * self.meter.latency().unwrap_or(0.0);
        Some(Cores(self.saturation.comfortable(in_flight)? * speed))
    }

    pub fn line(&self) -> Line {
        Line::new(&self.quote, self.booked(), self.ceiling())
    }

    /// A cost that was measured on other requests can be far off, so no instance starts for a shortage on paper alone.
    pub fn lot(&self, node_is_full: bool) -> Lot {
        let is_felt = node_is_full
            || self.supply.starved
            || self.backlog == Backlog::Some
            || self.unfit
            || self.quote.guaranteed.0 > 0.0;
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
            may_add: self.brief.may_add && is_felt,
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
            || self.saturation.ceiling().is_some()
            || self.quote.saturation.is_some()
    }

    /// Sets the CPU used against the requests counted, if every healthy instance has been read.
    pub fn read_meter(&mut self, now: Moment, senders: &[MemberId], capacity: f64, speed: f64) {
        let unread: Option<f64> = self.healthy().map(|instance| instance.unread_cpu(now)).sum();
        let Some(unread) = unread.filter(|_| self.is_serving()) else { return self.meter.interrupt() };
        let is_routed_to = self.weight > 0.0 || self.spill.0 > 0.0;
        let Some(cores) = self.meter.read(now, unread, if is_routed_to { senders } else { &[] }) else { return };
        let instances = self.healthy().count() as f64;
        let evidence = Evidence {
            instances,
            cores: (cores - self.meter.idle()) / instances,
            cores_when_full: self.workers.zip(self.meter.intensity()).map(|(workers, each)| workers * each),
            has_one_core: has_one_core(cores, instances),
            cores_left: self.allotment.limit / speed,
            capacity: capacity / speed,
            backlog: self.backlog,
        };
        self.saturation.observe(now, evidence);
    }
}
