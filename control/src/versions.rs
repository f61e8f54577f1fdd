//! An application's versions, and going back to one.

use std::path::Path;

use bourse_protocol::{App, AppName, AppSpec, Change, Fate, Manifest, Subject, Verdict, Version};
use derive_more::Display;
use futures::future::try_join_all;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::apply::compare;
use crate::machines::{image, set_image};
use crate::{Cluster, Error, Plan, Result, Rollback, View};

#[derive(Debug, Serialize, JsonSchema)]
pub struct AppVersion {
    /// The first digits of the record that it came in.
    pub id: String,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub author: String,
    pub state: VersionState,
    /// How it differs from the version that was running, or else from the one before it.
    pub differences: Vec<String>,
    pub rolled_back: Option<Rollback>,
    #[serde(skip)]
    spec: Option<AppSpec>,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum VersionState {
    #[display("live")]
    Live,
    #[display("on trial")]
    OnTrial,
    #[display("replaced")]
    Replaced,
    /// It was replaced before its trial ended.
    #[display("abandoned")]
    Abandoned,
    #[display("rolled back")]
    RolledBack,
    /// It lost to a change whose author had not seen it.
    #[display("lost")]
    Lost,
    #[display("removed")]
    Removed,
    /// A newer Bourse wrote it.
    #[display("unreadable")]
    Unreadable,
}

/// The latest first. Those of a removed application can still be read.
pub async fn versions(cluster: &dyn Cluster, view: &View, name: &str) -> Result<Vec<AppVersion>> {
    let app: AppName = name.parse().or_else(|_| view.app(name).map(|(app, _)| app.name.clone()))?;
    let history = |subject: fn(&AppName) -> Subject| cluster.history(subject(&app));
    let (manifests, fallbacks, confirmations) =
        tokio::try_join!(history(Subject::manifest), history(Subject::fallback), history(Subject::confirmation))?;
    let verdicts = fallbacks.iter().map(|tried| cluster.history(Subject::verdict(&app, tried.record)));
    let verdicts = [confirmations, try_join_all(verdicts).await?.concat()].concat();
    if manifests.is_empty() {
        view.app(name)?;
    }
    let describe = |(at, version): (usize, &Version)| {
        let fallback = fallbacks.iter().find(|fallback| fallback.record == version.record);
        let verdict = verdicts.iter().find_map(|found| match &found.change {
            Change::Confirm(verdict) | Change::Judge(verdict) if verdict.update == version.record => Some(verdict),
            _ => None,
        });
        let (spec, before) = (spec_of(version), fallback.or(manifests.get(at + 1)).and_then(spec_of));
        AppVersion {
            id: format!("{:.8}", version.record.to_string()),
            at: version.at,
            author: version.author.clone(),
            state: state(version, fallback.is_some(), verdict),
            differences: before.zip(spec).map(|(before, spec)| compare(before, spec)).unwrap_or_default(),
            rolled_back: verdict.and_then(|verdict| Some(view.rollback(verdict.fault.as_ref()?))),
            spec: spec.cloned(),
        }
    };
    let mut versions: Vec<_> = manifests.iter().enumerate().map(describe).collect();
    let running = view.survey.catalogue.apps.get(&app).map(|app| &app.proven().spec);
    let is_running = |it: &&mut AppVersion| it.state == VersionState::Replaced && it.spec.as_ref() == running;
    if let Some(live) = versions.iter_mut().find(is_running) {
        live.state = VersionState::Live;
    }
    Ok(versions)
}

fn spec_of(version: &Version) -> Option<&AppSpec> {
    match &version.change {
        Change::Apply { spec, .. } | Change::SetFallback { spec, .. } => Some(spec),
        _ => None,
    }
}

fn state(version: &Version, tried: bool, verdict: Option<&Verdict>) -> VersionState {
    match (version.fate, verdict) {
        (Fate::Unreadable, _) => VersionState::Unreadable,
        (Fate::Lost, _) => VersionState::Lost,
        _ if spec_of(version).is_none() => VersionState::Removed,
        (_, Some(Verdict { fault: Some(_), .. })) => VersionState::RolledBack,
        (Fate::InForce, None) if tried => VersionState::OnTrial,
        (_, None) if tried => VersionState::Abandoned,
        _ => VersionState::Replaced,
    }
}

/// A manifest of the version whose id starts with `to`, or else of the last good one that differs from the present.
pub fn earlier_version(app: &App, versions: &[AppVersion], to: Option<&str>) -> Result<Manifest> {
    let wanted = |version: &&AppVersion| match to {
        Some(id) => id.len() >= 4 && version.id.starts_with(&id.trim().to_lowercase()),
        None => {
            matches!(version.state, VersionState::Live | VersionState::Replaced)
                && version.spec.as_ref() != Some(&app.spec)
        }
    };
    let mut spec = versions.iter().filter(wanted).find_map(|version| version.spec.clone()).ok_or_else(|| {
        let wanted = to.map_or("no earlier version".to_owned(), |id| format!("no version `{id}`"));
        Error::NoSuchVersion { app: app.name.clone(), wanted }
    })?;
    // Only a machine's present image is kept.
    set_image(&mut spec, image(&app.spec));
    Ok(Manifest::parse(&Manifest::write(&app.name, &spec)?, Path::new("/"))?)
}

impl Plan {
    /// Going back to an older manifest is no later word on a priority that was set by hand.
    pub fn keeping_priorities(mut self) -> Self {
        self.changes.retain(|change| !matches!(change, Change::SetPriority { .. }));
        self.steps.iter_mut().for_each(|step| step.notes.clear());
        self
    }
}
