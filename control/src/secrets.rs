//! Setting and removing secrets, and checking the names in a manifest.

pub use bourse_market::ledger::users_of;
use bourse_market::ledger::{Ledger, revision};
use bourse_protocol::{AppName, Catalogue, Change, Manifest, Program, SecretInfo, SecretName, SecretValue, closest};

use crate::{Cluster, Connection, Effect, Error, Plan, Result, Step, View, words};

pub fn set_secret(name: SecretName, value: SecretValue) -> Change {
    Change::SetSecret { name, value: Some(value), version: rand::random() }
}

/// How `history` and plans tell of a change to a secret.
pub(crate) fn difference(name: &SecretName) -> String {
    format!("secret {name}: new value")
}

impl Plan {
    /// Makes `settings` of secrets a new version of each of their users, which are returned too.
    pub fn for_secrets(settings: Vec<Change>, view: &View, on_trial: bool) -> (Self, Manifest) {
        let mut names = Vec::new();
        for setting in &settings {
            if let Change::SetSecret { name, .. } = setting {
                names.push(name.clone());
            }
        }
        let (mut plan, mut users) = (Self { steps: Vec::new(), goal: None, changes: settings }, Vec::new());
        // A manifest that a newer Bourse wrote must not be signed again without what this one cannot read.
        for user in view.survey.catalogue.all().filter(|app| app.spec.program != Program::Unknown) {
            let used = names.iter().filter(|name| user.spec.secrets.values().any(|used| used == *name));
            let differences: Vec<_> = used.map(difference).collect();
            if differences.is_empty() {
                continue;
            }
            plan.steps.push(Step { app: user.name.clone(), effect: Effect::Changed, differences, notes: Vec::new() });
            plan.changes.push(Change::Apply { app: user.name.clone(), spec: Box::new(user.spec.clone()) });
            // A manifest that is on trial stays so.
            if on_trial || revision(&user.spec) != revision(&user.proven().spec) {
                plan.changes.extend(view.fallback(&user.name, &user.spec));
            }
            users.push((user.name.clone(), user.spec.clone()));
        }
        (plan, Manifest::of(users))
    }
}

impl Connection {
    /// The secrets that are set. If a trial took one back while nobody waited for it, that is made final first.
    pub async fn settled_secrets(&self) -> Result<Vec<SecretInfo>> {
        let known = self.client.secrets().await?;
        if self.can_publish() && known.iter().any(|secret| secret.taken_back) {
            self.confirm_reversals().await?;
        }
        Ok(known)
    }

    /// Makes it final that trials took secrets back, and returns their names.
    pub async fn confirm_reversals(&self) -> Result<Vec<SecretName>> {
        let (reversals, known) =
            self.client.consult(|ledger: &Ledger| (ledger.secret_reversals(), ledger.secrets())).await?;
        if !reversals.is_empty() {
            self.publish(reversals).await?;
        }
        Ok(known.into_iter().filter(|secret| secret.taken_back).map(|secret| secret.name).collect())
    }
}

/// Refused while an application names it, since that could then start no instance.
pub fn remove_secret(name: SecretName, known: &[SecretInfo], catalogue: &Catalogue) -> Result<Change> {
    check_secret(&name, known)?;
    match users_of(catalogue, &name).iter().map(AppName::as_str).collect::<Vec<_>>().as_slice() {
        [] => Ok(Change::SetSecret { name, value: None, version: rand::random() }),
        users => Err(Error::SecretInUse { users: words::list(users), name }),
    }
}

pub fn check_secrets(manifest: &Manifest, known: &[SecretInfo]) -> Result<()> {
    manifest.all().flat_map(|(_, spec)| spec.secrets.values()).try_for_each(|name| check_secret(name, known))
}

pub fn check_secret(name: &SecretName, known: &[SecretInfo]) -> Result<()> {
    if known.iter().any(|secret| secret.name == *name) {
        return Ok(());
    }
    let fix = match closest(name.as_str(), known.iter().map(|secret| secret.name.as_str())) {
        Some(likely) => format!("did you mean `{likely}`?"),
        None => format!("`bourse secret list` shows those that are set, and `bourse secret set {name}` adds it"),
    };
    Err(Error::NoSuchSecret { name: name.clone(), fix })
}
