//! The user that an instance runs as.

use std::ffi::CString;
use std::fs;
use std::io::{stderr, stdout};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bourse_protocol::AppName;
use nix::unistd::{Gid, Group, Uid, User, fchown, getgrouplist, setgid, setgroups, setuid};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Ids that neither distributions, systemd nor `useradd`'s subordinate ranges hand out.
const OWN_IDS: Range<u32> = 0x7000_0000..0x7ffe_0000;
const NOBODY: u32 = 65534;

/// Whom instances run as, unless a manifest says.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Users {
    /// One for each application.
    Own,
    Nobody,
    Daemons,
}

impl Users {
    pub fn available() -> Self {
        if !Uid::effective().is_root() {
            Self::Daemons
        } else if fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains(&u32::MAX.to_string())) {
            Self::Nobody
        } else {
            Self::Own
        }
    }

    pub fn account(self, app: &AppName, wanted: Option<&str>) -> Result<Account> {
        let daemon = Uid::effective();
        let account = match (wanted, self) {
            (Some(wanted), _) => Account::look_up(wanted)?,
            (None, Self::Own) => Account::bare(app.to_string(), own_id(app)),
            (None, Self::Nobody) => Account::bare(app.to_string(), NOBODY),
            (None, Self::Daemons) => Account::look_up(&daemon.to_string())?,
        };
        ensure!(self != Self::Daemons || account.uid == daemon, "only a daemon that is root can run it as {account}");
        Ok(account)
    }
}

/// The same on every node and in every release, because files on shared storage are owned by it.
fn own_id(app: &AppName) -> u32 {
    let digest = Sha256::digest(app.as_str());
    OWN_IDS.start + u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]) % (OWN_IDS.end - OWN_IDS.start)
}

pub struct Account {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

impl Account {
    fn bare(name: String, id: u32) -> Self {
        Self { name, uid: id.into(), gid: id.into(), groups: Vec::new() }
    }

    /// `USER` or `USER:GROUP`, each a name or a number.
    fn look_up(wanted: &str) -> Result<Self> {
        let (user, group) = wanted.split_once(':').map_or((wanted, None), |(user, group)| (user, Some(group)));
        let number = user.parse::<u32>().ok();
        let mut account = match number.map_or_else(|| User::from_name(user), |id| User::from_uid(id.into()))? {
            Some(User { name, uid, gid, .. }) => {
                Self { groups: getgrouplist(&CString::new(&*name)?, gid)?, name, uid, gid }
            }
            None => Self::bare(user.to_owned(), number.with_context(|| format!("this node has no user `{user}`"))?),
        };
        if let Some(group) = group {
            account.gid = match group.parse() {
                Ok(id) => Gid::from_raw(id),
                Err(_) => Group::from_name(group)?.with_context(|| format!("this node has no group `{group}`"))?.gid,
            };
        }
        Ok(account)
    }

    pub fn assume(&self) -> nix::Result<()> {
        // Programs that log to /dev/stdout open the pipe anew, which takes its ownership.
        fchown(stdout(), Some(self.uid), None)?;
        fchown(stderr(), Some(self.uid), None)?;
        setgroups(&self.groups)?;
        setgid(self.gid)?;
        setuid(self.uid)
    }
}

impl std::fmt::Display for Account {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "user {} ({})", self.name, self.uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_applications_id_never_changes() {
        assert_eq!(own_id(&"shop".parse().unwrap()), 2_107_638_227);
    }
}
