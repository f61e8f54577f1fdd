//! The invariants. They are judged from what really runs and is routed, and share no logic with the market.
//!
//! The rig adds its own: no start or resize overfills a node, nothing starts before its services, no singleton runs
//! twice, and the shares of every route add up to 1.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{App, AppName, InstanceId, InstanceState, MemberId, Moment, Reason, Subject};

use super::administrator::{BLOG, DOOMED, SHOP};
use super::schedule::Setting;
use crate::rig::{Daemon, Rig, name};

/// How long the routes that a dispatcher saved may be out of date after it starts.
const CATCHING_UP: Duration = Duration::from_secs(4);
/// How long an order may be on its way.
const LONGEST_DELAY: Duration = Duration::from_secs(3);

#[derive(Debug)]
#[expect(dead_code, reason = "the fields are for the reader of a failure")]
pub enum Violation {
    /// The market did, or one of the rig's own checks.
    Panicked,
    StoppedWithoutCause {
        node: usize,
        app: AppName,
    },
    StoppedWhileRoutedTo {
        node: usize,
        app: AppName,
    },
    BooksDifferFromWhatRuns {
        node: usize,
    },
    RemovedApplicationReturned {
        member: usize,
    },
    CapacityDipped {
        app: AppName,
    },
    ViewsDiffer,
    Leaked {
        node: usize,
        app: AppName,
    },
    Doubled {
        node: usize,
        app: AppName,
    },
    ServiceMissing {
        node: usize,
        app: AppName,
    },
    NotDrained {
        node: usize,
    },
    AwayFromHome {
        app: AppName,
    },
    OutsideItsBounds {
        app: AppName,
    },
    RoutesDifferFromWhatRuns {
        app: AppName,
    },
    Unserved {
        app: AppName,
    },
}

pub struct Checker {
    setting: Setting,
    healthy: BTreeSet<InstanceId>,
    /// The members that have had the doomed application, and whether each still has.
    had_doomed: BTreeMap<(MemberId, u32), bool>,
    /// The instances whose node has been drained, or whose application has had a maximum.
    dispensable: BTreeSet<InstanceId>,
    floors: BTreeMap<AppName, usize>,
    /// When a running node last took a crashed one to be up.
    last_misled: Moment,
}

fn ensure(holds: bool, violation: impl FnOnce() -> Violation) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(violation()) }
}

fn known_to<'a>(rig: &'a Rig, member: usize, app: &AppName) -> Option<&'a Arc<App>> {
    rig.mesh.peers[member].ledger.catalogue().get(app)
}

fn healthy<'a>(rig: &'a Rig, app: &'a AppName) -> impl Iterator<Item = InstanceId> + 'a {
    let guests = rig.nodes.iter().flat_map(|node| &node.guests);
    guests.filter(|(_, guest)| guest.healthy && guest.app.name == *app).map(|(id, _)| *id)
}

fn is_drained(rig: &Rig, node: usize) -> bool {
    rig.mesh.peers[node].ledger.catalogue().drains.contains_key(&rig.id(node))
}

fn is_capped(rig: &Rig, app: &AppName) -> bool {
    (0..rig.members()).any(|member| known_to(rig, member, app).is_some_and(|app| app.spec.max_instances.is_some()))
}

fn is_needed(rig: &Rig, node: usize, service: &AppName) -> bool {
    rig.nodes[node].guests.values().any(|guest| guest.app.spec.needs.contains(service))
}

fn routed(rig: &Rig, dispatcher: usize, app: &AppName) -> BTreeSet<InstanceId> {
    let targets = rig.dispatchers[dispatcher].routes.get(app).into_iter().flat_map(|route| &route.targets);
    targets.filter(|target| !target.draining).map(|target| target.instance).collect()
}

impl Checker {
    pub fn new(setting: Setting) -> Self {
        Self {
            setting,
            healthy: BTreeSet::new(),
            had_doomed: BTreeMap::new(),
            dispensable: BTreeSet::new(),
            floors: BTreeMap::new(),
            last_misled: Moment::default(),
        }
    }

    /// From now on, each application must keep as many nodes serving it as it has, up to its minimum.
    ///
    /// Until a crash is known, a drain or a maximum may keep a dead instance and not a live one.
    pub fn expect_no_dip(&mut self, rig: &Rig) {
        let recent_crash = rig.now < self.last_misled + LONGEST_DELAY;
        let has_drain = rig.mesh.peers.iter().any(|peer| !peer.ledger.catalogue().drains.is_empty());
        for app in [SHOP, BLOG].map(name).into_iter().filter(|_| self.setting.roomy) {
            if !(recent_crash && (has_drain || is_capped(rig, &app))) {
                let mut instances = rig.instances(app.as_str());
                instances.retain(|(_, instance)| matches!(instance.state, InstanceState::Ready | InstanceState::Spare));
                instances.dedup_by_key(|(node, _)| *node);
                self.floors.insert(app, instances.len());
            }
        }
    }

    /// To be called at every tick.
    pub fn watch(&mut self, rig: &Rig) -> Result<(), Violation> {
        for (node, machine) in rig.nodes.iter().enumerate() {
            let believes =
                |at| rig.daemon(at) != Daemon::Gone && rig.mesh.peers[at].membership.roster().is_up(rig.id(node));
            if !machine.up && (0..rig.nodes.len()).any(believes) {
                self.last_misled = rig.now;
            }
            for (id, guest) in &machine.guests {
                if is_drained(rig, node) || is_capped(rig, &guest.app.name) {
                    self.dispensable.insert(*id);
                }
                if guest.healthy {
                    self.healthy.insert(*id);
                } else if self.healthy.remove(id) {
                    self.judge_stop(rig, node, *id, &guest.app)?;
                }
            }
        }
        let doomed = name(DOOMED);
        for member in (0..rig.members()).filter(|member| rig.daemon(*member) == Daemon::Running) {
            let has = known_to(rig, member, &doomed).is_some();
            let memory = (rig.id(member), rig.mesh.peers[member].disk.lapses);
            if has || self.had_doomed.contains_key(&memory) {
                let had_lost = self.had_doomed.insert(memory, has) == Some(false);
                ensure(!(has && had_lost), || Violation::RemovedApplicationReturned { member })?;
            }
        }
        for (app, floor) in &mut self.floors {
            let minimums = (0..rig.members()).filter_map(|member| Some(known_to(rig, member, app)?.spec.min_instances));
            *floor = minimums.fold(*floor, |least, minimum| least.min(minimum as usize));
            ensure(healthy(rig, app).count() >= *floor, || Violation::CapacityDipped { app: app.clone() })?;
        }
        if rig.now.0.subsec_millis() == 0 { books_are_true(rig) } else { Ok(()) }
    }

    fn judge_stop(&self, rig: &Rig, node: usize, id: InstanceId, started_as: &App) -> Result<(), Violation> {
        let app = started_as.name.clone();
        let outdated = match known_to(rig, node, &app) {
            Some(wanted) => wanted.revision != started_as.revision,
            None => !rig.mesh.peers[node].ledger.history(&Subject::manifest(&app)).is_empty(),
        };
        if started_as.spec.service.is_some() {
            return ensure(outdated || !is_needed(rig, node, &app), || Violation::ServiceMissing { node, app });
        }
        let has_twin = healthy(rig, &app).any(|other| rig.nodes[node].guests.contains_key(&other));
        let has_cause = outdated || has_twin || self.dispensable.contains(&id);
        if self.setting.roomy && !has_cause {
            return Err(Violation::StoppedWithoutCause { node, app });
        }
        let is_surprised = |at: usize| {
            let dispatcher = &rig.dispatchers[at];
            dispatcher.daemon == Daemon::Running
                && rig.now - dispatcher.clock.started > CATCHING_UP
                && routed(rig, at, &app).contains(&id)
        };
        let surprise = self.setting.planned && (0..rig.dispatchers.len()).any(is_surprised);
        ensure(!surprise, || Violation::StoppedWhileRoutedTo { node, app })
    }
}

fn books_are_true(rig: &Rig) -> Result<(), Violation> {
    rig.reports().try_for_each(|(node, report)| {
        let booked: BTreeSet<_> = report.instances.iter().map(|instance| instance.id).collect();
        let (services, instances): (BTreeMap<_, _>, BTreeMap<_, _>) =
            rig.nodes[node].guests.iter().partition(|(_, guest)| guest.app.spec.service.is_some());
        let booked_services = report.services.iter().filter(|service| service.state.is_some()).count();
        let agree = booked.iter().eq(instances.into_keys()) && booked_services == services.len();
        ensure(agree, || Violation::BooksDifferFromWhatRuns { node })
    })
}

/// Whether it has been given several instances on a node on purpose.
fn is_multiplied(rig: &Rig, app: &AppName) -> bool {
    rig.instances(app.as_str()).iter().any(|(_, instance)| instance.reason == Reason::Saturation)
}

pub fn one_view(rig: &Rig) -> Result<(), Violation> {
    ensure(rig.has_one_view(), || Violation::ViewsDiffer)
}

pub fn converged(rig: &Rig) -> Result<(), Violation> {
    one_view(rig)?;
    for (node, machine) in rig.nodes.iter().enumerate() {
        let mut seen = BTreeSet::new();
        for guest in machine.guests.values() {
            let app = || guest.app.name.clone();
            let wanted = known_to(rig, node, &app()).is_some_and(|wanted| wanted.revision == guest.app.revision);
            let used = guest.app.spec.service.is_none() || is_needed(rig, node, &app());
            ensure(wanted && used && guest.healthy, || Violation::Leaked { node, app: app() })?;
            ensure(seen.insert(app()) || is_multiplied(rig, &app()), || Violation::Doubled { node, app: app() })?;
            let runs = |service: &AppName| machine.guests.values().any(|other| other.app.name == *service);
            ensure(guest.app.spec.needs.iter().all(runs), || Violation::ServiceMissing { node, app: app() })?;
            let custody = known_to(rig, node, &app()).and_then(|wanted| wanted.custody.as_ref());
            ensure(custody.is_none_or(|it| it.home == rig.id(node)), || Violation::AwayFromHome { app: app() })?;
        }
        ensure(seen.is_empty() || !is_drained(rig, node), || Violation::NotDrained { node })?;
    }
    for (name, App { spec, .. }) in rig.mesh.peers[0].ledger.catalogue().apps.iter().map(|(name, app)| (name, &**app)) {
        let (running, app): (BTreeSet<_>, _) = (healthy(rig, name).collect(), || name.clone());
        let bounds = spec.min_instances..=spec.max_instances.unwrap_or(u32::MAX);
        ensure(bounds.contains(&(running.len() as u32)), || Violation::OutsideItsBounds { app: app() })?;
        let agree = (0..rig.dispatchers.len()).all(|dispatcher| routed(rig, dispatcher, name) == running);
        ensure(agree, || Violation::RoutesDifferFromWhatRuns { app: app() })?;
        ensure(rig.serves_all(name.as_str()), || Violation::Unserved { app: app() })?;
    }
    Ok(())
}
