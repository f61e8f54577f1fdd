//! Secrets are records like any other, but their values never enter the [`Catalogue`].
//!
//! A record that sets a secret also puts its users on trial. Their fallbacks keep the value before, and if any of them
//! fails, that value is in force again for all.

use std::collections::BTreeSet;

use bourse_protocol::{
    App, AppName, AppSpec, Catalogue, Change, Digest, Revision, SecretInfo, SecretName, SecretValue, Subject,
};

use super::revision::{revision, with_secrets};
use super::topic::Stamp;
use super::trials::Standing;
use super::{Edit, HISTORY, Ledger};

#[derive(Default)]
pub(super) struct Secret {
    /// Newest first.
    settings: Vec<Setting>,
    /// The index of the newest that has failed no trial.
    current: usize,
}

struct Setting {
    stamp: Stamp,
    version: u64,
    /// `None` if it was removed.
    value: Option<SecretValue>,
    tried_on: Vec<AppName>,
}

impl Setting {
    fn change(&self, name: &SecretName) -> Change {
        Change::SetSecret { name: name.clone(), value: self.value.clone(), version: self.version }
    }
}

/// The applications and services whose manifests, or their fallbacks on a trial, name `secret`.
pub fn users_of(catalogue: &Catalogue, secret: &SecretName) -> Vec<AppName> {
    let names_it = |app: &App| app.spec.secrets.values().any(|name| name == secret);
    let users = catalogue.all().filter(|app| names_it(app) || names_it(app.proven()));
    users.map(|app| app.name.clone()).collect()
}

/// A change as it may be shown.
pub(super) fn discreet(change: Change) -> Change {
    match change {
        Change::SetSecret { name, version, .. } => Change::SetSecret { name, value: None, version },
        other => other,
    }
}

impl Ledger {
    pub fn secret(&self, name: &SecretName) -> Option<&SecretValue> {
        self.setting(name, None)?.value.as_ref()
    }

    /// The value to start an instance of `app` with, which may be of the revision that a trial would go back to.
    pub fn secret_for(&self, app: &App, name: &SecretName) -> Option<&SecretValue> {
        if self.catalogue.services.get(&app.name).is_some_and(|listed| listed.revision != app.revision)
            && let Some(setting) = self.setting_in_revision(app, name)
        {
            return setting.value.as_ref();
        }
        let on_trial = self.catalogue.apps.get(&app.name).filter(|listed| listed.trial.is_some());
        let is_fallback = on_trial.is_some_and(|listed| listed.revision != app.revision);
        self.setting(name, is_fallback.then_some(&app.name))?.value.as_ref()
    }

    pub fn secrets(&self) -> Vec<SecretInfo> {
        let set = self.secrets.iter().filter_map(|(name, secret)| {
            let setting = self.setting(name, None).filter(|setting| setting.value.is_some())?;
            let latest = &self.current(&Subject::secret(name))?.record;
            let record = self.listed.get(&setting.stamp.record).map_or(latest, |listed| &listed.record);
            let (author, at) = (self.author(record.signer()).to_owned(), record.open()?.at);
            Some(SecretInfo { name: name.clone(), author, at, taken_back: secret.current > 0 })
        });
        set.collect()
    }

    /// Every value in a secret's history: an instance that was given an old one may still print it.
    pub fn values_of(&self, name: &SecretName) -> Vec<SecretValue> {
        let settings = self.secrets.get(name).into_iter().flat_map(|secret| &secret.settings);
        settings.filter_map(|setting| setting.value.clone()).collect()
    }

    /// The changes that make it final that secrets were taken back. A verdict is forgotten in time, and an older
    /// member does not apply one to a secret.
    pub fn secret_reversals(&self) -> Vec<Change> {
        let taken_back = self.secrets.iter().filter(|(_, secret)| secret.current > 0);
        taken_back.map(|(name, secret)| secret.settings[secret.current].change(name)).collect()
    }

    /// The change that gives a secret the value that it had when the record `version` applied `app`.
    pub fn secret_as_of(&self, name: &SecretName, app: &AppName, version: Digest) -> Option<Change> {
        let applied = self.topics.get(&Subject::manifest(app))?.history.iter().find(|stamp| stamp.record == version)?;
        let mut earlier = self.secrets.get(name)?.settings.iter().filter(|setting| setting.stamp <= *applied);
        let setting = earlier.find(|setting| !self.stands_as(setting, Standing::Failed))?;
        setting.value.is_some().then(|| setting.change(name))
    }

    /// The latest value of each secret that is not on trial.
    pub(super) fn proven_secrets(&self) -> impl Iterator<Item = Change> {
        self.secrets.iter().filter_map(|(name, secret)| {
            let is_proven =
                |it: &&Setting| !self.stands_as(it, Standing::Failed) && !self.stands_as(it, Standing::Open);
            let setting = secret.settings.iter().find(is_proven).or(secret.settings.last())?;
            setting.value.is_some().then(|| setting.change(name))
        })
    }

    /// The revision of `spec`, as its author `stated` it, with the secrets as they stand or as they do for the
    /// fallback of an application.
    pub(super) fn revision_of(
        &self,
        spec: &AppSpec,
        stated: Option<Revision>,
        fallback_of: Option<&AppName>,
    ) -> Revision {
        let versions = spec.secrets.values().map(|name| self.setting(name, fallback_of).map_or(0, |it| it.version));
        with_secrets(stated.unwrap_or_else(|| revision(spec)), versions)
    }

    /// Takes in the secrets that a record sets, and adds their users to `touched`.
    pub(super) fn note_secrets(&mut self, stamp: Stamp, edits: &[Edit], touched: &mut BTreeSet<AppName>) {
        for edit in edits.iter().filter(|edit| edit.subject.is_secret()) {
            let Some(Change::SetSecret { name, value, version }) = edit.read() else { continue };
            touched.extend(users_of(&self.catalogue, &name));
            let settings = &mut self.secrets.entry(name).or_default().settings;
            if let Err(place) = settings.binary_search_by(|setting| stamp.cmp(&setting.stamp)) {
                let tried_on = edits.iter().filter_map(|edit| edit.subject.fallback_of()).collect();
                settings.insert(place, Setting { stamp, version, value, tried_on });
                settings.truncate(HISTORY);
            }
        }
    }

    /// Follows the verdicts so far, and adds the users of each secret that they change to `touched`.
    pub(super) fn judge_secrets(&mut self, touched: &mut BTreeSet<AppName>) {
        let mut secrets = std::mem::take(&mut self.secrets);
        for (name, secret) in &mut secrets {
            let sound = secret.settings.iter().position(|setting| !self.stands_as(setting, Standing::Failed));
            let current = sound.unwrap_or(secret.settings.len() - 1);
            if std::mem::replace(&mut secret.current, current) != current {
                touched.extend(users_of(&self.catalogue, name));
            }
        }
        self.secrets = secrets;
    }

    fn setting(&self, name: &SecretName, fallback_of: Option<&AppName>) -> Option<&Setting> {
        let secret = self.secrets.get(name)?;
        let settings = &secret.settings[secret.current..];
        let Some(app) = fallback_of else { return settings.first() };
        let is_proven = |setting: &&Setting| {
            let is_open = setting.tried_on.contains(app) && self.standing_since(app, setting.stamp) == Standing::Open;
            !is_open && (setting.stamp == settings[0].stamp || !self.stands_as(setting, Standing::Failed))
        };
        settings.iter().find(is_proven).or(settings.last())
    }

    /// The earlier setting of `name` that explains the revision of a service which its node has gone back to.
    fn setting_in_revision(&self, service: &App, name: &SecretName) -> Option<&Setting> {
        self.secrets.get(name)?.settings.iter().find(|earlier| {
            let setting = |used| if used == name { Some(*earlier) } else { self.setting(used, None) };
            let versions = service.spec.secrets.values().map(|used| setting(used).map_or(0, |it| it.version));
            with_secrets(revision(&service.spec), versions) == service.revision
        })
    }

    /// Whether any of the trials of `setting` has this standing.
    fn stands_as(&self, setting: &Setting, standing: Standing) -> bool {
        setting.tried_on.iter().any(|app| self.standing_since(app, setting.stamp) == standing)
    }
}
