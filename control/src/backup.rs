//! Taking everything that administrators have put into a cluster out of it, and putting it into another.
//!
//! A backup is a folder: `content/` holds the files, and `catalogue`, which is written last, the changes in force.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use bourse_protocol::{Catalogue, Change, ContentId, Digest, Manifest, cbor};
use bourse_store::Parcel;
use serde::{Deserialize, Serialize};

use crate::{Cluster, Connection, Error, Result, Transfer, words};

const FORMAT: u32 = 1;
const CATALOGUE: &str = "catalogue";
const CONTENT: &str = "content";

#[derive(Serialize, Deserialize)]
struct Saved {
    format: u32,
    checksum: Digest,
    #[serde(with = "serde_bytes")]
    changes: Vec<u8>,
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
pub async fn back_up(cluster: &Connection, folder: &Path) -> Result<String> {
    let failed = |cause: io::Error| unusable(folder, cause);
    if fs::read_dir(folder).into_iter().flatten().flatten().any(|item| item.file_name() != CONTENT) {
        return Err(unusable(folder, "it is not empty, and nothing in it will be overwritten; name a new folder"));
    }
    let content = folder.join(CONTENT);
    DirBuilder::new().recursive(true).mode(0o700).create(&content).map_err(failed)?;
    let (roster, changes) = (cluster.client.roster().await?, cluster.client.changes().await?);
    for id in contents(&changes) {
        cluster.shipper(&roster)?.download(id, &content).await?;
    }
    let body = cbor::encode(&changes);
    let saved = cbor::encode(&Saved { format: FORMAT, checksum: Digest::of(&[&body]), changes: body });
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&saved)?;
        file.persist_noclobber(folder.join(CATALOGUE))?.sync_all()?;
        File::open(folder)?.sync_all()
    };
    write().map_err(failed).map(|()| describe(&changes))
}

/// Signs a backup's changes afresh, so the cluster may have another key than the one that it came from.
pub async fn restore(cluster: &Connection, folder: &Path, progress: impl Fn(&Path, Transfer) + Sync) -> Result<String> {
    let changes = load(folder)?;
    let present = cluster.client.changes().await?;
    if !present.is_empty() {
        return Err(Error::NotEmpty(describe(&present)));
    }
    let roster = cluster.client.roster().await?;
    for id in contents(&changes) {
        let parcel = Parcel::downloaded(&folder.join(CONTENT), id)?;
        let shipped = cluster.shipper(&roster)?.ship(id, Some(&parcel), &|step| progress(folder, step)).await;
        shipped.map_err(|cause| Error::Unshipped { what: folder.join(CONTENT), cause })?;
    }
    let description = describe(&changes);
    if !changes.is_empty() {
        cluster.publish(changes).await?;
    }
    Ok(description)
}

fn load(folder: &Path) -> Result<Vec<Change>> {
    let bytes = fs::read(folder.join(CATALOGUE));
    let bytes =
        bytes.map_err(|cause| unusable(folder, format!("it is not a finished backup: {CATALOGUE}: {cause}")))?;
    let changes: Option<Vec<Change>> = match cbor::decode::<Saved>(&bytes) {
        Ok(saved) if saved.checksum == Digest::of(&[&saved.changes]) => {
            cbor::decode(&saved.changes).ok().filter(|_| saved.format == FORMAT)
        }
        _ => return Err(unusable(folder, format!("its {CATALOGUE} is damaged"))),
    };
    let known = changes.filter(|changes| !changes.contains(&Change::Unknown));
    known.ok_or_else(|| unusable(folder, "only a newer Bourse can restore it"))
}

fn contents(changes: &[Change]) -> BTreeSet<ContentId> {
    let of = |change: &Change| if let Change::Apply { spec, .. } = change { spec.contents() } else { BTreeSet::new() };
    changes.iter().flat_map(of).collect()
}

fn describe(changes: &[Change]) -> String {
    let apps = changes.iter().filter(|change| matches!(change, Change::Apply { .. })).count();
    let secrets = changes.iter().filter(|change| matches!(change, Change::SetSecret { .. })).count();
    format!("{} and {}", words::count(apps, "application"), words::count(secrets, "secret"))
}

fn unusable(folder: &Path, why: impl ToString) -> Error {
    Error::Backup { folder: folder.to_owned(), why: why.to_string() }
}
