//! What a node gives an instance from the cluster's stores: files and secrets.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::reader::{Result, Table, Value};
use crate::{ContentId, SecretName};

const MAX_INCLUDED: usize = 100;

/// A local path, or content that the cluster has already.
pub(super) fn source(value: Value, folder: &Path) -> Result<PathBuf> {
    ContentId::of(Path::new(value.text()?.trim())).map_or_else(|| value.path(folder), |id| Ok(id.to_source()))
}

/// `files`, and what `include` adds to them.
pub(super) fn files(runtime: &Table, folder: &Path) -> Result<(Option<PathBuf>, Vec<PathBuf>)> {
    match (runtime.get_if_known("files"), runtime.get_if_known("include")) {
        (None, None) => Ok((None, Vec::new())),
        (None, Some(stray)) => Err(stray.wrong_key("`include` needs `files`", "add it, or remove this")),
        (Some(files), include) => {
            let include = include.map(|value| value.items(MAX_INCLUDED)).transpose()?.unwrap_or_default();
            Ok((Some(source(files, folder)?), include.into_iter().map(included).collect::<Result<_>>()?))
        }
    }
}

fn included(value: Value) -> Result<PathBuf> {
    let path = value.path(Path::new(""))?;
    if path.components().all(|part| matches!(part, Component::Normal(_))) {
        Ok(path)
    } else {
        Err(value.wrong("`include` names what is inside `files`", "write it like `include = [\".env\"]`"))
    }
}

/// The variables of `env` that are written `{ secret = "name" }`.
pub(super) fn secrets(runtime: &Table) -> Result<BTreeMap<String, SecretName>> {
    let variables = runtime.get_if_known("env").map(|env| env.entries(usize::MAX)).transpose()?.unwrap_or_default();
    let secret = |variable: Value| {
        let name = variable.table(&["secret"])?.require("secret", "\"shop-db\"")?;
        let parsed = name.text()?.parse::<SecretName>();
        let parsed = parsed.map_err(|bad| name.wrong(bad.to_string(), "use the name given to `bourse secret set`"))?;
        Ok((variable.key().to_owned(), parsed))
    };
    variables.into_iter().filter(|variable| variable.is_table()).map(secret).collect()
}
