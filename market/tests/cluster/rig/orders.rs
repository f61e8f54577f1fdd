//! Updates, verdicts, drains and freezes, as the ledger would compose them.

use std::sync::Arc;

use bourse_protocol::{App, Digest, Drain, Member, Revision, Role, Roster, Trial, Verdict};
use rand::RngExt;

use super::{Rig, name};

impl Rig {
    pub fn app(&self, app: &str) -> &App {
        &self.catalogue.apps[&name(app)]
    }

    pub fn roster(&self) -> Roster {
        let address = ([127, 0, 0, 1], 0).into();
        let member = |id, up| Member { id, name: String::new(), role: Role::Node, address, boot: 1, up };
        self.nodes.iter().map(|node| member(node.config.id, node.up)).collect()
    }

    /// Puts a new revision on trial.
    pub fn update(&mut self, app: &str, revision: u64, change: impl FnOnce(&mut App)) {
        let fallback = Arc::new(App { rejection: None, ..self.app(app).proven().clone() });
        let trial = Some(Trial { update: Digest(self.rng.random()), fallback });
        self.edit(app, |app| {
            (app.revision, app.trial, app.rejection) = (Revision(revision), trial, None);
            change(app);
        });
    }

    pub fn drain(&mut self, node: usize, drain: Option<Drain>) {
        let (id, drains) = (self.nodes[node].config.id, &mut Arc::make_mut(&mut self.catalogue).drains);
        drains.remove(&id);
        drains.extend(drain.map(|drain| (id, drain)));
        self.spread_catalogue();
    }

    pub fn freeze(&mut self, frozen: bool) {
        Arc::make_mut(&mut self.catalogue).frozen = frozen;
        self.spread_catalogue();
    }

    pub(super) fn record(&mut self, verdict: Verdict) {
        let app = self.app(verdict.app.as_str()).clone();
        let Some(trial) = app.trial.clone().filter(|trial| trial.update == verdict.update) else { return };
        self.apply(match verdict.fault {
            Some(_) => App { rejection: Some(Arc::new(verdict)), ..App::clone(&trial.fallback) },
            None => App { trial: None, ..app },
        });
    }
}
