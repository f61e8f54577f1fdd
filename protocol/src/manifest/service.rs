//! `[service.NAME]`.

use std::path::Path;

use super::needs::Needs;
use super::reader::{Result, Value};
use super::{app, program};
use crate::{AppName, AppSpec, Listen, mount_label};

const KEYS: &[&str] = &["memory", "needs", "listen", "process", "container"];
const PLACES: &[(&str, Listen)] = &[("loopback", Listen::Loopback), ("bridge", Listen::Bridge)];

pub(super) fn name(entry: Value) -> Result<AppName> {
    name_in_variables(entry, "service", KEYS)
}

/// The name of a `kind` of thing that `needs` may name.
pub(super) fn name_in_variables(entry: Value, kind: &str, keys: &[&str]) -> Result<AppName> {
    if keys.contains(&entry.key()) && !entry.is_table() {
        return Err(entry.wrong_key(format!("this {kind} has no name"), format!("head it `[{kind}.NAME]`")));
    }
    // `a_b` and `a-b` would be passed in the same variables.
    if entry.key().contains('_') {
        let fix = format!("call it `{}`", entry.key().replace('_', "-"));
        return Err(entry.wrong_key(format!("a {kind}'s name cannot have `_`"), fix));
    }
    app::name(entry)
}

pub(super) fn refuse_app_keys(entry: Value, kind: &str, keys: &[&str]) -> Result<()> {
    let only_for_apps = |setting: &Value| app::KEYS.contains(&setting.key()) && !keys.contains(&setting.key());
    if let Some(stray) = entry.entries(usize::MAX)?.into_iter().find(only_for_apps) {
        let fix = format!("remove it; a {kind} takes `{}`", keys.join("`, `"));
        return Err(stray.wrong_key(format!("`{}` is only for applications", stray.key()), fix));
    }
    Ok(())
}

pub(super) fn read(entry: Value, name: &AppName, folder: &Path, needs: &mut Needs) -> Result<AppSpec> {
    refuse_app_keys(entry, "service", KEYS)?;
    let table = entry.table(KEYS)?;
    let default = program::read(&table, folder)?;
    let memory = table.require("memory", "\"64MiB\"")?.memory()?;
    Ok(AppSpec {
        memory,
        max_memory: memory,
        needs: needs.read(entry, name, table.get("needs"))?,
        service: Some(table.read("listen", |value| value.choice(PLACES))?.unwrap_or_default()),
        requires: default.program.mounts().into_iter().map(|name| mount_label(name)).collect(),
        ..default
    })
}
