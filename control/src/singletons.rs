//! Choosing a singleton's home, and saying what it waits for.

use std::collections::BTreeSet;

use bourse_protocol::{
    App, AppName, AppSpec, Change, Charter, Custody, Deed, Manifest, MemberId, MoveOrder, Provenance, Role,
};

use crate::homes::Award;
use crate::{Error, Result, View, words};

/// A new title for a singleton, which leaves out the nodes that cannot be asked.
pub struct Release {
    pub changes: Vec<Change>,
    /// The administrator vouches that none of these runs it.
    pub passed_over: Vec<String>,
    /// What a machine would lose of its data, in a sentence.
    pub loss: Option<String>,
}

impl View {
    /// What must go with `manifest`: a title for each that is new to being a singleton, and a home that can run it.
    pub(crate) fn settle(&self, manifest: &Manifest) -> Vec<Change> {
        let homes = self.new_homes(manifest.all()).into_iter();
        homes
            .filter_map(|(app, spec, home)| Some(self.settle_at(app, spec, home.ok()?, Provenance::Image)))
            .flatten()
            .collect()
    }

    /// What must go with one manifest to give it the home that [`Self::new_homes`] found, and a machine its `disk`.
    pub(crate) fn settle_at(&self, app: &AppName, spec: &AppSpec, home: MemberId, disk: Provenance) -> Vec<Change> {
        let live = self.survey.catalogue.get(app);
        let custody = live.and_then(|live| live.custody.as_ref());
        if spec.machine.is_some() {
            [self.machine_charter(app, home, disk)].into_iter().chain(self.summons(home)).collect()
        } else if custody.is_some() && live.is_some_and(|live| live.spec.singleton) {
            vec![Change::SetHome { app: app.clone(), node: home }]
        } else {
            charter(app, home, self.known_nodes().chain(custody.map(|custody| custody.home)).collect())
        }
    }

    /// Those of `specs` that need a home, each with its award. A machine that has a disk is where that is.
    pub(crate) fn new_homes<'a>(
        &self,
        specs: impl IntoIterator<Item = (&'a AppName, &'a AppSpec)>,
    ) -> Vec<(&'a AppName, &'a AppSpec, Award)> {
        let needs_home = |(app, spec): &(&AppName, &AppSpec)| {
            let live = self.survey.catalogue.get(app).filter(|live| live.spec.singleton);
            match live.and_then(|live| live.custody.as_ref()) {
                _ if spec.machine.is_some() => self.kept_disk(app).is_none(),
                Some(custody) => self.report_of(custody.home).is_some_and(|node| !self.can_run(spec, node)),
                None => true,
            }
        };
        let homeless: Vec<_> = specs.into_iter().filter(|(_, spec)| spec.singleton).filter(needs_home).collect();
        let lots: Vec<_> = homeless.iter().map(|(_, spec)| self.new_lot(spec)).collect();
        homeless
            .into_iter()
            .zip(self.award_homes(&lots, |_| true))
            .map(|((app, spec), home)| (app, spec, home))
            .collect()
    }

    /// Each singleton whose home is `node`, with its award among the other nodes.
    pub(crate) fn evacuation(&self, node: MemberId) -> Vec<(&App, Award)> {
        let homed = self.singletons().filter(|(app, custody)| self.home_of(app, custody) == node);
        let apps: Vec<_> = homed.map(|(app, _)| app).collect();
        if apps.is_empty() {
            return Vec::new();
        }
        let lots: Vec<_> = apps.iter().map(|app| self.lot_on(node, app)).collect();
        apps.into_iter().zip(self.award_homes(&lots, |other| other != node)).collect()
    }

    /// The changes that move each singleton whose home is `node` to another, if there is one.
    pub(crate) fn rehome(&self, node: MemberId) -> Vec<Change> {
        let change = |(app, home): (&App, Award)| {
            let to = home.ok()?;
            Some(match self.whereabouts(&app.name) {
                Some((disk, _)) => Change::MoveMachine(MoveOrder { disk, to, offline: false, at: self.status.at }),
                None => Change::SetHome { app: app.name.clone(), node: to },
            })
        };
        self.evacuation(node).into_iter().filter_map(change).collect()
    }

    pub(crate) fn home_of(&self, app: &App, custody: &Custody) -> MemberId {
        self.whereabouts(&app.name).map_or(custody.home, |(_, holder)| holder)
    }

    /// A node that is switched off before its successor has stored a title takes the title with it.
    pub(crate) fn handover_pending(&self, node: MemberId) -> Option<String> {
        self.singletons().filter(|(app, custody)| self.home_of(app, custody) != node).find_map(|(app, custody)| {
            let own = self.deed(node, &app.name, custody)?;
            let holder = own.holder?;
            let taken =
                holder != node && self.deed(holder, &app.name, custody).is_none_or(|theirs| theirs.epoch >= own.epoch);
            (!taken).then(|| format!("{} to take {} over", self.name_of(self.home_of(app, custody)), app.name))
        })
    }

    pub fn release(&self, name: &str) -> Result<Release> {
        let (app, runs_on) = match self.schedule(name) {
            Some(status) => {
                let job = &*self.survey.catalogue.jobs[&status.name];
                let is_home_up = job.custody.as_ref().is_some_and(|custody| self.survey.roster.is_up(custody.home));
                (job, status.home.as_ref().filter(|_| is_home_up && status.waiting.is_none()))
            }
            None => {
                self.app(name).map(|(app, status)| (app, status.instances.first().map(|instance| &instance.node)))?
            }
        };
        let refuse = |why: String| Err(Error::NotStuck { app: app.name.clone(), why });
        if !app.spec.singleton {
            return refuse("it is not a singleton, so it moves by itself".to_owned());
        }
        if let Some(node) = runs_on {
            return refuse(format!("{node} runs it; `bourse drain` would move it"));
        }
        let named = app.custody.iter().flat_map(|custody| [custody.home, custody.charter.first]);
        let (witnesses, unheard): (BTreeSet<_>, BTreeSet<_>) =
            self.known_nodes().chain(named).partition(|node| self.survey.roster.is_up(*node));
        if app.spec.machine.is_some() {
            return self.release_machine(app, self.names(unheard));
        }
        let stays = app.custody.as_ref().map(|custody| custody.home);
        let stays = stays
            .filter(|home| self.open_nodes().any(|(member, node)| member.id == *home && self.can_run(&app.spec, node)));
        let home = stays.map_or_else(|| self.award_home(self.new_lot(&app.spec), |_| true), Ok);
        let home = home.map_err(|why| Error::Unplaceable { app: app.name.clone(), why })?;
        Ok(Release { changes: charter(&app.name, home, witnesses), passed_over: self.names(unheard), loss: None })
    }

    /// What keeps a singleton from running, if it is for want of its title or of its home.
    pub(crate) fn singleton_wait(&self, app: &App) -> Option<String> {
        let name = &app.name;
        let Some(custody) = app.custody.as_ref().filter(|_| app.spec.singleton) else {
            return app.spec.singleton.then(|| format!("it has no home; `bourse release {name}` gives it one"));
        };
        let home = self.home_of(app, custody);
        let (awaited, what) = match self.latest_deed(name, custody).and_then(|deed| deed.holder) {
            Some(holder) if holder == home && self.report_of(holder).is_some() => {
                let others = custody.charter.witnesses.iter().copied().filter(|node| *node != holder);
                let alone = self.survey.roster.nodes() == [holder];
                (others.filter(|_| alone).collect(), "to confirm that it was not released meanwhile")
            }
            Some(holder) if self.report_of(holder).is_some() => (vec![holder], "to hand it over"),
            Some(holder) => (vec![holder], "to come back, since it may be running there"),
            None if self.report_of(home).is_none() => (vec![home], "to come back, since it may be running there"),
            None => {
                let unsworn =
                    custody.charter.witnesses.iter().filter(|node| self.deed(**node, name, custody).is_none());
                (unsworn.copied().collect(), "to confirm that it is not running there")
            }
        };
        let gone = awaited.iter().any(|node| !self.survey.roster.is_up(*node));
        let way_out = match (gone, app.spec.machine.is_some() && !self.survey.roster.is_up(home)) {
            (false, _) => String::new(),
            (true, false) => format!("; if it is off for good, run `bourse release {name}`"),
            (true, true) => format!("; if its disk is lost, run `bourse restore BACKUP --machine {name}`"),
        };
        (!awaited.is_empty()).then(|| format!("it waits for {} {what}{way_out}", words::list(&self.names(awaited))))
    }

    fn singletons(&self) -> impl Iterator<Item = (&App, &Custody)> {
        let singletons = self.survey.catalogue.all().filter(|app| app.spec.singleton);
        singletons.filter_map(|app| Some((&**app, app.custody.as_ref()?)))
    }

    pub(crate) fn latest_deed(&self, app: &AppName, custody: &Custody) -> Option<Deed> {
        self.known_nodes().filter_map(|node| self.deed(node, app, custody)).max_by_key(|deed| deed.epoch)
    }

    pub(crate) fn deed(&self, node: MemberId, app: &AppName, custody: &Custody) -> Option<Deed> {
        self.report_of(node)?.deeds.get(app).copied().filter(|deed| deed.charter == custody.id)
    }

    fn known_nodes(&self) -> impl Iterator<Item = MemberId> {
        self.survey.roster.members().filter(|member| member.role == Role::Node).map(|member| member.id)
    }

    pub(crate) fn names(&self, nodes: impl IntoIterator<Item = MemberId>) -> Vec<String> {
        nodes.into_iter().map(|node| words::member(&self.survey.roster, node)).collect()
    }
}

fn charter(app: &AppName, home: MemberId, witnesses: BTreeSet<MemberId>) -> Vec<Change> {
    let charter = Charter { first: home, witnesses, disk: None };
    vec![Change::SetCharter { app: app.clone(), charter }, Change::SetHome { app: app.clone(), node: home }]
}
