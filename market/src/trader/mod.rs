//! A node's side of the market.

mod allotment;
mod bidding;
mod book;
mod buying;
mod claims;
mod conditions;
mod dispatchers;
mod growth;
mod instance;
mod interface;
mod jobs;
mod kills;
mod leaving;
mod lifecycle;
mod machines;
mod meter;
mod occupancy;
mod offerings;
mod position;
mod power;
mod rationing;
mod report;
mod room;
mod saturation;
mod selling;
mod services;
mod singletons;
mod sizing;
mod tenders;
mod trial;
mod updating;
mod warming;

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;

use bourse_protocol::{
    App, AppName, Catalogue, ContentId, Grant, InstanceId, MemberId, MemoryKill, Message, Moment, Occupancy, Reason,
    Roster, RuntimeKind,
};
use jiff::Timestamp;

use self::bidding::{OpenBid, Outlook};
use self::buying::Purchase;
use self::claims::Posted;
use self::conditions::Reach;
use self::dispatchers::Dispatchers;
use self::instance::Instance;
pub use self::interface::{Action, InstanceEvent, MachineAction, Measurements, SignOfLife, TraderConfig};
use self::jobs::Jobs;
pub use self::jobs::{JobArchive, JobRefusal, JobWrite};
use self::lifecycle::Failures;
use self::machines::Machines;
pub use self::machines::block_of;
use self::meter::Meter;
use self::position::Position;
use self::report::Refusal;
use self::saturation::Saturation;
use self::selling::Selling;
use self::services::Services;
use crate::context::Context;
use crate::pacing::Backoff;
use crate::power::Power;
use crate::soundness::{divisors, is_sound};
use crate::steward::Steward;
use crate::title::Titles;
use crate::tuning::{ADOPTION_GRACE, BATCH, LONGEST_SLEEP, STEWARD_GRACE};

pub struct Trader {
    config: TraderConfig,
    context: Context,
    steward: Steward,
    positions: BTreeMap<AppName, Position>,
    dispatchers: Dispatchers,
    claims: BTreeMap<AppName, Posted>,
    failures: BTreeMap<AppName, Failures>,
    /// The positions summed up for bidding, until they change.
    books: Option<Outlook>,
    bids: Vec<OpenBid>,
    purchases: Vec<Purchase>,
    selling: Selling,
    services: Services,
    jobs: Jobs,
    /// Those in the catalogue.
    singletons: Vec<Arc<App>>,
    titles: Titles,
    machines: Machines,
    power: Power,
    memory_kills: Vec<MemoryKill>,
    host: Occupancy,
    /// How many standard cores one of this node's is worth.
    speed: f64,
    /// The shipped files that the node has.
    stock: BTreeSet<ContentId>,
    started: Moment,
    /// Whether stewards may have changed since claims were last posted.
    roster_changed: bool,
    busy_at: Option<Moment>,
    /// Whether its instances use all its CPU.
    is_full: bool,
    reach: Reach,
    room_pause: Backoff,
    /// When it last unloaded an application that had a share.
    unloaded_at: Option<Moment>,
    /// Applications that were lately turned away for want of memory.
    refusals: BTreeMap<AppName, Refusal>,
    /// Until the catalogue is known, nothing can be said to be missing from it.
    has_catalogue: bool,
    closing: bool,
    stuck_runtimes: Vec<RuntimeKind>,
}

impl Trader {
    pub fn new(now: Moment, config: TraderConfig) -> Self {
        Self {
            context: Context::new(now, &config),
            config,
            steward: Steward::default(),
            positions: BTreeMap::new(),
            dispatchers: Dispatchers::default(),
            claims: BTreeMap::new(),
            failures: BTreeMap::new(),
            books: None,
            bids: Vec::new(),
            purchases: Vec::new(),
            selling: Selling::default(),
            services: Services::default(),
            jobs: Jobs::default(),
            singletons: Vec::new(),
            titles: Titles::default(),
            machines: Machines::default(),
            power: Power::default(),
            memory_kills: Vec::new(),
            host: Occupancy::default(),
            speed: 1.0,
            stock: BTreeSet::new(),
            started: now,
            roster_changed: false,
            busy_at: None,
            is_full: false,
            reach: Reach::default(),
            room_pause: Backoff::default(),
            unloaded_at: None,
            refusals: BTreeMap::new(),
            has_catalogue: false,
            closing: false,
            stuck_runtimes: Vec::new(),
        }
    }

    /// Takes on an instance that outlived the last daemon, before any other input. `Ready` or `Ended` follows.
    pub fn adopt(&mut self, now: Moment, instance: InstanceId, app: Arc<App>, grant: Grant) {
        self.note_change(now);
        if app.spec.job.is_some() {
            return;
        }
        self.services.note_user(instance, &app);
        if app.spec.service.is_some() {
            return self.adopt_service(instance, app, grant);
        }
        self.machines.note_adopted(instance, &app);
        let overhead = self.config.overhead(&app).unwrap_or_default();
        let position = self.positions.entry(app.name.clone()).or_insert_with(|| Position::adopted(app.clone()));
        position.instances.push(Instance::new(instance, &app, grant, overhead, Reason::Adopted, now));
        let same_revision = position.instances.iter().filter(|instance| instance.revision == app.revision).count();
        position.wanted = position.wanted.max(same_revision as u32);
    }

    /// What is worth giving to the next daemon's `restore`.
    pub fn measurements(&self) -> BTreeMap<AppName, Measurements> {
        let measured = |position: &Position| {
            let (cost, latency) = (position.meter.sure_cost()?, position.meter.latency()?);
            Some((position.app.name.clone(), Measurements { cost, latency, ceiling: position.saturation.ceiling() }))
        };
        self.held().filter_map(measured).collect()
    }

    /// Takes up what the last daemon measured of the applications that have been adopted.
    pub fn restore(&mut self, measurements: &BTreeMap<AppName, Measurements>) {
        for (name, position) in &mut self.positions {
            let Some(&Measurements { cost, latency, ceiling }) = measurements.get(name) else { continue };
            if divisors([cost, latency].into_iter().chain(ceiling)) {
                position.meter = Meter::known(cost, latency);
                position.saturation = Saturation::known(self.context.now, ceiling);
            }
        }
    }

    /// Stops this node's steward from forecasting, so that a simulation can show what the forecast is worth.
    pub fn disable_forecast(&mut self) {
        self.context.forecasts = false;
    }

    /// Tells the time of day, which only reservations and reports use. Call it at the start, and now and then.
    pub fn handle_wall_clock(&mut self, now: Moment, wall: Timestamp) {
        self.context.clock = (now, wall);
    }

    /// Tells which runtimes do not answer. Their instances keep their shares, but the node bids for no more.
    pub fn handle_stuck_runtimes(&mut self, stuck: Vec<RuntimeKind>) {
        self.stuck_runtimes = stuck;
    }

    /// Tells which shipped files the node has, and so could start from at once.
    pub fn handle_stock(&mut self, stock: BTreeSet<ContentId>) {
        self.stock = stock;
    }

    pub fn handle_roster(&mut self, now: Moment, roster: Arc<Roster>) {
        self.note_change(now);
        self.context.roster = roster;
        self.roster_changed = true;
        if self.context.catch_up_on_boots() {
            self.dispatchers = Dispatchers::default();
            self.claims.values_mut().for_each(Posted::renew);
        }
        self.steward.handle_roster(&self.context);
        self.dispatchers.handle_roster(&self.context);
        self.titles.hurry(now);
        self.power.handle_news(&self.context);
        self.selling.hurry(now);
    }

    pub fn handle_catalogue(&mut self, now: Moment, catalogue: Arc<Catalogue>) {
        self.note_change(now);
        for (name, position) in &mut self.positions {
            match catalogue.apps.get(name) {
                Some(app) => position.revise(app),
                None => position.leave(),
            }
        }
        self.failures.retain(|name, failures| catalogue.apps.get(name).is_some_and(|app| failures.concern(app)));
        // A node's first applications may have been running for long, and their holders have yet to hear of it.
        let first = self.context.catalogue.apps.is_empty() && self.context.roster.nodes().len() > 1;
        let listen_until = if first { now + STEWARD_GRACE } else { now.max(self.started + STEWARD_GRACE) };
        self.singletons = catalogue.apps.values().filter(|app| app.spec.singleton).cloned().collect();
        self.context.catalogue = catalogue;
        self.has_catalogue = true;
        self.steward.appoint(&self.context, listen_until);
        self.power.handle_news(&self.context);
        self.selling.hurry(now);
    }

    pub fn handle_message(&mut self, now: Moment, from: MemberId, message: Message) {
        self.context.now = now;
        match message {
            _ if !is_sound(&message) => {}
            Message::Offer(offer) => self.handle_offer(from, &offer),
            Message::Tender(tender) => self.handle_tender(from, &tender),
            Message::Bid(bid) if self.selling.is_for(&bid) => self.handle_bid(from, *bid),
            Message::Bid(bid) => self.steward.handle_bid(from, *bid),
            Message::Holdings(_) | Message::InFlight(_) | Message::Acme(_) | Message::Unknown => {}
            Message::Claim(claim) => self.steward.handle_claim(&self.context, from, *claim),
            Message::Demand(demand) => self.handle_demand(from, demand),
            Message::Relay(relay) => self.handle_relay(from, relay),
            Message::Notice(notice) => self.handle_notice(from, *notice),
            Message::Award(award) => self.handle_award(from, award),
            Message::Job(_) if self.power.is_switching_off() => {}
            Message::Job(message) => self.handle_job_message(from, *message),
            Message::Title(message) => self.handle_title(from, message),
            Message::Machine(message) => self.handle_machine_message(from, message),
            Message::Pulse(pulse) => self.power.handle_pulse(now, from, pulse),
            Message::Receipt(receipt) => {
                self.steward.handle_receipt(now, from, receipt);
                self.handle_receipt(from, receipt);
            }
        }
    }

    pub fn handle_instance(&mut self, now: Moment, instance: InstanceId, event: InstanceEvent) {
        self.context.now = now;
        if self.observe_job(instance, &event) {
            return;
        }
        if let InstanceEvent::OutOfMemory { limit } = event {
            self.note_memory_kill(instance, limit);
        }
        if self.observe_services(instance, &event) || self.observe(instance, event) {
            self.note_change(now);
        }
    }

    pub fn handle_timeout(&mut self, now: Moment) {
        self.context.now = now;
        if now >= self.context.alarm {
            self.context.alarm = now + LONGEST_SLEEP;
            if self.has_catalogue {
                self.review();
            }
        }
        self.steward.review(&mut self.context);
        self.review_power();
    }

    /// When `handle_timeout` is next due. Any input may change it.
    pub fn poll_timeout(&self) -> Moment {
        self.steward.due().into_iter().chain(self.power.due()).fold(self.context.alarm, Moment::min)
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.context.actions.pop_front()
    }

    /// Makes every decision about the node's own positions.
    fn review(&mut self) {
        self.dispatchers.expire(&self.context);
        self.steward.follow_demand(self.context.now, |app| {
            let sight = self.dispatchers.sight(app).unwrap_or_default();
            (sight.demand, sight.backlog)
        });
        self.requote();
        self.follow_conditions();
        self.follow_yielding();
        self.follow_updates();
        self.judge_trials();
        self.vacate();
        self.tend_singletons();
        self.tend_machines();
        self.adjust_counts();
        self.tend_instances();
        self.tend_services();
        self.settle_purchases();
        self.tend_jobs();
        self.sell();
        self.allot();
        self.resize();
        // Records that left out an adopted instance would take it out of service for no reason.
        if !self.positions.values().any(Position::is_being_adopted)
            || self.context.reached(self.started + ADOPTION_GRACE)
        {
            self.publish_holdings();
        }
        self.post_claims();
        self.books = None;
    }

    fn note_change(&mut self, now: Moment) {
        self.books = None;
        self.context.now = now;
        self.context.wake_at(now + BATCH);
    }

    /// The standard cores that applications have between them.
    fn capacity(&self) -> f64 {
        let whole = (self.config.capacity.cpu.0 * self.speed).max(1e-9);
        (whole - self.jobs.precedence).max(whole / 100.0)
    }
}
