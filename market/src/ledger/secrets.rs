//! Secrets are records like any other, but their values never enter the [`Catalogue`].

use bourse_protocol::{
    App, AppName, AppSpec, Catalogue, Change, Revision, SecretInfo, SecretName, SecretValue, Subject,
};

use super::Ledger;
use super::revision::{revision, with_secrets};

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
        match self.in_force(&Subject::secret(name))? {
            Change::SetSecret { value, .. } => value.as_ref(),
            _ => None,
        }
    }

    pub fn secrets(&self) -> Vec<SecretInfo> {
        let set = self.topics.values().filter_map(|topic| {
            let current = topic.in_force.as_ref()?;
            let Change::SetSecret { name, value: Some(_), .. } = &current.change else { return None };
            let author = self.author(current.record.signer()).to_owned();
            Some(SecretInfo { name: name.clone(), author, at: current.record.open()?.at })
        });
        set.collect()
    }

    /// Every value in a secret's history: an instance that was given an old one may still print it.
    pub fn values_of(&self, name: &SecretName) -> Vec<SecretValue> {
        let values = self.versions(&Subject::secret(name)).into_iter().filter_map(|version| match version.change {
            Change::SetSecret { value, .. } => value,
            _ => None,
        });
        values.collect()
    }

    /// The revision of `spec`, as its author `stated` it, with the secrets as they stand.
    pub(super) fn revision_of(&self, spec: &AppSpec, stated: Option<Revision>) -> Revision {
        let versions = spec.secrets.values().map(|name| match self.in_force(&Subject::secret(name)) {
            Some(Change::SetSecret { version, .. }) => *version,
            _ => 0,
        });
        with_secrets(stated.unwrap_or_else(|| revision(spec)), versions)
    }
}
