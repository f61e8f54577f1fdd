//! Names for an instance's user and group, in its own mount namespace.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::unistd::{Group, User};

use super::{Account, Folders};
use crate::runtime::passwd::{self, PASSWD};

const GROUP: &str = "/etc/group";

pub fn provide(account: &Account, folders: &Folders) -> Result<()> {
    let Account { name, uid, gid, .. } = account;
    if !matches!(User::from_uid(*uid), Ok(Some(_))) {
        add(&folders.own, PASSWD, &passwd::entry(name, uid.as_raw(), gid.as_raw(), &folders.scratch))?;
    }
    if !matches!(Group::from_gid(*gid), Ok(Some(_))) {
        add(&folders.own, GROUP, &format!("{name}:x:{gid}:\n"))?;
    }
    Ok(())
}

fn add(dir: &Path, file: &str, entry: &str) -> Result<()> {
    // A system without the file has nothing to mount on.
    let Ok(entries) = fs::read(file) else { return Ok(()) };
    let stand_in = passwd::stand_in(dir, file, entry, &entries)?;
    mount(Some(&stand_in), file, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .with_context(|| format!("cannot add its user to {file}"))
}
