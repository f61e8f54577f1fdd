//! Certificate files, found in folders and read again when they change.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::certificate::Pem;
use super::{Certificate, Certificates};

const PERIOD: Duration = Duration::from_secs(1);
const MAX_FILE_BYTES: u64 = 1 << 20;
const EXTENSIONS: [&str; 5] = ["pem", "crt", "cer", "cert", "key"];

/// Each file with its inode, its size and the time of its last change.
type Listing = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

/// PEM files in some folders and their direct subfolders. A certificate finds its key by content, not by file name.
pub struct CertificateFolders {
    folders: Vec<PathBuf>,
    certificates: Arc<Certificates>,
    listing: Listing,
    loaded: BTreeMap<PathBuf, Certificate>,
}

impl CertificateFolders {
    /// Fails on the first file that cannot be used, or if there is no certificate at all.
    pub fn load(folders: Vec<PathBuf>, certificates: Arc<Certificates>) -> Result<Self> {
        let mut this = Self { folders, certificates, listing: Listing::new(), loaded: BTreeMap::new() };
        if let Some(problem) = this.reload()?.into_iter().next() {
            return Err(problem);
        }
        if let Some(folder) = this.folders.first() {
            ensure!(
                !this.loaded.is_empty(),
                "{} has no certificate that names a host; it needs PEM files ending in .{}",
                folder.display(),
                EXTENSIONS.join(", .")
            );
        }
        Ok(this)
    }

    /// Follows the files for ever. A file that goes bad, or is half replaced, leaves its last certificate in use.
    pub async fn watch(mut self) {
        let mut last_warning = String::new();
        loop {
            tokio::time::sleep(PERIOD).await;
            let Ok((this, problems)) = tokio::task::spawn_blocking(|| {
                let problems = self.reload().unwrap_or_else(|problem| vec![problem]);
                (self, problems)
            })
            .await
            else {
                return;
            };
            self = this;
            let warning = problems.iter().map(|problem| format!("{problem:#}")).collect::<Vec<_>>().join("; ");
            if !warning.is_empty() && warning != last_warning {
                tracing::warn!("{warning}");
            }
            last_warning = warning;
        }
    }

    fn reload(&mut self) -> Result<Vec<anyhow::Error>> {
        let mut listing = Listing::new();
        for folder in &self.folders {
            list(folder, true, &mut listing).with_context(|| format!("cannot read the folder {}", folder.display()))?;
        }
        let mut problems = Vec::new();
        if listing == self.listing {
            return Ok(problems);
        }
        let mut note =
            |path: &Path, error: anyhow::Error| problems.push(error.context(format!("cannot use {}", path.display())));
        let mut pems = Vec::new();
        for (path, &(_, size, ..)) in &listing {
            match if size > MAX_FILE_BYTES { Err(anyhow!("it is over 1 MiB")) } else { read(path) } {
                Ok(pem) => pems.push((path, pem)),
                Err(error) => note(path, error),
            }
        }
        let keys: Vec<_> = pems.iter().flat_map(|(_, pem)| pem.keys.clone()).collect();
        self.loaded.retain(|path, _| listing.contains_key(path));
        for (path, pem) in pems {
            match Certificate::pair(&pem.chain, &keys) {
                Ok(certificate) => self.loaded.extend(certificate.map(|certificate| (path.clone(), certificate))),
                Err(error) => note(path, error),
            }
        }
        self.certificates.set_files(self.loaded.values().collect());
        self.listing = listing;
        tracing::info!("certificates read from files: {}", self.loaded.len());
        Ok(problems)
    }
}

fn read(path: &Path) -> Result<Pem> {
    Pem::parse(&std::fs::read(path)?)
}

fn list(folder: &Path, descend: bool, listing: &mut Listing) -> std::io::Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        // A link may dangle for a moment while it is renewed.
        let Ok(file) = path.metadata() else { continue };
        let is_pem = path.extension().is_some_and(|found| EXTENSIONS.iter().any(|it| found.eq_ignore_ascii_case(it)));
        if file.is_dir() && descend {
            list(&path, false, listing)?;
        } else if file.is_file() && is_pem {
            listing.insert(path, (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        }
    }
    Ok(())
}
