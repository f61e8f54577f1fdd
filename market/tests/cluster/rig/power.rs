//! Hosts that switch off and are woken.

use std::sync::Arc;
use std::time::Duration;

use bourse_market::{Equipment, PowerAction, PowerEvent};
use bourse_protocol::{Goal, MemberId, Moment, Sleeper, WakeMeans};
use jiff::Timestamp;

use super::Rig;

#[derive(Default)]
pub struct Plug {
    pub equipment: Equipment,
    /// Its own power-off and wake commands fail.
    pub broken_switch: bool,
    pub broken_waker: bool,
    /// It takes no notice of a wake.
    pub deaf: bool,
    /// How often it has run its power-off command, and been sent a wake.
    pub switchings: u32,
    pub wakes: u32,
    boots_at: Option<Moment>,
}

impl Rig {
    pub const WAKE_TIME: Duration = Duration::from_secs(10);

    /// Lets every node switch off and wake the others, unless `change` says otherwise.
    pub fn equip(&mut self, change: impl Fn(usize, &mut Equipment)) {
        for (at, node) in self.nodes.iter_mut().enumerate() {
            let means = WakeMeans { command: true, lan: None };
            node.plug.equipment =
                Equipment { switches_off: true, wake_time: Self::WAKE_TIME, means, ..Equipment::default() };
            change(at, &mut node.plug.equipment);
            node.trader.equip(node.plug.equipment.clone());
        }
    }

    pub fn set_goal(&mut self, goal: Goal) {
        Arc::make_mut(&mut self.catalogue).goal = goal;
        self.spread_catalogue();
    }

    pub fn awake(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|node| self.nodes[*node].up).collect()
    }

    pub(super) fn switch(&mut self, id: MemberId, action: PowerAction) {
        let place = |rig: &Self, id| rig.nodes.iter().position(|node| node.config.id == id).unwrap();
        let (at, detail) = (place(self, id), "exit status 1".to_owned());
        let event = match action {
            PowerAction::Bequeath { sleeper, heirs } => {
                assert!(heirs.len() >= 2 && !heirs.contains(&id), "{id} leaves its data to {heirs:?}");
                self.list(id, Some(*sleeper));
                PowerEvent::Bequeathed
            }
            PowerAction::Withdraw => return self.list(id, None),
            PowerAction::SwitchOff => {
                assert!(self.nodes[at].guests.is_empty(), "a node switches off with instances:\n{}", self.describe());
                self.nodes[at].plug.switchings += 1;
                if !self.nodes[at].plug.broken_switch {
                    return self.kill(at);
                }
                PowerEvent::Failed { detail }
            }
            PowerAction::Wake { node, .. } => {
                let (sleeper, works) = (place(self, node), !self.nodes[at].plug.broken_waker);
                let plug = &mut self.nodes[sleeper].plug;
                plug.wakes += 1;
                // As with many a real command, it is an error to switch on what is on.
                if works && plug.boots_at.is_none() {
                    plug.boots_at = (!plug.deaf).then_some(self.now + Self::WAKE_TIME);
                    PowerEvent::WakeSent { node }
                } else {
                    PowerEvent::WakeFailed { node, detail }
                }
            }
        };
        self.nodes[at].trader.handle_power(self.now, event);
    }

    pub(super) fn boot_woken(&mut self) {
        for node in 0..self.nodes.len() {
            if self.nodes[node].plug.boots_at.take_if(|at| *at <= self.now).is_some() {
                self.restart(node);
                self.nodes[node].trader.handle_wall_clock(self.now, Timestamp::UNIX_EPOCH + self.now.0);
            }
        }
    }

    fn list(&mut self, node: MemberId, sleeper: Option<Sleeper>) {
        let sleepers = &mut Arc::make_mut(&mut self.catalogue).sleepers;
        sleepers.remove(&node);
        sleepers.extend(sleeper.map(|sleeper| (node, sleeper)));
        self.spread_catalogue();
    }
}
