//! Taking everything that administrators have put into a cluster out of it, and putting it into another.
//!
//! A backup is a folder: `content/` holds the files, `machines/` the disks, and `catalogue`, which is written last, all the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use bourse_market::ledger::{MAX_RECORD_BYTES, is_read_in_part};
use bourse_mesh::disk;
use bourse_protocol::{
    AppName, AppSpec, Catalogue, Change, ContentId, Goal, IssuedCertificate, Manifest, Provenance, cbor,
};
use bourse_store::Parcel;
use serde::{Deserialize, Serialize};

use crate::machines::{MACHINES, Snapshot, set_image};
use crate::{Cluster, Connection, Error, Result, Transfer, View, words};

const CATALOGUE: &str = "catalogue";
const CONTENT: &str = "content";
/// The rest of a record's room is for what goes with each change.
const PART_BYTES: usize = MAX_RECORD_BYTES / 4;

/// All of a backup but its files.
#[derive(Serialize, Deserialize)]
pub struct Backup {
    changes: Vec<Change>,
    pub certificates: Vec<IssuedCertificate>,
    /// Of each machine among the changes.
    snapshots: BTreeMap<AppName, Snapshot>,
}

/// What a backup holds, in words.
pub struct BackedUp {
    pub description: String,
    /// Each machine that it lacks, and why.
    pub left_out: Vec<String>,
}

pub struct Restored {
    pub description: String,
    /// As they were published.
    pub machines: BTreeMap<AppName, AppSpec>,
}

/// The live manifests, with their files named by hash.
pub fn export(catalogue: &Catalogue) -> Result<String> {
    let mut text = String::new();
    text.extend((catalogue.goal != Goal::default()).then(|| format!("[cluster]\ngoal = \"{}\"\n\n", catalogue.goal)));
    for app in catalogue.all() {
        text.extend(app.priority.map(|set| format!("# Overridden by `bourse priority {} {set}`.\n", app.name)));
        text += &(Manifest::write(&app.name, &app.spec)? + "\n");
    }
    Ok(text)
}

/// Writes into a new folder, or goes on with one that was cut short.
pub async fn back_up(cluster: &Connection, folder: &Path, mut waiting_for: impl FnMut(&str)) -> Result<BackedUp> {
    let is_foreign = |item: fs::DirEntry| item.file_name() != CONTENT && item.file_name() != MACHINES;
    if fs::read_dir(folder).into_iter().flatten().flatten().any(is_foreign) {
        return Err(unusable(folder, "it is not empty, and nothing in it will be overwritten; name a new folder"));
    }
    let content = folder.join(CONTENT);
    disk::create_dir(&content)?;
    let (roster, mut changes) = (cluster.client.roster().await?, cluster.client.changes().await?);
    let (mut snapshots, mut notes, mut left_out) = (BTreeMap::new(), Vec::new(), Vec::new());
    for (machine, spec) in machines(&mut changes) {
        set_image(spec, None);
        waiting_for(&format!("a snapshot of {machine}"));
        match Snapshot::take(cluster, &cluster.view().await?, machine, folder).await {
            Ok((snapshot, note)) => {
                snapshots.insert(machine.clone(), snapshot);
                notes.push(note);
            }
            Err(why) => left_out.push(format!("{machine}: {why}")),
        }
    }
    // Restored without its disk, a machine would start empty.
    changes.retain(
        |it| !matches!(it, Change::Apply { app, spec } if spec.machine.is_some() && !snapshots.contains_key(app)),
    );
    let contents = contents(&changes);
    for (&id, number) in contents.iter().zip(1..) {
        waiting_for(&format!("folder or image {number} of {}", contents.len()));
        cluster.shipper(&roster)?.download(id, &content).await?;
    }
    let backup = Backup { changes, snapshots, certificates: cluster.deposit(&roster, &[]).await? };
    disk::create(&folder.join(CATALOGUE), &disk::seal(&backup))?;
    if !notes.is_empty() {
        cluster.publish(notes).await?;
    }
    Ok(BackedUp { description: backup.describe(), left_out })
}

impl Backup {
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(CATALOGUE);
        let bytes = fs::read(&path);
        let bytes =
            bytes.map_err(|cause| unusable(folder, format!("it is not a finished backup: {CATALOGUE}: {cause}")))?;
        let body =
            disk::unseal(&path, &bytes)?.ok_or_else(|| unusable(folder, format!("its {CATALOGUE} is damaged")))?;
        let known = cbor::decode::<Self>(&body).ok().filter(|backup| !is_read_in_part(&body, backup));
        known.ok_or_else(|| unusable(folder, "only a newer Bourse can restore it"))
    }

    /// Signs the changes afresh, so the cluster may have another key than the one that they came from. It goes on with
    /// a restoration that was cut short.
    pub async fn restore(
        mut self,
        cluster: &Connection,
        folder: &Path,
        progress: impl Fn(&Path, Transfer) + Sync,
    ) -> Result<Restored> {
        for (name, spec) in machines(&mut self.changes) {
            set_image(spec, self.snapshots.get(name).map(Snapshot::content));
        }
        let present =
            Self { changes: cluster.client.changes().await?, certificates: Vec::new(), snapshots: BTreeMap::new() };
        let missing = self.beyond(&present).ok_or_else(|| Error::NotEmpty(present.describe()))?;
        let roster = cluster.client.roster().await?;
        // Before their hosts are published, or the dispatchers would order new ones.
        let held = cluster.deposit(&roster, &self.certificates).await?;
        let refused: Vec<_> = hosts(&self.certificates).difference(&hosts(&held)).copied().collect();
        if !refused.is_empty() {
            return Err(Error::CertificatesNotTaken(words::list(&refused)));
        }
        let (view, description) = (cluster.view().await?, self.describe());
        self.changes = missing;
        if let Some((kept, _)) = machines(&mut self.changes).find(|(name, _)| view.kept_disk(name).is_some()) {
            return Err(Error::DiskKept(kept.clone()));
        }
        let machines = self.ship(cluster, &view, folder, &progress).await?;
        // Each goes in one record with its title, so that a restoration that is cut short leaves none without.
        let (mut homed, mut titled) = (BTreeSet::new(), Vec::new());
        for (app, spec, home) in view.new_homes(manifests(&self.changes)) {
            let home = home.map_err(|why| Error::Unplaceable { app: app.clone(), why })?;
            let apply = Change::Apply { app: app.clone(), spec: Box::new(spec.clone()) };
            titled.push([vec![apply], view.settle_at(app, spec, home, Provenance::Backup)].concat());
            homed.insert(app.clone());
        }
        self.changes.retain(|change| !matches!(change, Change::Apply { app, .. } if homed.contains(app)));
        for part in in_parts(self.changes).into_iter().chain(titled) {
            cluster.publish(part).await?;
        }
        Ok(Restored { description, machines })
    }

    /// The changes that `present` lacks, if it is empty or has only some of them and nothing else.
    fn beyond(&self, present: &Self) -> Option<Vec<Change>> {
        let mut missing: BTreeMap<_, _> = self.changes.iter().map(|change| (change.subject(), change)).collect();
        let is_part = present.changes.iter().all(|change| missing.remove(&change.subject()) == Some(change));
        (is_part && (present.changes.is_empty() || !missing.is_empty()))
            .then(|| missing.into_values().cloned().collect())
    }

    /// Gives one machine a new disk, from its snapshot. If the cluster has it, its other settings stay as they are.
    pub async fn restore_machine(
        mut self,
        cluster: &Connection,
        folder: &Path,
        name: &AppName,
        progress: impl Fn(&Path, Transfer) + Sync,
    ) -> Result<Restored> {
        let view = cluster.view().await?;
        self.changes.retain(|change| matches!(change, Change::Apply { app, .. } if app == name));
        let lacking = || unusable(folder, format!("it has no machine {name}"));
        let (_, spec) = machines(&mut self.changes).next().ok_or_else(lacking)?;
        match view.survey.catalogue.get(name).map(|live| &live.spec) {
            Some(live) if live.machine.is_none() => {
                return Err(unusable(folder, format!("the cluster's {name} is no machine")));
            }
            Some(live) if live.disk() >= spec.disk() => spec.clone_from(live),
            _ => {}
        }
        let charter = view.replace_disk(name, spec)?;
        let machines = self.ship(cluster, &view, folder, &progress).await?;
        cluster.publish(self.changes.into_iter().chain([charter]).collect()).await?;
        Ok(Restored { description: format!("the machine {name}"), machines })
    }

    /// Sends the cluster the files and snapshots that the changes need. Returns the machines among them.
    async fn ship(
        &mut self,
        cluster: &Connection,
        view: &View,
        folder: &Path,
        progress: &(impl Fn(&Path, Transfer) + Sync),
    ) -> Result<BTreeMap<AppName, AppSpec>> {
        let present: BTreeSet<_> = view.survey.catalogue.all().flat_map(|app| app.spec.contents()).collect();
        machines(&mut self.changes).for_each(|(_, spec)| set_image(spec, None));
        for id in contents(&self.changes) {
            let parcel = match Parcel::downloaded(&folder.join(CONTENT), id) {
                Err(_) if present.contains(&id) => continue,
                parcel => parcel?,
            };
            let shipper = cluster.shipper(&view.survey.roster)?;
            let shipped = shipper.ship(id, Some(&parcel), &|step| progress(folder, step)).await;
            shipped.map_err(|cause| Error::Unshipped { what: folder.join(CONTENT), cause })?;
        }
        let mut shipped = BTreeMap::new();
        for (name, spec) in machines(&mut self.changes) {
            let snapshot =
                self.snapshots.get(name).ok_or_else(|| unusable(folder, format!("it has no disk for {name}")))?;
            snapshot.ship(cluster, view, (name, spec), folder, progress).await?;
            shipped.insert(name.clone(), spec.clone());
        }
        Ok(shipped)
    }

    fn describe(&self) -> String {
        let apps = manifests(&self.changes).count();
        let machines = self.snapshots.len();
        let secrets = self.changes.iter().filter(|change| matches!(change, Change::SetSecret { .. })).count();
        let (mut apps, secrets) = (words::count(apps - machines, "application"), words::count(secrets, "secret"));
        if machines > 0 {
            apps += &format!(", {}", words::count(machines, "machine"));
        }
        match hosts(&self.certificates).len() {
            0 => format!("{apps} and {secrets}"),
            hosts => format!("{apps}, {secrets} and {}", words::count(hosts, "certificate")),
        }
    }
}

fn manifests(changes: &[Change]) -> impl Iterator<Item = (&AppName, &AppSpec)> {
    changes
        .iter()
        .filter_map(|change| if let Change::Apply { app, spec } = change { Some((app, &**spec)) } else { None })
}

fn machines(changes: &mut [Change]) -> impl Iterator<Item = (&AppName, &mut AppSpec)> {
    changes.iter_mut().filter_map(|change| match change {
        Change::Apply { app, spec } if spec.machine.is_some() => Some((&*app, &mut **spec)),
        _ => None,
    })
}

/// Groups changes into records. Manifests go last, and applications' after services', so none starts without its needs.
fn in_parts(mut changes: Vec<Change>) -> Vec<Vec<Change>> {
    changes.sort_by_key(
        |change| if let Change::Apply { spec, .. } = change { Some(spec.service.is_none()) } else { None },
    );
    let (mut parts, mut room) = (Vec::<Vec<Change>>::new(), 0);
    for change in changes {
        let size = cbor::encode(&change).len();
        match parts.last_mut().filter(|_| size <= room) {
            Some(part) => {
                part.push(change);
                room -= size;
            }
            None => {
                parts.push(vec![change]);
                room = PART_BYTES.saturating_sub(size);
            }
        }
    }
    parts
}

fn hosts(certificates: &[IssuedCertificate]) -> BTreeSet<&str> {
    certificates.iter().map(|issued| issued.host.as_str()).collect()
}

fn contents(changes: &[Change]) -> BTreeSet<ContentId> {
    manifests(changes).flat_map(|(_, spec)| spec.contents()).collect()
}

fn unusable(folder: &Path, why: impl ToString) -> Error {
    Error::Backup { folder: folder.to_owned(), why: why.to_string() }
}
