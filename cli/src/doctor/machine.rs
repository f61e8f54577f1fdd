//! Keys and runtimes.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use bourse_mesh::{AdminKey, Error, JoinToken};
use bourse_node::runtime::Runtime;
use bourse_node::runtime::container::Containers;
use bourse_node::runtime::process::Processes;
use bourse_protocol::{Cores, MemberId, Mib, Resources};

use super::Check;
use crate::service;

pub fn keys(home: &Path) -> Vec<Check> {
    let private = |name: &'static str| {
        let path = home.join(name);
        if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o007 != 0) {
            Check::fault(name, "every user of this machine can reach it", format!("chmod 600 {}", path.display()))
        } else {
            Check::ok(name, path.display())
        }
    };
    let token = match JoinToken::load(home) {
        Ok(_) => private("join.token"),
        Err(error) => Check::fault("join.token", error, "copy it from the cluster, or point BOURSE_HOME at its folder"),
    };
    let key = match AdminKey::load(home) {
        Ok(_) => private("admin.key"),
        Err(Error::NoCredential { .. }) => Check::ok("admin.key", "there is none here, and no daemon needs one"),
        Err(error) => Check::fault("admin.key", error, "copy it again, or make another with `bourse key add`"),
    };
    vec![token, key]
}

pub fn processes(home: &Path) -> Result<Vec<Check>> {
    let scratch = tempfile::tempdir()?;
    let capacity = Resources { cpu: Cores(1.0), memory: Mib(1024) };
    let terms = Processes::new(MemberId(rand::random()), capacity, scratch.path(), &[], service::cgroup(home));
    let terms = match terms {
        Ok(processes) => processes.terms(),
        Err(error) => {
            let fix = "`bourse init` or `bourse join` starts the node; afterwards, `systemctl start bourse-node` does";
            return Ok(vec![Check::fault("cgroups", format!("{error:#}"), fix)]);
        }
    };
    let delegate =
        "run the node as root, or under systemd with Delegate=yes (systemd-run --user --scope -p Delegate=yes)";
    Ok(vec![
        terms.unenforced.map_or(Check::ok("cgroups", "CPU and memory limits can be enforced"), |why| {
            Check::warning("cgroups", format!("limits would not be enforced: {why}"), delegate)
        }),
        terms.weak_isolation.map_or(Check::ok("isolation", "each application's processes can be confined"), |how| {
            Check::warning("isolation", how, "run the node as root, on Linux 5.13 or later with Landlock enabled")
        }),
    ])
}

pub async fn docker() -> Check {
    let fix = "to run containers, start Docker and add this user to its group, or set DOCKER_HOST";
    match Containers::connect(MemberId(rand::random()), None).await {
        Ok(containers) if !containers.is_answering() => Check::warning("Docker", "the engine does not answer", fix),
        Ok(containers) => containers.terms().unenforced.map_or(Check::ok("Docker", "the engine answers"), |why| {
            Check::warning("Docker", why, "run the engine as root, or delegate the cpu and memory controllers to it")
        }),
        Err(error) => Check::warning("Docker", format!("{error:#}"), fix),
    }
}

#[cfg(feature = "vm")]
pub async fn libvirt(options: &bourse_node::runtime::vm::Options) -> Check {
    let fix = "to run VMs, install QEMU, start libvirtd and add this user to its group, or pass --libvirt";
    match bourse_node::runtime::vm::Libvirt::connect(options).await {
        Ok(_) => Check::ok("libvirt", "the daemon answers"),
        Err(error) => Check::warning("libvirt", format!("{error:#}"), fix),
    }
}
