//! Choosing a singleton's home, and saying what it waits for.

use std::collections::BTreeSet;

use bourse_protocol::{App, AppName, AppSpec, Change, Charter, Custody, Deed, MemberId, Mib, NodeReport, Role};

use crate::{Error, Result, View, words};

/// A new title for a singleton, which leaves out the nodes that cannot be asked.
pub struct Release {
    pub changes: Vec<Change>,
    /// The administrator vouches that none of these runs it.
    pub passed_over: Vec<String>,
}

impl View {
    /// What must go with `spec` if it is a singleton: a title if it is new to that, or a home that can run it.
    ///
    /// `earlier` are the changes that go in the same record, whose singletons have taken room already.
    pub(crate) fn settle(&self, app: &AppName, spec: &AppSpec, earlier: &[Change]) -> Vec<Change> {
        if !spec.singleton {
            return Vec::new();
        }
        let live = self.survey.catalogue.get(app);
        let custody = live.and_then(|live| live.custody.as_ref());
        let home = self.choose_home(spec, None, earlier);
        match custody.filter(|_| live.is_some_and(|live| live.spec.singleton)) {
            Some(custody) if self.report_of(custody.home).is_some_and(|node| !self.can_run(spec, node)) => {
                home.map(|node| Change::SetHome { app: app.clone(), node }).into_iter().collect()
            }
            Some(_) => Vec::new(),
            None => {
                let witnesses = self.known_nodes().chain(custody.map(|custody| custody.home)).collect();
                home.map_or_else(Vec::new, |home| charter(app, home, witnesses))
            }
        }
    }

    /// The changes that move each singleton whose home is `node` to another, if there is one.
    pub(crate) fn rehome(&self, node: MemberId) -> Vec<Change> {
        let mut changes = Vec::new();
        for (app, _) in self.singletons().filter(|(_, custody)| custody.home == node) {
            let home = self.choose_home(&app.spec, Some(node), &changes);
            changes.extend(home.map(|node| Change::SetHome { app: app.name.clone(), node }));
        }
        changes
    }

    /// A node that is switched off before its successor has stored a title takes the title with it.
    pub(crate) fn handover_pending(&self, node: MemberId) -> Option<String> {
        self.singletons().filter(|(_, custody)| custody.home != node).find_map(|(app, custody)| {
            let own = self.deed(node, &app.name, custody)?;
            let holder = own.holder?;
            let taken =
                holder != node && self.deed(holder, &app.name, custody).is_none_or(|theirs| theirs.epoch >= own.epoch);
            (!taken).then(|| format!("{} to take {} over", words::member(&self.survey.roster, custody.home), app.name))
        })
    }

    pub fn release(&self, name: &str) -> Result<Release> {
        let (app, runs_on) = match self.schedule(name) {
            Some(job) => (&*self.survey.catalogue.jobs[&job.name], job.home.as_ref().filter(|_| job.waiting.is_none())),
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
        let stays = app.custody.as_ref().map(|custody| custody.home);
        let stays = stays
            .filter(|home| self.open_nodes().any(|(member, node)| member.id == *home && self.can_run(&app.spec, node)));
        let home = stays.or_else(|| self.choose_home(&app.spec, None, &[])).ok_or_else(|| self.homeless(app))?;
        Ok(Release { changes: charter(&app.name, home, witnesses), passed_over: self.names(unheard) })
    }

    /// What keeps a singleton from running, if it is for want of its title or of its home.
    pub(crate) fn singleton_wait(&self, app: &App) -> Option<String> {
        let name = &app.name;
        let Some(custody) = app.custody.as_ref().filter(|_| app.spec.singleton) else {
            return app.spec.singleton.then(|| format!("it has no home; `bourse release {name}` gives it one"));
        };
        let (awaited, what) = match self.latest_deed(name, custody).and_then(|deed| deed.holder) {
            Some(holder) if holder == custody.home && self.report_of(holder).is_some() => {
                let others = custody.charter.witnesses.iter().copied().filter(|node| *node != holder);
                let alone = self.survey.roster.nodes() == [holder];
                (others.filter(|_| alone).collect(), "to confirm that it was not released meanwhile")
            }
            Some(holder) if self.report_of(holder).is_some() => (vec![holder], "to hand it over"),
            Some(holder) => (vec![holder], "to come back, since it may be running there"),
            None if self.report_of(custody.home).is_none() => {
                (vec![custody.home], "to come back, since it may be running there")
            }
            None => {
                let unsworn =
                    custody.charter.witnesses.iter().filter(|node| self.deed(**node, name, custody).is_none());
                (unsworn.copied().collect(), "to confirm that it is not running there")
            }
        };
        let gone = awaited.iter().any(|node| !self.survey.roster.is_up(*node));
        let way_out =
            if gone { format!("; if it is off for good, run `bourse release {name}`") } else { String::new() };
        (!awaited.is_empty()).then(|| format!("it waits for {} {what}{way_out}", words::list(&self.names(awaited))))
    }

    /// The node with the most free memory, of those that could run it.
    fn choose_home(&self, spec: &AppSpec, except: Option<MemberId>, earlier: &[Change]) -> Option<MemberId> {
        let eligible = self.open_nodes().filter(|(member, node)| Some(member.id) != except && self.can_run(spec, node));
        let room = |id: MemberId, node: &NodeReport| {
            let held: Mib = node.instances.iter().map(|instance| instance.grant.memory).sum();
            let promised =
                earlier.iter().filter(|change| matches!(change, Change::SetHome { node, .. } if *node == id));
            node.capacity.memory.saturating_sub(held + Mib(promised.count() as u64 * spec.memory.0))
        };
        eligible.max_by_key(|(member, node)| room(member.id, node)).map(|(member, _)| member.id)
    }

    fn singletons(&self) -> impl Iterator<Item = (&App, &Custody)> {
        let singletons = self.survey.catalogue.all().filter(|app| app.spec.singleton);
        singletons.filter_map(|app| Some((&**app, app.custody.as_ref()?)))
    }

    fn homeless(&self, app: &App) -> Error {
        let why = self.unplaceable(&app.spec).unwrap_or_else(|| "every node that could is drained".to_owned());
        Error::Unplaceable { app: app.name.clone(), why }
    }

    fn latest_deed(&self, app: &AppName, custody: &Custody) -> Option<Deed> {
        self.known_nodes().filter_map(|node| self.deed(node, app, custody)).max_by_key(|deed| deed.epoch)
    }

    fn deed(&self, node: MemberId, app: &AppName, custody: &Custody) -> Option<Deed> {
        self.report_of(node)?.deeds.get(app).copied().filter(|deed| deed.charter == custody.id)
    }

    fn known_nodes(&self) -> impl Iterator<Item = MemberId> {
        self.survey.roster.members().filter(|member| member.role == Role::Node).map(|member| member.id)
    }

    fn names(&self, nodes: impl IntoIterator<Item = MemberId>) -> Vec<String> {
        nodes.into_iter().map(|node| words::member(&self.survey.roster, node)).collect()
    }
}

fn charter(app: &AppName, home: MemberId, witnesses: BTreeSet<MemberId>) -> Vec<Change> {
    let charter = Charter { first: home, witnesses };
    vec![Change::SetCharter { app: app.clone(), charter }, Change::SetHome { app: app.clone(), node: home }]
}
