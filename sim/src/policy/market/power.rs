//! What a daemon and its host do about a trader's power actions. Every node can switch off, and can wake any other.

use std::sync::Arc;
use std::time::Duration;

use bourse_market::{Equipment, PowerAction, PowerEvent};
use bourse_protocol::{Sleeper, WakeMeans};

use super::{Cluster, Event};
use crate::{NodeIndex, PowerModel, Violation, World};

/// How long a node takes to leave what it stores with others.
const BEQUEST_TIME: Duration = Duration::from_secs(1);
/// How long the others take to notice that it has gone.
const DETECTION_TIME: Duration = Duration::from_secs(3);

pub enum Change {
    Bequeathed,
    Missed,
    Booted,
}

pub fn equipment(model: PowerModel) -> Equipment {
    Equipment {
        switches_off: true,
        wake_time: Duration::from_secs_f64(model.wake_s),
        means: WakeMeans { command: true, lan: None },
        ..Equipment::default()
    }
}

impl Cluster {
    pub(super) fn power(&mut self, world: &mut World, index: NodeIndex, action: PowerAction) -> Result<(), Violation> {
        match action {
            PowerAction::Bequeath { sleeper, .. } => {
                self.list(world, index, Some(*sleeper));
                self.events.push(world.now() + BEQUEST_TIME, Event::Power(index, Change::Bequeathed));
            }
            PowerAction::Withdraw => self.list(world, index, None),
            PowerAction::SwitchOff => {
                world.switch_off(index)?;
                self.events.push(world.now() + DETECTION_TIME, Event::Power(index, Change::Missed));
            }
            PowerAction::Wake { node, .. } => {
                let sleeper = self.indices[&node];
                if let Some(booted) = world.wake(sleeper) {
                    self.events.push(booted, Event::Power(sleeper, Change::Booted));
                }
            }
        }
        Ok(())
    }

    pub(super) fn follow_power(&mut self, world: &mut World, index: NodeIndex, change: Change) {
        match change {
            Change::Bequeathed => self.nodes[index].trader.handle_power(world.now(), PowerEvent::Bequeathed),
            Change::Missed => {}
            Change::Booted => self.nodes[index].reboot(world, index, &self.settings),
        }
        self.announce(world);
    }

    fn list(&mut self, world: &World, index: NodeIndex, sleeper: Option<Sleeper>) {
        let (id, sleepers) = (self.nodes[index].id, &mut Arc::make_mut(&mut self.catalogue).sleepers);
        sleepers.remove(&id);
        sleepers.extend(sleeper.map(|sleeper| (id, sleeper)));
        self.announce(world);
    }
}
