//! What happens to the cluster, drawn at random.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use bourse_protocol::{Change, Priority, PublicKey};
use jiff::SignedDuration;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use super::administrator::{self, APPS, BLOG, DOOMED, SERVICE, SHOP, SINGLETON, apply};
use crate::rig::{Daemon, Disk, Network, Rig, name};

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
    Drain { node: Option<usize> },
    Rehome { node: usize },
    Release { node: usize },
    Load { app: &'static str, cores: f64 },
    KillDaemon,
    RestartDaemon,
    BootAll,
    Crash { keeps_disk: bool },
    DamageCatalogue,
    RollBack,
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
    /// Each member's disk, as it was when something first happened to that member.
    snapshots: BTreeMap<PublicKey, Disk>,
    lost_a_disk: bool,
}

impl Schedule {
    pub fn new(setting: Setting, rng: Xoshiro256PlusPlus) -> Self {
        Self { story: String::new(), setting, rng, version: 0, snapshots: BTreeMap::new(), lost_a_disk: false }
    }

    /// Makes one thing happen, and returns the time until the next.
    pub fn strike(&mut self, rig: &mut Rig) -> Duration {
        let (member, event) = (self.rng.random_range(0..rig.members()), self.draw(rig));
        let disk = &rig.mesh.peers[member].disk;
        self.snapshots.entry(disk.key.public()).or_insert_with(|| disk.clone());
        self.perform(rig, member, event);
        let longest = if self.rng.random() { 1_000 } else { 6_000 };
        Duration::from_millis(self.rng.random_range(0..longest).max(1))
    }

    pub fn calm(&mut self, rig: &mut Rig) {
        self.perform(rig, 0, Event::Heal);
        self.perform(rig, 0, Event::BootAll);
        for member in 0..rig.members() {
            rig.set_daemon(member, Daemon::Running);
        }
        APPS.into_iter().for_each(|app| rig.load(app, 0.1));
    }

    /// To be called once the calm has brought one view.
    pub fn put_right(&mut self, rig: &mut Rig) {
        administrator::put_right(rig, self.setting.roomy, self.lost_a_disk);
    }

    fn draw(&mut self, rig: &Rig) -> Event {
        let rng = &mut self.rng;
        let (app, node) = ([SHOP, BLOG][rng.random_range(0..2)], rng.random_range(0..rig.nodes.len()));
        match rng.random_range(0..if self.setting.planned { 13 } else { 26 }) {
            0 | 1 if app == SHOP => {
                Event::Update { app, min: rng.random_range(1..=2), max: rng.random_bool(0.3).then_some(2) }
            }
            0 | 1 => Event::Update { app, min: 1, max: None },
            2 => Event::Update { app: if rng.random() { SERVICE } else { SINGLETON }, min: 1, max: None },
            3 => Event::Prioritise { app, priority: rng.random_range(0.5..10.0) },
            4 => Event::Remove,
            5 | 6 => Event::Drain { node: rng.random_bool(0.7).then_some(node) },
            7 if rng.random() => Event::Rehome { node },
            7 => Event::Release { node },
            8 | 9 => Event::Load { app, cores: rng.random_range(0.0..2.5) },
            10 => Event::KillDaemon,
            11 => Event::RestartDaemon,
            12 | 13 => Event::BootAll,
            14 | 15 => Event::Crash { keeps_disk: rng.random() },
            16 => Event::DamageCatalogue,
            17 => Event::RollBack,
            18 => Event::Pause { seconds: rng.random_range(0.5..10.0) },
            19..=21 => {
                Event::Split { side: (0..rig.members()).filter(|_| rng.random()).collect(), one_way: rng.random() }
            }
            22 => Event::Degrade {
                loss: rng.random_range(0.0..0.4),
                repeats: rng.random_range(0.0..0.3),
                jitter_ms: rng.random_range(0..2_000),
            },
            23 => Event::Heal,
            24 => Event::Leap { seconds: rng.random_range(1..4_000) },
            _ => Event::Skew { hours: if rng.random() { -1 } else { 2 * 365 * 24 } },
        }
    }

    fn perform(&mut self, rig: &mut Rig, member: usize, event: Event) {
        writeln!(self.story, "{:.2?}: at {member}, {event:?}", rig.now.0).unwrap();
        let catalogue = rig.mesh.peers[member].ledger.catalogue().clone();
        // No command would change an application through a member that does not have it.
        let can_publish = rig.daemon(member) == Daemon::Running && catalogue.apps.contains_key(&name(SINGLETON));
        let is_open = |node| can_publish && !catalogue.drains.contains_key(&rig.id(node));
        match event {
            Event::Update { app, min, max } if can_publish => {
                self.version += 1;
                rig.publish(member, apply(app, self.version, min, max));
            }
            Event::Prioritise { app, priority } if can_publish => {
                rig.publish(member, Change::SetPriority { app: name(app), priority: Some(Priority(priority)) });
            }
            Event::Remove if can_publish && catalogue.apps.contains_key(&name(DOOMED)) => {
                rig.publish(member, Change::Remove { app: name(DOOMED) });
            }
            Event::Drain { node } if can_publish => {
                rig.publish_all(member, administrator::drain_only(rig, &catalogue, node))
            }
            Event::Rehome { node } if is_open(node) => rig.publish(member, administrator::rehome(rig, node)),
            Event::Release { node } if is_open(node) => {
                rig.publish_all(member, administrator::charter(rig, node).into())
            }
            Event::Update { .. } | Event::Prioritise { .. } | Event::Remove => {}
            Event::Drain { .. } | Event::Rehome { .. } | Event::Release { .. } => {}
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
                    self.lost_a_disk = true;
                }
            }
            Event::DamageCatalogue | Event::RollBack if member == 0 => {}
            Event::DamageCatalogue => {
                rig.damage(member);
                rig.boot(member);
                self.lost_a_disk = true;
            }
            // Its deeds stay as they are: nothing is promised of a singleton if those are rolled back.
            Event::RollBack => {
                rig.crash(member);
                rig.roll_back(member, self.snapshots[&rig.mesh.peers[member].disk.key.public()].clone());
                self.lost_a_disk = true;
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
