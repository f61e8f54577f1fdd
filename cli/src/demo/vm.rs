//! The demo on VMs: two guests that grow and shrink as a crowd moves between them.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use bourse_lab::{Browser, Cluster, Inside, SmallGuest, Status};
use futures::future::join_all;
use nix::unistd::Uid;
use tokio::time::timeout;

use super::{Scene, Show};

const APPS: [&str; 2] = ["shop", "blog"];
const NODE_CORES: f64 = 2.0;
/// Enough for one guest to grow in.
const NODE_MEMORY: &str = "640MiB";
const SETTINGS: &str = "memory = \"128MiB\"\nmax_memory = \"400MiB\"\nmax_instances = 1";
/// At the busy rate this takes about a core and 160 MiB.
const VISIT: &str = "/?burn=200&hold=4&for=10";
const BUSY: f64 = 4.2;
const QUIET: f64 = 0.3;
const PATIENCE: Duration = Duration::from_secs(3);

pub async fn stage(cluster: &mut Cluster) -> Result<Show> {
    ensure!(
        cfg!(feature = "vm"),
        "this build has no VM runtime. Install what docs/vms.md lists, then run\n  \
         cargo run --release --features vm -- demo --runtime vm"
    );
    let libvirt = existing_libvirt();
    for name in ["n1", "n2"] {
        match &libvirt {
            None => cluster.vm_node(name, NODE_CORES, NODE_MEMORY).await?,
            Some(uri) => {
                let vm_dir = cluster.dir().join("vms");
                let args = ["--libvirt", uri, "--vm-dir", &vm_dir.to_string_lossy()];
                cluster.node_with(name, NODE_CORES, NODE_MEMORY, &args).await?;
            }
        }
        let log = cluster.daemon(name).log();
        let refusal = log.lines().find(|line| line.contains("not offering VMs"));
        ensure!(refusal.is_none(), "{}\ndocs/vms.md lists what VMs need", refusal.unwrap_or_default());
    }
    println!("Building a guest from Debian's kernel and busybox");
    let guest = SmallGuest::find_or_build(cluster.dir()).await?;
    println!("Booting it on each node, through {}", libvirt.as_deref().unwrap_or("a private libvirtd, with no KVM"));

    let scene = |caption, seconds, rates: [f64; 2]| Scene {
        caption,
        length: Duration::from_secs(seconds),
        rates: rates.into(),
    };
    Ok(Show {
        manifest: APPS.map(|app| guest.manifest(app, SETTINGS)).concat(),
        apps: APPS.into(),
        path: VISIT,
        guests: true,
        scenes: vec![
            scene("A quiet morning: each guest has one CPU and little memory.", 5, [QUIET, QUIET]),
            scene("A sale at the shop: its guest gains a CPU and memory, as it runs.", 20, [BUSY, QUIET]),
            scene("The crowd moves to the blog, and the shop's guest gives them back.", 45, [QUIET, BUSY]),
            scene("Night falls, and the blog's guest shrinks too.", 40, [QUIET, QUIET]),
        ],
    })
}

/// With none, the demo starts its own, which only root can. A user's session daemon starts on demand.
fn existing_libvirt() -> Option<String> {
    let sockets = ["libvirt-sock", "virtqemud-sock"].map(|name| Path::new("/run/libvirt").join(name));
    std::env::var("BOURSE_LIBVIRT").ok().or_else(|| match Uid::effective().is_root() {
        true => sockets.iter().any(|socket| socket.exists()).then(|| "qemu:///system".to_owned()),
        false => Some("qemu:///session".to_owned()),
    })
}

/// A line for each guest, in its own words.
pub async fn comment(status: &Status) -> String {
    let guests = APPS.iter().flat_map(|app| status.ready(app).into_iter().map(move |guest| (app, guest)));
    let lines =
        guests.filter_map(|(app, guest)| Some((app, guest.address?))).map(async |(app, address)| {
            match timeout(PATIENCE, Inside::ask(&Browser::new(address), app, "")).await {
                Ok(Ok(inside)) => format!("  inside {app}: {} CPU, {} MiB\n", inside.cpus, inside.memory_mib),
                _ => format!("  inside {app}: too busy to say\n"),
            }
        });
    join_all(lines).await.concat()
}
