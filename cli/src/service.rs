//! The node that the package has systemd run. The names here are those in `packaging/`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bourse_mesh::{Client, JoinToken};
use bourse_protocol::Role;
use nix::unistd::Uid;
use tokio::time::{Instant, sleep};

use crate::host::Host;

const HOME: &str = "/etc/bourse";
const CGROUP: &str = "/system.slice/bourse-instances.service";
const START_TIME: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

/// The service's `$BOURSE_HOME`, if the package is installed and this user may use it.
pub fn home() -> Option<&'static Path> {
    Some(Path::new(HOME)).filter(|home| Uid::effective().is_root() && home.is_dir())
}

fn runs_from(keys: &Path) -> bool {
    home() == Some(keys) && Path::new("/run/systemd/system").exists()
}

/// The cgroup of the service's instances, if `keys` is its folder.
pub fn cgroup(keys: &Path) -> Option<&'static Path> {
    runs_from(keys).then_some(Path::new(CGROUP))
}

/// Starts the node, now and at each boot, if `keys` is the service's folder. Returns what to tell the user.
pub async fn start_node(keys: &Path, host: &Host) -> Result<String> {
    if !runs_from(keys) {
        return Ok("Next, start a node with `bourse node`.".to_owned());
    }
    for verb in ["enable", "restart"] {
        let status = Command::new("systemctl").args([verb, "--quiet", "bourse-node"]).status()?;
        ensure!(status.success(), "`systemctl {verb} bourse-node` failed");
    }
    let (address, token, began) = (host.mesh_address(Role::Node).to_string(), JoinToken::load(keys)?, Instant::now());
    while let Err(error) = Client::connect(&address, &token).await {
        if began.elapsed() > START_TIME {
            return Err(error).context("the node did not start; `journalctl -u bourse-node` says why");
        }
        sleep(POLL).await;
    }
    Ok(format!("The node is running on {address}."))
}
