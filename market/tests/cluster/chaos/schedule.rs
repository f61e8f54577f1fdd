//! What happens to the cluster, drawn at random.

use std::fmt::Write;
use std::time::Duration;

use bourse_protocol::{Change, Priority};
use jiff::SignedDuration;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use super::apply;
use crate::rig::{Daemon, Network, Rig, name};

/// The first has a minimum and maximum that change. The last may be removed, and is never applied again.
pub const APPS: [&str; 3] = ["shop", "blog", DOOMED];
pub const DOOMED: &str = "doomed";

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// Only what an administrator means to do happens.
    pub planned: bool,
    /// Memory never runs short, so no instance has to make way for another.
    pub roomy: bool,
}

#[derive(Debug)]
enum Event {
    Update { app: &'static str, min: u32, max: Option<u32> },
    Prioritise { app: &'static str, priority: f64 },
    Remove,
    Load { app: &'static str, cores: f64 },
    KillDaemon,
    RestartDaemon,
    BootAll,
    Crash { keeps_disk: bool },
    Pause { seconds: f64 },
    Split { side: Vec<usize>, one_way: bool },
    Degrade { loss: f64, repeats: f64, jitter_ms: u64 },
    Heal,
    Leap { seconds: u64 },
    Skew { hours: i64 },
}

pub struct Schedule {
    pub story: String,
    setting: Setting,
    rng: Xoshiro256PlusPlus,
    version: usize,
}

impl Schedule {
    pub fn new(setting: Setting, rng: Xoshiro256PlusPlus) -> Self {
        Self { story: String::new(), setting, rng, version: 0 }
    }

    /// Makes one thing happen, and returns the time until the next.
    pub fn strike(&mut self, rig: &mut Rig) -> Duration {
        let (member, event) = (self.rng.random_range(0..rig.members()), self.draw(rig.members()));
        self.perform(rig, member, event);
        let longest = if self.rng.random() { 1_000 } else { 6_000 };
        Duration::from_millis(self.rng.random_range(0..longest))
    }

    pub fn calm(&mut self, rig: &mut Rig) {
        self.perform(rig, 0, Event::Heal);
        self.perform(rig, 0, Event::BootAll);
        for member in 0..rig.members() {
            rig.set_daemon(member, Daemon::Running);
        }
        APPS.into_iter().for_each(|app| rig.load(app, 0.1));
    }

    fn draw(&mut self, members: usize) -> Event {
        let rng = &mut self.rng;
        let app = APPS[rng.random_range(0..2)];
        match rng.random_range(0..if self.setting.planned { 9 } else { 20 }) {
            0 | 1 if app == APPS[0] => {
                Event::Update { app, min: rng.random_range(1..=2), max: rng.random_bool(0.3).then_some(2) }
            }
            0 | 1 => Event::Update { app, min: 1, max: None },
            2 => Event::Prioritise { app, priority: rng.random_range(0.5..10.0) },
            3 => Event::Remove,
            4 | 5 => Event::Load { app, cores: rng.random_range(0.0..2.5) },
            6 => Event::KillDaemon,
            7 => Event::RestartDaemon,
            8 | 9 => Event::BootAll,
            10 | 11 => Event::Crash { keeps_disk: rng.random() },
            12 => Event::Pause { seconds: rng.random_range(0.5..10.0) },
            13..=15 => Event::Split { side: (0..members).filter(|_| rng.random()).collect(), one_way: rng.random() },
            16 => Event::Degrade {
                loss: rng.random_range(0.0..0.4),
                repeats: rng.random_range(0.0..0.3),
                jitter_ms: rng.random_range(0..2_000),
            },
            17 => Event::Heal,
            18 => Event::Leap { seconds: rng.random_range(1..4_000) },
            _ => Event::Skew { hours: if rng.random() { -1 } else { 2 * 365 * 24 } },
        }
    }

    fn perform(&mut self, rig: &mut Rig, member: usize, event: Event) {
        writeln!(self.story, "{:.2?}: at {member}, {event:?}", rig.now.0).unwrap();
        let can_publish = rig.daemon(member) == Daemon::Running;
        let has_doomed = rig.mesh.peers[member].ledger.catalogue().apps.contains_key(&name(DOOMED));
        match event {
            Event::Update { app, min, max } if can_publish => {
                self.version += 1;
                rig.publish(member, apply(app, self.version, min, max));
            }
            Event::Prioritise { app, priority } if can_publish => {
                rig.publish(member, Change::SetPriority { app: name(app), priority: Some(Priority(priority)) });
            }
            Event::Remove if can_publish && has_doomed => rig.publish(member, Change::Remove { app: name(DOOMED) }),
            Event::Update { .. } | Event::Prioritise { .. } | Event::Remove => {}
            Event::Load { app, cores } => rig.load(app, cores),
            Event::KillDaemon => rig.set_daemon(member, Daemon::Gone),
            Event::RestartDaemon => rig.boot(member),
            Event::BootAll => {
                let gone: Vec<_> = (0..rig.members()).filter(|member| rig.daemon(*member) == Daemon::Gone).collect();
                gone.into_iter().for_each(|member| rig.boot(member));
            }
            Event::Crash { keeps_disk } => {
                rig.crash(member);
                // One disk is spared, since nothing is promised if all are lost.
                if !keeps_disk && member > 0 {
                    rig.wipe(member);
                }
            }
            Event::Pause { seconds } if rig.daemon(member) == Daemon::Running => rig.pause(member, seconds),
            Event::Pause { .. } => {}
            Event::Split { side, one_way } => {
                let (inside, outside): (Vec<_>, Vec<_>) = (0..rig.members()).partition(|member| side.contains(member));
                for (from, to) in inside.iter().flat_map(|from| outside.iter().map(move |to| (*from, *to))) {
                    let (from, to) = (rig.id(from), rig.id(to));
                    rig.network.cuts.extend([(from, to)].into_iter().chain((!one_way).then_some((to, from))));
                }
            }
            Event::Degrade { loss, repeats, jitter_ms } => {
                let network = &mut rig.network;
                (network.loss, network.repeats, network.jitter) = (loss, repeats, Duration::from_millis(jitter_ms));
            }
            Event::Heal => rig.network = Network::default(),
            Event::Leap { seconds } => rig.clock(member).leapt += Duration::from_secs(seconds),
            Event::Skew { hours } => rig.clock(member).skew = SignedDuration::from_hours(hours),
        }
    }
}
