//! The files that guests boot from.
//!
//! QEMU never opens a file that a manifest names: it runs as a user who may not be able to, libvirt would change the
//! file's owner, and an image that changed beneath an overlay would corrupt it. Each version of a file is copied once
//! into a cache, and linked from there into the folder of each instance that uses it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bourse_protocol::{InstanceId, VmSpec};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::{machine, overlay, seed};
use crate::runtime::Launch;

pub const KERNEL: &str = "kernel";
pub const INITRD: &str = "initrd";
pub const IMAGE: &str = "image.qcow2";
pub const DISK: &str = "disk.qcow2";
pub const SEED: &str = "seed.img";

/// Its name carries the version of the layout of its entries.
const CACHE: &str = "cache-1";
const CACHED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
}

impl Store {
    pub fn open(root: PathBuf) -> Result<Self> {
        let make = |dir: &Path, mode| {
            let made = DirBuilder::new().recursive(true).mode(mode).create(dir);
            made.with_context(|| format!("cannot make {}", dir.display()))
        };
        make(&root, 0o711)?;
        make(&root.join(CACHE), 0o700)?;
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn folder(&self, instance: InstanceId) -> PathBuf {
        self.root.join(instance.to_string())
    }

    /// Gives an instance a new folder with all that it boots from. Returns the versions of the manifest's files.
    pub fn furnish(&self, launch: &Launch, vm: &VmSpec) -> Result<Vec<String>> {
        self.clear(launch.id)?;
        // First, since on a full disk the copies below would fail.
        self.collect().context("cannot tidy the cache of images")?;
        let folder = self.folder(launch.id);
        fs::create_dir(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
        let is_machine = launch.app.spec.machine.is_some();
        let base = if is_machine { &None } else { &vm.image };
        if let Some(image) = base {
            overlay::check_base(image).with_context(|| format!("cannot use {}", image.display()))?;
        }
        let mut versions = Vec::new();
        for (source, name) in [(&vm.kernel, KERNEL), (&vm.initrd, INITRD), (base, IMAGE)] {
            if let Some(source) = source {
                let linked = self.link(source, &folder.join(name));
                versions.push(linked.with_context(|| format!("cannot use {}", source.display()))?);
            }
        }
        if let Some(disk) = &launch.disk {
            machine::disk::attach(disk, &folder, vm)?;
        } else if base.is_some() {
            overlay::create(&folder, vm.disk)?;
        }
        if is_machine || base.is_some() {
            seed::write(private_file(&folder.join(SEED))?, launch, vm).context("cannot write cloud-init's seed")?;
        }
        Ok(versions)
    }

    pub fn clear(&self, instance: InstanceId) -> Result<()> {
        remove(&self.folder(instance))
    }

    /// The folder that is cached under `key`, which then counts as used.
    pub fn cached(&self, key: &str) -> Option<PathBuf> {
        let entry = self.entry(key);
        File::open(&entry).and_then(|entry| entry.set_modified(SystemTime::now())).ok().map(|()| entry)
    }

    /// Caches the folder that `fill` makes, whole or not at all. Of two that race, either wins.
    pub fn cache(&self, key: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let draft = TempDir::new_in(self.root.join(CACHE))?;
        fill(draft.path())?;
        for file in fs::read_dir(&draft)? {
            File::open(file?.path())?.sync_all()?;
        }
        File::open(&draft)?.sync_all()?;
        match fs::rename(&draft, self.entry(key)) {
            Err(error) if error.kind() != ErrorKind::DirectoryNotEmpty => Err(error.into()),
            _ => Ok(self.entry(key)),
        }
    }

    pub fn forget(&self, key: &str) -> Result<()> {
        remove(&self.entry(key))
    }

    fn entry(&self, key: &str) -> PathBuf {
        self.root.join(CACHE).join(data_encoding::HEXLOWER.encode(&Sha256::digest(key)[..16]))
    }

    fn link(&self, source: &Path, link: &Path) -> Result<String> {
        const COPY: &str = "file";
        let key = version(source)?;
        let copy = |draft: &Path| {
            copy_privately(source, &draft.join(COPY))?;
            ensure!(version(source)? == key, "it changed while it was being copied");
            Ok(())
        };
        let entry = self.cached(&key).map_or_else(|| self.cache(&key, copy), Ok)?;
        fs::hard_link(entry.join(COPY), link)?;
        Ok(key)
    }

    /// Running guests have links of their own, and so lose nothing.
    fn collect(&self) -> Result<()> {
        for entry in fs::read_dir(self.root.join(CACHE))? {
            let entry = entry?;
            let used = entry.metadata().and_then(|metadata| metadata.modified());
            if used.is_ok_and(|used| used.elapsed().is_ok_and(|idle| idle > CACHED_FOR)) {
                remove(&entry.path())?;
            }
        }
        Ok(())
    }
}

fn version(path: &Path) -> Result<String> {
    let file = fs::metadata(path)?;
    ensure!(file.is_file(), "it is not a file");
    Ok(format!("{path:?} {} {} {}.{}", file.ino(), file.len(), file.mtime(), file.mtime_nsec()))
}

/// A new file that only its owner can read. libvirt makes QEMU's user the owner while a guest uses it.
pub fn private_file(path: &Path) -> Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot write {}", path.display()))
}

pub fn copy_privately(from: &Path, to: &Path) -> Result<File> {
    let mut source = File::open(from)?;
    let mut copy = private_file(to)?;
    std::io::copy(&mut source, &mut copy).with_context(|| format!("cannot write {}", to.display()))?;
    Ok(copy)
}

fn remove(dir: &Path) -> Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("cannot remove {}", dir.display())),
    }
}

#[cfg(test)]
mod tests {
    use bourse_protocol::{App, AppSpec, Cores, Grant, Mib, Program, Revision};

    use super::*;

    fn furnish(store: &Store, instance: u64, kernel: &Path) -> PathBuf {
        let vm = VmSpec { kernel: Some(kernel.into()), ..VmSpec::default() };
        let app = App::new("shop".parse().unwrap(), Revision(1), AppSpec::new(Mib(64), Program::Vm(vm.clone())));
        let grant = Grant { cpu: Cores(1.0), cpu_weight: 1, memory: Mib(64) };
        let launch = Launch::new(InstanceId(instance), app.into(), grant, ([127, 0, 0, 1], 1).into(), PathBuf::new());
        store.furnish(&launch, &vm).unwrap();
        store.folder(InstanceId(instance)).join(KERNEL)
    }

    #[test]
    fn instances_share_one_copy_and_keep_it_when_the_original_changes() {
        let dir = tempfile::tempdir().unwrap();
        let (store, kernel) = (Store::open(dir.path().join("vms")).unwrap(), dir.path().join("vmlinuz"));
        fs::write(&kernel, "old").unwrap();
        let (first, second) = (furnish(&store, 1, &kernel), furnish(&store, 2, &kernel));
        fs::write(&kernel, "newer").unwrap();
        let third = furnish(&store, 3, &kernel);

        assert_eq!(first.metadata().unwrap().ino(), second.metadata().unwrap().ino());
        assert_eq!(fs::read_to_string(first).unwrap(), "old");
        assert_eq!(fs::read_to_string(third).unwrap(), "newer");
    }

    #[test]
    fn what_has_long_been_unused_is_collected() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path().into()).unwrap();
        let [old, _] = ["old", "new"].map(|key| store.cache(key, |_| Ok(())).unwrap());
        File::open(old).unwrap().set_modified(SystemTime::now() - 2 * CACHED_FOR).unwrap();
        store.collect().unwrap();

        assert!(store.cached("old").is_none());
        assert!(store.cached("new").is_some());
    }
}
