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
    /// The machines that would have relieved the node, had any bidder been fit for one.
    unsold: Vec<AppName>,
}

impl Auction {
    pub fn note_heat(&mut self, hot: bool, past: f64) {
        self.heat = past * self.heat + (1.0 - past) * f64::from(hot);
    }

    /// After a move the node must show again that it stays hot.
    pub fn cool(&mut self) {
        (self.heat, self.pause) = (0.0, Backoff::default());
    }

    pub fn hurry(&mut self, now: Moment) {
        self.pause.reset(now);
        self.unsold.clear();
    }

    pub fn unsold(&self) -> impl Iterator<Item = &AppName> {
        self.unsold.iter().filter(|_| self.heat >= STAYS_HOT.0)
    }
}

/// The machines that a node would part with.
struct Lots {
    names: Vec<AppName>,
    blocks: Vec<Block>,
    motive: Motive,
}

#[derive(Clone, Copy, PartialEq)]
enum Motive {
    /// They must all go.
    Need,
    /// The node would rest, which is not worth making another hot. They go one at a time, so that each bid counts the last.
    Rest,
    /// One will do.
    Heat,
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
            MachineMessage::Stray { disk, token } => self.handle_stray(from, disk, token),
            MachineMessage::Discard { disk, token } => self.handle_discard(disk, token),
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
            self.machines.auction.unsold.clear();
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
        let lots = |apps: Vec<&App>, motive| Lots {
            names: apps.iter().map(|app| app.name.clone()).collect(),
            blocks: apps.iter().map(|app| self.block(app)).collect(),
            motive,
        };
        if self.power.is_resting() && !self.is_drained() {
            return lots(if held().any(is_leaving) { Vec::new() } else { urgent }, Motive::Rest);
        }
        if !urgent.is_empty() || self.machines.auction.heat < STAYS_HOT.0 || held().any(is_leaving) {
            return lots(urgent, Motive::Need);
        }
        let may_move = |app: &&App| {
            let stay = &self.machines.held[&app.name];
            let rested = stay.disk.epoch == 1 || self.context.now - stay.since >= MACHINE_REST;
            rested
                && !stay.departure.is_given_up()
                && !catalogue.is_frozen(app)
                && self.guest(&app.name).is_some_and(|guest| guest.is_healthy())
        };
        lots(others.into_iter().filter(may_move).collect(), Motive::Heat)
    }

    pub(super) fn must_leave(&self, app: &App) -> bool {
        let name = &app.name;
        let has_no_room = self.is_vacant(name)
            && !self.failures.contains_key(name)
            && (self.position(name).is_none() || self.booked_memory() > self.config.capacity.memory);
        !self.closing && (self.is_vacating() || self.config.footprint(app).is_none() || has_no_room)
    }

    fn award_machines(&mut self, Lots { names, blocks, motive }: &Lots) {
        let bids: Vec<_> = std::mem::take(&mut self.machines.auction.bids).into_iter().collect();
        let occupancies: Vec<_> = bids.iter().map(|(_, (_, occupancy))| *occupancy).collect();
        let may_take = |lot: usize, bid: usize| bids[bid].1.0.contains(&names[lot]);
        let (own, goal) = (self.occupancy(), self.context.catalogue.goal);
        let awards: Vec<_> = if *motive == Motive::Need {
            award(blocks, &occupancies, may_take, goal).into_iter().enumerate().collect()
        } else {
            let is_fit = |block, buyer: &Occupancy| match motive {
                Motive::Rest => !buyer.with(block).is_hot(),
                _ => is_worth_moving(block, &own, buyer),
            };
            let winner = |lot: usize| {
                let helps = |_, bid| may_take(lot, bid) && is_fit(&blocks[lot], &occupancies[bid]);
                Some((lot, Some(award(&blocks[lot..=lot], &occupancies, helps, goal)[0]?)))
            };
            let order = if *motive == Motive::Heat { relief(&own, blocks) } else { largest_first(blocks) };
            order.into_iter().find_map(winner).into_iter().collect()
        };
        let in_vain = *motive == Motive::Heat && awards.is_empty();
        self.machines.auction.unsold = if in_vain { names.clone() } else { Vec::new() };
        for (lot, bid) in awards {
            let Some(stay) = self.machines.held.get_mut(&names[lot]) else { continue };
            stay.departure.buyer = bid.map(|bid| bids[bid].0);
            if bid.is_none() {
                stay.departure.setback.get_or_insert_with(|| "no other node has room for it".to_owned());
            }
        }
    }
}

fn largest_first(blocks: &[Block]) -> Vec<usize> {
    let mut order: Vec<_> = (0..blocks.len()).collect();
    order.sort_by(|a, b| blocks[*b].booked.memory.total_cmp(&blocks[*a].booked.memory));
    order
}
