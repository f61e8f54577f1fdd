//! A mount namespace in which private folders are empty but for the instance's own, which keep their paths.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{self, CloneFlags};
use nix::sys::stat::{Mode, umask};

use super::{Account, Folders, names};

const NONE: Option<&str> = None;

pub fn unshare() -> nix::Result<()> {
    sched::unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)
}

pub fn arrange(private: &[PathBuf], account: &Account, folders: &Folders) -> Result<()> {
    unshare()?;
    names::provide(account, folders)?;
    // Opened first, because their paths are about to be covered.
    let own = folders.writable().chain([&folders.working]).map(|path| Ok((path.as_path(), File::open(path)?)));
    let own: BTreeMap<&Path, File> = own.collect::<Result<_>>()?;

    // A parent that the user may not pass, such as /root, is covered too: the user loses nothing by that.
    let barriers = own.keys().flat_map(|path| path.ancestors().skip(1)).filter(|parent| !may_pass(account, parent));
    let hidden = private.iter().map(PathBuf::as_path).filter(|path| !own.contains_key(path));
    // Parents sort first, and what was beneath one no longer exists.
    for cover in barriers.chain(hidden).collect::<BTreeSet<_>>().into_iter().filter(|path| path.exists()) {
        mount(Some("bourse"), cover, Some("tmpfs"), MsFlags::empty(), Some("mode=755,size=4k"))
            .with_context(|| format!("cannot cover {}", cover.display()))?;
    }

    umask(Mode::from_bits_truncate(0o022));
    for (path, folder) in own {
        fs::create_dir_all(path)?;
        let source = format!("/proc/self/fd/{}", folder.as_raw_fd());
        mount(Some(&*source), path, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
            .with_context(|| format!("cannot bind {}", path.display()))?;
    }
    let read_only = MsFlags::MS_RDONLY | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    Ok(mount(NONE, &folders.working, NONE, MsFlags::MS_BIND | MsFlags::MS_REMOUNT | read_only, NONE)?)
}

fn may_pass(account: &Account, folder: &Path) -> bool {
    fs::metadata(folder).is_ok_and(|folder| {
        let gid = folder.gid().into();
        let is_member = account.gid == gid || account.groups.contains(&gid);
        let bit = if folder.uid() == account.uid.as_raw() {
            0o100
        } else if is_member {
            0o010
        } else {
            0o001
        };
        folder.mode() & bit != 0
    })
}
