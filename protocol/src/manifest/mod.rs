//! Manifests: TOML in, checked [`AppSpec`]s out.
//!
//! A new setting is a key in its table's list and a line that reads it. A new kind of table is a file like `app.rs`.

mod app;
mod error;
mod program;
mod reader;
mod routes;
mod storage;
mod supplies;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeMap;
use std::path::Path;

use toml::de::DeTable;

pub use error::ManifestError;
use error::Mistake;
use reader::Table;
use routes::Claims;
pub use write::Unwritable;

use crate::{AppName, AppSpec, Catalogue};

#[derive(Debug)]
pub struct Manifest {
    pub apps: BTreeMap<AppName, AppSpec>,
    claims: Claims,
    text: String,
}

impl Manifest {
    pub const MAX_BYTES: usize = 8 << 20;
    pub const MAX_APPS: usize = 10_000;

    /// Relative paths in `text` start from `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, ManifestError> {
        let text = text.trim_start_matches('\u{feff}');
        Self::read(text, folder).map_err(|mistake| mistake.locate(text))
    }

    /// Checks that no application outside the manifest has a host and path that one inside it claims.
    pub fn check_against(&self, catalogue: &Catalogue) -> Result<(), ManifestError> {
        let mut others = catalogue.apps.values().filter(|app| !self.apps.contains_key(&app.name));
        others.try_for_each(|app| self.claims.check_against(app)).map_err(|mistake| mistake.locate(&self.text))
    }

    fn read(text: &str, folder: &Path) -> Result<Self, Mistake> {
        if text.len() > Self::MAX_BYTES {
            let cause = format!("the manifest is larger than {} MiB", Self::MAX_BYTES >> 20);
            return Err(Mistake::new(0..0, cause, "split it into several files"));
        }
        let document = DeTable::parse(text).map_err(|error| Mistake::syntax(&error, text))?;
        let root = Table::root(document.get_ref(), &["app"])?;

        let mut apps = BTreeMap::new();
        let mut claims = Claims::default();
        for entry in root.read("app", |value| value.entries(Self::MAX_APPS))?.unwrap_or_default() {
            let name = app::name(entry)?;
            let spec = app::read(entry, &name, folder, &mut claims)?;
            apps.insert(name, spec);
        }
        if apps.is_empty() {
            return Err(Mistake::new(0..0, "the manifest has no application", "start one with `[app.NAME]`"));
        }
        Ok(Self { apps, claims, text: text.to_owned() })
    }
}
