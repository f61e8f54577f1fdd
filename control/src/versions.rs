//! An application's versions, and going back to one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use bourse_market::ledger::Ledger;
use bourse_protocol::{App, AppName, AppSpec, Change, Digest, Fate, Manifest, SecretName, Subject, Verdict, Version};
use derive_more::Display;
use futures::future::try_join_all;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::apply::compare;
use crate::machines::{image, set_image};
use crate::secrets::difference;
use crate::{Cluster, Connection, Error, Plan, Result, Rollback, View};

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
    #[serde(skip)]
    record: Digest,
    /// Those that it gave a new value.
    #[serde(skip)]
    secrets: Vec<SecretName>,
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
    let used: BTreeSet<_> = manifests.iter().filter_map(spec_of).flat_map(|spec| spec.secrets.values()).collect();
    let settings = try_join_all(used.iter().map(|name| cluster.history(Subject::secret(name)))).await?;
    let settings: BTreeMap<_, _> = used.into_iter().zip(settings).collect();
    let describe = |(at, version): (usize, &Version)| {
        let fallback = fallbacks.iter().find(|fallback| fallback.record == version.record);
        let verdict = verdicts.iter().find_map(|found| match &found.change {
            Change::Confirm(verdict) | Change::Judge(verdict) if verdict.update == version.record => Some(verdict),
            _ => None,
        });
        let (spec, before) = (spec_of(version), fallback.or(manifests.get(at + 1)).and_then(spec_of));
        let mut differences = before.zip(spec).map(|(before, spec)| compare(before, spec)).unwrap_or_default();
        let (mut secrets, mut state) = (Vec::new(), state(version, fallback.is_some(), verdict));
        for (name, history) in &settings {
            let Some(place) = history.iter().position(|setting| setting.record == version.record) else { continue };
            differences.push(difference(name));
            secrets.push((*name).clone());
            if was_taken_back(history, place, &manifests) {
                state = VersionState::RolledBack;
            }
        }
        AppVersion {
            id: format!("{:.8}", version.record.to_string()),
            at: version.at,
            author: version.author.clone(),
            state,
            differences,
            record: version.record,
            secrets,
            rolled_back: verdict.and_then(|verdict| Some(view.rollback(verdict.fault.as_ref()?))),
            spec: spec.cloned(),
        }
    };
    let mut versions: Vec<_> = manifests.iter().enumerate().map(describe).collect();
    let running = view.survey.catalogue.get(&app).map(|app| &app.proven().spec);
    let is_running = |it: &&mut AppVersion| it.state == VersionState::Replaced && it.spec.as_ref() == running;
    if let Some(live) = versions.iter_mut().find(is_running) {
        live.state = VersionState::Live;
    }
    Ok(versions)
}

/// Whether the setting after the one at `place` put an earlier value back, with no new version of this application.
/// That follows a failed trial, which may have been another user's.
fn was_taken_back(settings: &[Version], place: usize, manifests: &[Version]) -> bool {
    let Some(next) = place.checked_sub(1).map(|newer| &settings[newer]) else { return false };
    settings[place + 1..].iter().any(|earlier| earlier.change == next.change)
        && manifests.iter().all(|version| version.record != next.record)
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

/// The plan that goes back to the version whose id starts with `to`, or else to the last good one that differs from
/// the present, and what it applies.
///
/// Secrets go back only if they are all that differs: going back to an older program must not undo a rotation.
pub async fn go_back(cluster: &Connection, view: &View, name: &str, to: Option<&str>) -> Result<(Plan, Manifest)> {
    let app = view.workload(name)?;
    let versions = versions(cluster, view, app.name.as_str()).await?;
    let lacking = |wanted: String| Error::NoSuchVersion { app: app.name.clone(), wanted };
    let (version, spec, secrets) = earlier_version(app, &versions, to)
        .ok_or_else(|| lacking(to.map_or("no earlier version".to_owned(), |id| format!("no version `{id}`"))))?;
    if spec == app.spec && !secrets.is_empty() {
        let as_it_was = |ledger: &Ledger| {
            let setting = |name| ledger.secret_as_of(name, &app.name, version.record).ok_or(name);
            secrets.iter().copied().map(setting).collect::<std::result::Result<Vec<_>, _>>()
        };
        let settings = cluster.client.consult(as_it_was).await?;
        let settings = settings.map_err(|name| lacking(format!("no such early value of the secret {name}")))?;
        return Ok(Plan::for_secrets(settings, view, true));
    }
    let manifest = Manifest::parse(&Manifest::write(&app.name, &spec)?, Path::new("/"))?;
    Ok((Plan::new(&manifest, view)?.keeping_priorities(), manifest))
}

/// With its manifest, and the secrets that have had new values since.
fn earlier_version<'a>(
    app: &App,
    versions: &'a [AppVersion],
    to: Option<&str>,
) -> Option<(&'a AppVersion, AppSpec, BTreeSet<&'a SecretName>)> {
    let mut secrets = BTreeSet::new();
    for version in versions {
        if let Some(mut spec) = version.spec.clone() {
            // Only a machine's present image is kept.
            set_image(&mut spec, image(&app.spec));
            let is_wanted = match to {
                Some(id) => id.len() >= 4 && version.id.starts_with(&id.trim().to_lowercase()),
                None => {
                    matches!(version.state, VersionState::Live | VersionState::Replaced)
                        && (spec != app.spec || !secrets.is_empty())
                }
            };
            if is_wanted {
                return Some((version, spec, secrets));
            }
        }
        if version.state != VersionState::RolledBack {
            secrets.extend(&version.secrets);
        }
    }
    None
}

impl Plan {
    /// Going back to an older manifest is no later word on a priority that was set by hand.
    fn keeping_priorities(mut self) -> Self {
        self.changes.retain(|change| !matches!(change, Change::SetPriority { .. }));
        self.steps.iter_mut().for_each(|step| step.notes.clear());
        self
    }
}
