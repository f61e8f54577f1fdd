//! Setting and removing secrets, and checking the names in a manifest.

pub use bourse_market::ledger::users_of;
use bourse_protocol::{AppName, Catalogue, Change, Manifest, SecretInfo, SecretName, SecretValue, closest};

use crate::{Error, Result, words};

pub fn set_secret(name: SecretName, value: SecretValue) -> Change {
    Change::SetSecret { name, value: Some(value), version: rand::random() }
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
