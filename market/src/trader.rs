//! A node's side of the market.
#![allow(unused_variables)]

use std::net::SocketAddr;
use std::sync::Arc;

use bourse_protocol::*;
use jiff::Timestamp;

#[derive(Clone, Debug)]
pub struct TraderConfig {
    pub id: MemberId,
    pub boot: u64,
    pub capacity: Resources,
    pub labels: Labels,
    pub runtimes: Vec<RuntimeTerms>,
    /// Fixes every random choice, instance ids included. A daemon draws a new one at each start.
    pub seed: u64,
}

/// What the trader needs done.
#[derive(Clone, Debug)]
pub enum Action {
    Send {
        to: MemberId,
        message: Message,
    },
    /// Answered by `Ready` or `Ended`.
    Start {
        instance: InstanceId,
        app: Arc<App>,
        grant: Grant,
    },
    Resize {
        instance: InstanceId,
        grant: Grant,
    },
    /// Answered by `Ended`. Its memory is not free until then.
    Stop {
        instance: InstanceId,
    },
}

/// What the node saw an instance do.
#[derive(Clone, Debug)]
pub enum InstanceEvent {
    /// It passed its first health check.
    Ready { address: SocketAddr },
    /// Sent a few times a second.
    Measured(Usage),
    /// It is gone. Unless the trader stopped it, that is a failure, and `detail` says how.
    Ended { detail: String },
}

pub struct Trader {}

impl Trader {
    pub fn new(now: Moment, config: TraderConfig) -> Self {
        todo!()
    }
    /// Takes on an instance that outlived the last daemon, before any other input. `Ready` or `Ended` follows.
    pub fn adopt(&mut self, now: Moment, instance: InstanceId, app: Arc<App>, grant: Grant) {
        todo!()
    }
    /// Tells the time of day, which only reservations and reports use. Call it at the start, and now and then.
    pub fn handle_wall_clock(&mut self, now: Moment, wall: Timestamp) {
        todo!()
    }
    pub fn handle_roster(&mut self, now: Moment, roster: Arc<Roster>) {
        todo!()
    }
    pub fn handle_catalogue(&mut self, now: Moment, catalogue: Arc<Catalogue>) {
        todo!()
    }
    pub fn handle_message(&mut self, now: Moment, from: MemberId, message: Message) {
        todo!()
    }
    pub fn handle_instance(&mut self, now: Moment, instance: InstanceId, event: InstanceEvent) {
        todo!()
    }
    pub fn handle_timeout(&mut self, now: Moment) {
        todo!()
    }
    /// When `handle_timeout` is next due. Any input may change it.
    pub fn poll_timeout(&self) -> Moment {
        todo!()
    }
    pub fn poll_action(&mut self) -> Option<Action> {
        todo!()
    }
    pub fn report(&self, now: Moment) -> NodeReport {
        todo!()
    }
}
