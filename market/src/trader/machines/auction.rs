//! Offering machines, bidding for them, and awarding them.

use std::collections::BTreeMap;

use bourse_protocol::{App, AppName, Block, MachineMessage, MemberId, Message, Moment, Occupancy};

use crate::pacing::Backoff;
use crate::placement::{award, is_worth_moving, relief};
use crate::trader::Trader;
use crate::tuning::{MACHINE_AUDIENCE, MACHINE_BIDDING_TIME, MACHINE_REST, MAX_BIDS, MOVE_PAUSE, STAYS_HOT};

#[derive(Default)]
pub struct Auction {
    /// The part of the time for which the node has lately been hot.
    heat: f64,
    closes: Option<Moment>,
    bids: BTreeMap<MemberId, (Vec<AppName>, Occupancy)>,
    pause: Backoff,
}

impl Auction {
    pub fn note_heat(&mut self, hot: bool, past: f64) {
        self.heat = past * self.heat + (1.0 - past) * f64::from(hot);
    }

    /// After a move the node must show again that it stays hot.
    pub fn cool(&mut self) {
        (self.heat, self.pause) = (0.0, Backoff::default());
    }
}

/// The machines that a node would part with.
struct Lots {
    names: Vec<AppName>,
    blocks: Vec<Block>,
    /// Whether they must all go. If not, the node is hot, and one will do.
    urgent: bool,
}

impl Trader {
    pub(in crate::trader) fn handle_machine_message(&mut self, from: MemberId, message: MachineMessage) {
        match message {
            MachineMessage::Offer { mut machines } if !self.is_vacating() => {
                machines.retain(|name| self.context.catalogue.machine(name).is_some_and(|app| self.would_take(app)));
                if !machines.is_empty() {
                    let bid = MachineMessage::Bid { machines, occupancy: Box::new(self.occupancy()) };
                    self.context.send(from, Message::Machine(bid));
                }
            }
            MachineMessage::Bid { machines, occupancy } if self.machines.auction.bids.len() < MAX_BIDS => {
                self.machines.auction.bids.insert(from, (machines, *occupancy));
            }
            _ => {}
        }
    }

    pub(super) fn offer_machines(&mut self) {
        let Auction { closes, pause, .. } = self.machines.auction;
        if !self.context.reached(closes.unwrap_or(pause.due())) {
            return;
        }
        let lots = self.lots();
        self.machines.auction.closes = None;
        if lots.names.is_empty() {
            self.machines.auction.pause = Backoff::default();
        } else if closes.is_some() {
            self.award_machines(&lots);
            self.machines.auction.pause.pause(self.context.now, MOVE_PAUSE);
            self.note_change(self.context.now);
        } else {
            let closes = self.context.now + MACHINE_BIDDING_TIME;
            self.machines.auction.closes = Some(closes);
            self.machines.auction.bids.clear();
            self.context.wake_at(closes);
            for peer in self.context.sample_nodes(MACHINE_AUDIENCE).into_iter().filter(|peer| *peer != self.config.id) {
                self.context.send(peer, Message::Machine(MachineMessage::Offer { machines: lots.names.clone() }));
            }
        }
    }

    fn lots(&self) -> Lots {
        let catalogue = &self.context.catalogue;
        let held = || self.machines.held.keys().filter_map(|name| catalogue.machine(name));
        let is_leaving = |app: &App| self.machines.is_in_transit(&app.name) || self.destination(app).is_some();
        let (urgent, others): (Vec<_>, Vec<_>) =
            held().filter(|app| app.spec.pin().is_none() && !is_leaving(app)).partition(|app| self.must_leave(app));
        let lots = |apps: Vec<&App>, urgent| Lots {
            names: apps.iter().map(|app| app.name.clone()).collect(),
            blocks: apps.iter().map(|app| self.block(app)).collect(),
            urgent,
        };
        if !urgent.is_empty() || self.machines.auction.heat < STAYS_HOT.0 || held().any(is_leaving) {
            return lots(urgent, true);
        }
        let may_move = |app: &&App| {
            let stay = &self.machines.held[&app.name];
            let rested = stay.disk.epoch == 1 || self.context.now - stay.since >= MACHINE_REST;
            rested
                && !stay.departure.is_given_up()
                && !catalogue.is_frozen(app)
                && self.guest(&app.name).is_some_and(|guest| guest.is_healthy())
        };
        lots(others.into_iter().filter(may_move).collect(), false)
    }

    pub(super) fn must_leave(&self, app: &App) -> bool {
        let name = &app.name;
        let has_no_room = self.is_vacant(name)
            && !self.failures.contains_key(name)
            && (self.position(name).is_none() || self.booked_memory() > self.config.capacity.memory);
        !self.closing && (self.is_vacating() || self.config.footprint(app).is_none() || has_no_room)
    }

    fn award_machines(&mut self, Lots { names, blocks, urgent }: &Lots) {
        let bids: Vec<_> = std::mem::take(&mut self.machines.auction.bids).into_iter().collect();
        let occupancies: Vec<_> = bids.iter().map(|(_, (_, occupancy))| *occupancy).collect();
        let may_take = |lot: usize, bid: usize| bids[bid].1.0.contains(&names[lot]);
        let (own, goal) = (self.occupancy(), self.context.catalogue.goal);
        let awards: Vec<_> = if *urgent {
            award(blocks, &occupancies, may_take, goal).into_iter().enumerate().collect()
        } else {
            let winner = |lot: usize| {
                let helps = |_, bid| may_take(lot, bid) && is_worth_moving(&blocks[lot], &own, &occupancies[bid]);
                Some((lot, Some(award(&blocks[lot..=lot], &occupancies, helps, goal)[0]?)))
            };
            relief(&own, blocks).into_iter().find_map(winner).into_iter().collect()
        };
        for (lot, bid) in awards {
            let Some(stay) = self.machines.held.get_mut(&names[lot]) else { continue };
            stay.departure.buyer = bid.map(|bid| bids[bid].0);
            if bid.is_none() {
                stay.departure.setback.get_or_insert_with(|| "no other node has room for it".to_owned());
            }
        }
    }
}
