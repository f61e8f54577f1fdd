//! Taking everything that administrators have put into a cluster out of it, and putting it into another.
//!
//! A backup is a folder: `content/` holds the files, and `catalogue`, which is written last, all the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use bourse_market::ledger::MAX_RECORD_BYTES;
use bourse_mesh::disk;
use bourse_protocol::{Catalogue, Change, ContentId, Digest, IssuedCertificate, Manifest, cbor};
use bourse_store::Parcel;
use serde::{Deserialize, Serialize};

use crate::{Cluster, Connection, Error, Result, Transfer, words};

const FORMAT: u32 = 1;
const CATALOGUE: &str = "catalogue";
const CONTENT: &str = "content";
/// The rest of a record's room is for what goes with each change.
const PART_BYTES: usize = MAX_RECORD_BYTES / 4;

#[derive(Serialize, Deserialize)]
struct Saved {
    format: u32,
    checksum: Digest,
    #[serde(with = "serde_bytes")]
    body: Vec<u8>,
}

/// All of a backup but its files.
#[derive(Serialize, Deserialize)]
pub struct Backup {
    changes: Vec<Change>,
    pub certificates: Vec<IssuedCertificate>,
}

/// The live manifests, with their files named by hash.
pub fn export(catalogue: &Catalogue) -> Result<String> {
    let mut text = String::new();
    for app in catalogue.all() {
        text.extend(app.priority.map(|set| format!("# Overridden by `bourse priority {} {set}`.\n", app.name)));
        text += &(Manifest::write(&app.name, &app.spec)? + "\n");
    }
    Ok(text)
}

/// Writes into a new folder, or goes on with one that was cut short. Returns what it holds, in words.
pub async fn back_up(cluster: &Connection, folder: &Path, mut waiting_for: impl FnMut(&str)) -> Result<String> {
    if fs::read_dir(folder).into_iter().flatten().flatten().any(|item| item.file_name() != CONTENT) {
        return Err(unusable(folder, "it is not empty, and nothing in it will be overwritten; name a new folder"));
    }
    let content = folder.join(CONTENT);
    disk::create_dir(&content)?;
    let (roster, changes) = (cluster.client.roster().await?, cluster.client.changes().await?);
    let contents = contents(&changes);
    for (&id, number) in contents.iter().zip(1..) {
        waiting_for(&format!("folder or image {number} of {}", contents.len()));
        cluster.shipper(&roster)?.download(id, &content).await?;
    }
    let backup = Backup { changes, certificates: cluster.deposit(&roster, &[]).await? };
    let body = cbor::encode(&backup);
    let saved = cbor::encode(&Saved { format: FORMAT, checksum: Digest::of(&[&body]), body });
    disk::create(&folder.join(CATALOGUE), &saved)?;
    Ok(backup.describe())
}

impl Backup {
    pub fn load(folder: &Path) -> Result<Self> {
        let bytes = fs::read(folder.join(CATALOGUE));
        let bytes =
            bytes.map_err(|cause| unusable(folder, format!("it is not a finished backup: {CATALOGUE}: {cause}")))?;
        let backup: Option<Self> = match cbor::decode::<Saved>(&bytes) {
            Ok(saved) if saved.checksum == Digest::of(&[&saved.body]) => {
                cbor::decode(&saved.body).ok().filter(|_| saved.format == FORMAT)
            }
            _ => return Err(unusable(folder, format!("its {CATALOGUE} is damaged"))),
        };
        let known = backup.filter(|backup| !backup.changes.contains(&Change::Unknown));
        known.ok_or_else(|| unusable(folder, "only a newer Bourse can restore it"))
    }

    /// Signs the changes afresh, so the cluster may have another key than the one that they came from. It goes on with
    /// a restoration that was cut short.
    pub async fn restore(
        self,
        cluster: &Connection,
        folder: &Path,
        progress: impl Fn(&Path, Transfer) + Sync,
    ) -> Result<String> {
        let present = Self { changes: cluster.client.changes().await?, certificates: Vec::new() };
        let missing = self.beyond(&present).ok_or_else(|| Error::NotEmpty(present.describe()))?;
        let roster = cluster.client.roster().await?;
        // Before their hosts are published, or the dispatchers would order new ones.
        let held = cluster.deposit(&roster, &self.certificates).await?;
        let refused: Vec<_> = hosts(&self.certificates).difference(&hosts(&held)).copied().collect();
        if !refused.is_empty() {
            return Err(Error::CertificatesNotTaken(words::list(&refused)));
        }
        for id in contents(&self.changes) {
            let parcel = Parcel::downloaded(&folder.join(CONTENT), id)?;
            let shipped = cluster.shipper(&roster)?.ship(id, Some(&parcel), &|step| progress(folder, step)).await;
            shipped.map_err(|cause| Error::Unshipped { what: folder.join(CONTENT), cause })?;
        }
        for part in in_parts(missing) {
            cluster.publish(part).await?;
        }
        Ok(self.describe())
    }

    /// The changes that `present` lacks, if it is empty or has only some of them and nothing else.
    fn beyond(&self, present: &Self) -> Option<Vec<Change>> {
        let mut missing: BTreeMap<_, _> = self.changes.iter().map(|change| (change.subject(), change)).collect();
        let is_part = present.changes.iter().all(|change| missing.remove(&change.subject()) == Some(change));
        (is_part && (present.changes.is_empty() || !missing.is_empty()))
            .then(|| missing.into_values().cloned().collect())
    }

    fn describe(&self) -> String {
        let apps = self.changes.iter().filter(|change| matches!(change, Change::Apply { .. })).count();
        let secrets = self.changes.iter().filter(|change| matches!(change, Change::SetSecret { .. })).count();
        let (apps, secrets) = (words::count(apps, "application"), words::count(secrets, "secret"));
        match hosts(&self.certificates).len() {
            0 => format!("{apps} and {secrets}"),
            hosts => format!("{apps}, {secrets} and {}", words::count(hosts, "certificate")),
        }
    }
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
    let of = |change: &Change| if let Change::Apply { spec, .. } = change { spec.contents() } else { BTreeSet::new() };
    changes.iter().flat_map(of).collect()
}

fn unusable(folder: &Path, why: impl ToString) -> Error {
    Error::Backup { folder: folder.to_owned(), why: why.to_string() }
}
