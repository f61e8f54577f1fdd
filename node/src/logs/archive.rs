//! The logs of the last instances to end, as `APP.INSTANCE.log`.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use super::Source;
use crate::mask::Mask;

pub const KEPT_BYTES: usize = 1 << 20;
const KEPT_OF_EACH_APP: usize = 5;
const KEPT_IN_ALL: usize = 100;

pub struct Archive {
    folder: PathBuf,
}

impl Archive {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let folder = data_dir.join("logs");
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        made.with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(Self { folder })
    }

    pub async fn keep(&self, Source { app, instance, .. }: &Source, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let (folder, app, instance, text) = (self.folder.clone(), app.clone(), *instance, text.to_owned());
        let keep = move || {
            let mut file = NamedTempFile::new_in(&folder)?;
            file.write_all(text.as_bytes())?;
            file.persist(folder.join(format!("{app}.{instance}.log")))?;
            drop_oldest(list(&folder).into_iter().filter(|source| source.app == app).collect(), KEPT_OF_EACH_APP);
            drop_oldest(list(&folder), KEPT_IN_ALL);
            Ok(())
        };
        spawn_blocking(keep).await?
    }

    /// Oldest first.
    pub async fn list(&self) -> Vec<Source> {
        let folder = self.folder.clone();
        spawn_blocking(move || list(&folder)).await.unwrap_or_default()
    }
}

fn list(folder: &Path) -> Vec<Source> {
    let source = |path: PathBuf| {
        let (app, instance) = path.file_stem()?.to_str()?.split_once('.')?;
        Some(Source {
            app: app.parse().ok()?,
            instance: instance.parse().ok()?,
            path,
            mask: Mask::default(),
            ended: true,
        })
    };
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut sources: Vec<_> = files.filter_map(|file| source(file.path())).collect();
    sources.sort_by_cached_key(|source| fs::metadata(&source.path).and_then(|file| file.modified()).ok());
    sources
}

fn drop_oldest(sources: Vec<Source>, kept: usize) {
    sources.iter().rev().skip(kept).for_each(|source| _ = fs::remove_file(&source.path));
}
