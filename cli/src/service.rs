//! The node that the package has systemd run. The names here are those in `packaging/`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bourse_mesh::{Client, JoinToken};
use bourse_protocol::Role;
use nix::unistd::Uid;
use tokio::time::{Instant, sleep};

use crate::host::{Host, mesh_address};
use crate::output::Progress;

const HOME: &str = "/etc/bourse";
const CGROUP: &str = "/system.slice/bourse-instances.service";
const START_TIME: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

/// The service's `$BOURSE_HOME`, if the package is installed and this user may use it.
pub fn home() -> Option<&'static Path> {
    Some(Path::new(HOME)).filter(|home| Uid::effective().is_root() && home.is_dir())
}

/// What a user who has forgotten `sudo` needs to hear.
pub fn hint() -> Option<&'static str> {
    let forgot = Path::new(HOME).is_dir() && home().is_none() && std::env::var_os("BOURSE_HOME").is_none();
    forgot.then_some("the package's services keep their keys in /etc/bourse; run this as root to use those")
}

fn runs_from(keys: &Path) -> bool {
    home() == Some(keys) && Path::new("/run/systemd/system").exists()
}

/// The cgroup of the service's instances, if `keys` is its folder.
pub fn cgroup(keys: &Path) -> Option<&'static Path> {
    runs_from(keys).then_some(Path::new(CGROUP))
}

/// Starts the node, now and at each boot, if `keys` is the service's folder. Returns what to tell the user.
pub async fn start_node(keys: &Path, host: Option<&Host>) -> Result<String> {
    if !runs_from(keys) {
        let aside = hint().map(|hint| format!(" Note that {hint}.")).unwrap_or_default();
        return Ok(format!("Next, start a node with `bourse node`.{aside}"));
    }
    for verb in ["enable", "restart"] {
        let status = Command::new("systemctl").args([verb, "--quiet", "bourse-node"]).status()?;
        ensure!(status.success(), "`systemctl {verb} bourse-node` failed");
    }
    let (address, token, began) = (mesh_address(host, Role::Node).to_string(), JoinToken::load(keys)?, Instant::now());
    let mut progress = Progress::start();
    while let Err(error) = Client::connect(&address, &token).await {
        if began.elapsed() > START_TIME {
            return Err(error).context("the node did not start; `journalctl -u bourse-node` says why");
        }
        progress.waiting_for("the node to start");
        sleep(POLL).await;
    }
    Ok(format!("The node is running on {address}."))
}
