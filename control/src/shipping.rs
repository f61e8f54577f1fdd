//! Getting the files that a manifest names into the cluster, before the manifest itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bourse_protocol::{AppSpec, ContentId, Manifest, Roster};
pub use bourse_store::Progress as Transfer;
use bourse_store::{Omission, Parcel, Receipt, Shipper};
use bytesize::ByteSize;

use crate::{Connection, Error, Result, words};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    File,
    Folder { include: Vec<PathBuf> },
}

/// All that a manifest names, by where it came from. Content that it names by hash has no parcel.
#[derive(Default)]
pub struct Cargo(BTreeMap<(PathBuf, Shape), (ContentId, Option<Parcel>)>);

impl Cargo {
    /// Reads each local path in `manifest`, and puts its hash in its place. This blocks.
    pub fn gather(manifest: &mut Manifest, progress: impl Fn(&Path, Transfer)) -> Result<Self> {
        Self::of(manifest.all_mut(), progress)
    }

    /// The same for any `specs`.
    pub fn of<'a>(
        specs: impl IntoIterator<Item = &'a mut AppSpec>,
        progress: impl Fn(&Path, Transfer),
    ) -> Result<Self> {
        let mut cargo = Self::default();
        for spec in specs {
            let folder = Shape::Folder { include: std::mem::take(&mut spec.include) };
            let images = spec.program.images_mut().into_iter().map(|image| (image, Shape::File));
            for (source, shape) in images.chain(spec.files.as_mut().map(|files| (files, folder))) {
                *source = cargo.add((source.clone(), shape), &progress)?.to_source();
            }
        }
        Ok(cargo)
    }

    fn add(&mut self, key: (PathBuf, Shape), progress: &impl Fn(&Path, Transfer)) -> Result<ContentId> {
        let (source, shape) = &key;
        if let Some((id, _)) = self.0.get(&key) {
            return Ok(*id);
        }
        let reading = |done, total| progress(source, Transfer::Reading { done, total });
        let read = |parcel: Parcel| (parcel.id(), Some(parcel));
        let item = match (ContentId::of(source), shape) {
            (Some(id), _) => (id, None),
            (None, Shape::File) => read(Parcel::file(source, reading)?),
            (None, Shape::Folder { include }) => read(Parcel::folder(source, include, reading)?),
        };
        Ok(self.0.entry(key).or_insert(item).0)
    }

    /// A line for each kind of thing that is left out of each folder.
    pub fn omissions(&self) -> Vec<String> {
        let mut groups = BTreeMap::<(&Path, Omission), Vec<&str>>::new();
        for ((source, _), (_, parcel)) in &self.0 {
            for left in parcel.iter().flat_map(|parcel| &parcel.left_out) {
                groups.entry((source, left.why)).or_default().push(&left.path);
            }
        }
        let line = |((source, why), paths): ((&Path, _), Vec<_>)| {
            format!("{}: left out {} ({why})", source.display(), words::list(&paths))
        };
        groups.into_iter().map(line).collect()
    }

    /// Returns once all of it is durable, with a line for each part that had to be sent or has too few copies.
    pub async fn ship(
        &self,
        cluster: &Connection,
        roster: &Roster,
        progress: impl Fn(&Path, Transfer) + Sync,
    ) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for ((source, _), (id, parcel)) in &self.0 {
            let shipped = cluster.shipper(roster)?.ship(*id, parcel.as_ref(), &|step| progress(source, step)).await;
            let Receipt { sent, copies, troubles } =
                shipped.map_err(|cause| Error::Unshipped { what: source.clone(), cause })?;
            let (name, nodes) = (source.display(), words::count(copies, "node"));
            let size = ByteSize(parcel.as_ref().map_or(0, Parcel::size));
            lines.extend((sent > 0).then(|| format!("{name}: sent {} of {size}; kept on {nodes}", ByteSize(sent))));
            lines.extend(troubles.iter().map(|why| format!("warning: {name} is on only {nodes}; {why}")));
        }
        Ok(lines)
    }
}

impl Connection {
    pub(crate) fn shipper<'a>(&'a self, roster: &'a Roster) -> Result<Shipper<'a>> {
        Ok(Shipper { client: &self.client, key: self.key.as_ref().ok_or(Error::ReadOnly)?, roster })
    }
}
