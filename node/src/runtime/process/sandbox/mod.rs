//! Keeps a process from the node's secrets and from other applications, with whatever the daemon has to do it with.

mod account;
mod folders;
mod names;
mod rules;
mod view;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, io, thread};

use anyhow::{Context, Result};
use bourse_protocol::AppName;
use nix::sys::prctl;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

use self::account::{Account, Users};
pub use self::folders::Folders;

#[derive(Clone, Serialize, Deserialize)]
pub struct Sandbox {
    /// Folders of which an instance sees only its own parts.
    private: Vec<PathBuf>,
    users: Users,
    mount_namespaces: bool,
    landlock: bool,
}

impl Sandbox {
    /// Finds out what this daemon may do. `private` is what instances must not read besides `data_dir`.
    pub fn probe(data_dir: &Path, private: &[PathBuf]) -> io::Result<Self> {
        let users = Users::available();
        // Both change only the calling thread, for good.
        let trial = thread::spawn(|| (view::unshare().is_ok(), rules::are_enforced()));
        let (mount_namespaces, landlock) = trial.join().unwrap_or_default();
        if users != Users::Daemons && !mount_namespaces {
            // Other users must pass through it to their own folders.
            fs::set_permissions(data_dir, Permissions::from_mode(0o711))?;
        }
        let private = private.iter().map(PathBuf::as_path).chain([data_dir]).flat_map(fs::canonicalize).collect();
        Ok(Self { private, users, mount_namespaces, landlock })
    }

    pub fn weakness(&self) -> Option<String> {
        let weakness = match (self.users, self.mount_namespaces, self.landlock) {
            (Users::Own, true, _) => return None,
            (Users::Own, false, true) => "the daemon may not mount, so instances are kept apart by users and Landlock",
            (Users::Own, false, false) => {
                "the daemon may not mount and the kernel has no Landlock, so instances can read one another's shipped files"
            }
            (Users::Nobody, ..) => "this user namespace has too few ids, so all instances run as nobody",
            (Users::Daemons, _, true) => {
                "the daemon is not root, so instances share its user and only Landlock confines them"
            }
            (Users::Daemons, _, false) => {
                "the daemon is not root and the kernel has no Landlock, so instances can read its keys and one another's files"
            }
        };
        Some(weakness.to_owned())
    }

    pub fn account(&self, app: &AppName, wanted: Option<&str>) -> Result<Account> {
        self.users.account(app, wanted)
    }

    /// Confines the calling process, which must have one thread, and moves it to its working folder.
    pub fn enter(&self, account: &Account, folders: &Folders) -> Result<()> {
        if self.mount_namespaces {
            view::arrange(&self.private, account, folders).context("cannot arrange its folders")?;
            rules::confine_process()?;
        } else {
            rules::confine_files(&self.private, folders)?;
        }
        if self.users != Users::Daemons {
            account.assume().with_context(|| format!("cannot become {account}"))?;
        }
        prctl::set_no_new_privs()?;
        // So that what it leaves in /tmp is not for other applications to read.
        umask(Mode::from_bits_truncate(0o027));

        for (name, folder) in folders.mounts.iter().filter(|(_, folder)| access(*folder, AccessFlags::W_OK).is_err()) {
            eprintln!("bourse: {account} cannot write to the mount `{name}`, at {}", folder.display());
        }
        env::set_current_dir(&folders.working).with_context(|| {
            format!("{account} cannot reach {}; choose a --data-dir that all may pass to", folders.working.display())
        })
    }
}
