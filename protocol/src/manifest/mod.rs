//! Manifests: TOML in, checked [`AppSpec`]s out.
//!
//! A new setting is a key in its table's list and a line that reads it. A new kind of table is a file like `app.rs`.

mod app;
mod error;
mod job;
mod machine;
mod needs;
mod program;
mod reader;
mod routes;
mod service;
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
use needs::Needs;
use reader::Table;
use routes::Claims;
pub use write::Unwritable;

use crate::{AppName, AppSpec, Catalogue, Goal};

#[derive(Debug, Default)]
pub struct Manifest {
    /// Machines are among them.
    pub apps: BTreeMap<AppName, AppSpec>,
    pub services: BTreeMap<AppName, AppSpec>,
    pub jobs: BTreeMap<AppName, AppSpec>,
    /// `None` leaves the cluster's as it is.
    pub goal: Option<Goal>,
    claims: Claims,
    needs: Needs,
    text: String,
}

impl Manifest {
    pub const MAX_BYTES: usize = 8 << 20;
    pub const MAX_APPS: usize = 10_000;
    pub const MAX_MACHINES: usize = 1000;
    pub const MAX_SERVICES: usize = 1000;
    pub const MAX_JOBS: usize = 1000;

    /// Relative paths in `text` start from `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, ManifestError> {
        let text = text.trim_start_matches('\u{feff}');
        Self::read(text, folder).map_err(|mistake| mistake.locate(text))
    }

    /// Of what has been checked before, such as what is in force.
    pub fn of(specs: impl IntoIterator<Item = (AppName, AppSpec)>) -> Self {
        let mut manifest = Self::default();
        for (name, spec) in specs {
            match (&spec.service, &spec.job) {
                (Some(_), _) => manifest.services.insert(name, spec),
                (_, Some(_)) => manifest.jobs.insert(name, spec),
                _ => manifest.apps.insert(name, spec),
            };
        }
        manifest
    }

    /// Services, then applications, then jobs.
    pub fn all(&self) -> impl Iterator<Item = (&AppName, &AppSpec)> {
        self.services.iter().chain(&self.apps).chain(&self.jobs)
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut AppSpec> {
        self.services.values_mut().chain(self.apps.values_mut()).chain(self.jobs.values_mut())
    }

    /// Checks that no application outside the manifest has a host and path that one inside it claims, and that the
    /// services which it needs are in one or the other.
    pub fn check_against(&self, catalogue: &Catalogue) -> Result<(), ManifestError> {
        let mut others = catalogue.apps.values().filter(|app| !self.apps.contains_key(&app.name));
        let claims = others.try_for_each(|app| self.claims.check_against(app));
        claims
            .and_then(|()| self.needs.check(self.all().collect(), catalogue))
            .map_err(|mistake| mistake.locate(&self.text))
    }

    fn read(text: &str, folder: &Path) -> Result<Self, Mistake> {
        if text.len() > Self::MAX_BYTES {
            let cause = format!("the manifest is larger than {} MiB", Self::MAX_BYTES >> 20);
            return Err(Mistake::new(0..0, cause, "split it into several files"));
        }
        let document = DeTable::parse(text).map_err(|error| Mistake::syntax(&error, text))?;
        let root = Table::root(document.get_ref(), &["app", "machine", "service", "job", "cluster"])?;

        let mut apps = BTreeMap::new();
        let (mut claims, mut needs) = (Claims::default(), Needs::default());
        for entry in root.read("app", |value| value.entries(Self::MAX_APPS))?.unwrap_or_default() {
            let name = app::name(entry)?;
            let spec = app::read(entry, &name, folder, &mut claims, &mut needs)?;
            apps.insert(name, spec);
        }
        for entry in root.read("machine", |value| value.entries(Self::MAX_MACHINES))?.unwrap_or_default() {
            let name = machine::name(entry)?;
            let spec = machine::read(entry, &name, folder, &mut needs)?;
            apps.insert(name, spec);
        }
        let mut services = BTreeMap::new();
        for entry in root.read("service", |value| value.entries(Self::MAX_SERVICES))?.unwrap_or_default() {
            let name = service::name(entry)?;
            let spec = service::read(entry, &name, folder, &mut needs)?;
            services.insert(name, spec);
        }
        let mut jobs = BTreeMap::new();
        for entry in root.read("job", |value| value.entries(Self::MAX_JOBS))?.unwrap_or_default() {
            let name = job::name(entry)?;
            let spec = job::read(entry, &name, folder, &mut needs)?;
            jobs.insert(name, spec);
        }
        let cluster = root.read("cluster", |value| value.table(&["goal"]))?;
        let goal = cluster.map(|cluster| cluster.require("goal", "\"pack\"")?.choice(Goal::NAMES)).transpose()?;
        if goal.is_none() && apps.is_empty() && services.is_empty() && jobs.is_empty() {
            return Err(Mistake::new(0..0, "the manifest has no application", "start one with `[app.NAME]`"));
        }
        Ok(Self { apps, services, jobs, goal, claims, needs, text: text.to_owned() })
    }
}
