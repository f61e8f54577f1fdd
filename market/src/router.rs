//! A dispatcher's side of the market: holdings in, routes out; traffic in, demand out.
#![allow(unused_variables)]

use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::*;

#[derive(Clone, Debug)]
pub enum RouterAction {
    Send { to: MemberId, message: Message },
    SetRoute(Route),
    RemoveRoute(AppName),
}

pub struct Router {}

impl Router {
    /// How often `handle_traffic` is due.
    pub const PERIOD: Duration = Duration::from_millis(200);

    /// `last_routes` stand until their nodes say otherwise, so a dispatcher that restarts alone serves on.
    pub fn new(now: Moment, id: MemberId, boot: u64, last_routes: Vec<Route>) -> Self {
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
    /// Takes what was counted since the last call; idle applications and instances may be left out.
    ///
    /// Every route polled so far must be in effect before the counting, since an instance that is then neither routed
    /// to nor `in_use` is released to be stopped. This is also the router's only timer.
    pub fn handle_traffic(&mut self, now: Moment, traffic: Vec<AppTraffic>) {
        todo!()
    }
    pub fn poll_action(&mut self) -> Option<RouterAction> {
        todo!()
    }
    pub fn report(&self) -> Vec<DemandReport> {
        todo!()
    }
}
