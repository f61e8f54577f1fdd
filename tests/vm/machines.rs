//! A machine between two real libvirtds, with a client writing to its disk throughout.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use bourse_lab::{Inside, lasting_address};
use bourse_mesh::{AdminKey, Client, JoinToken};
use bourse_protocol::{MACHINES_SERVICE, MachineRequest, Report, SnapshotPermit};
use nix::sys::signal::Signal;
use tokio::task::JoinHandle;

use super::rig::{Turn, small_guest};
use crate::console::Console;
use crate::harness::*;

const EXAMPLE: &str = include_str!("../../examples/guest/machine.toml");
/// It runs on a node of its own, and says where it was told that the machine is.
const CLIENT: &str = r#"
[app.client]
hosts = "client.localhost"
memory = "64MiB"
needs = ["db"]
requires = { role = "client" }
process.command = ["sh", "-c", "echo db at $BOURSE_SERVICE_DB_ADDRESS; exec busybox httpd -f -p $HOST:$PORT"]
"#;

struct Site {
    cluster: Cluster,
    manifest: String,
    published: SocketAddr,
    _turn: Turn,
}

/// Adds numbers to the machine's journal, each on a new connection.
struct Writer {
    address: SocketAddr,
    /// Those that the machine said were on its disk, and when.
    written: Arc<Mutex<Vec<(u64, Instant)>>>,
    task: JoinHandle<()>,
}

impl Site {
    /// Nodes `n1` and `n2`, and the machine `db` on `n1`, with a raw image for its disk.
    async fn new() -> Result<Self> {
        let (guest, _turn) = small_guest().await?;
        let mut cluster = Cluster::empty().await?;
        let script = "mkdir files && echo 0 >files/journal && /sbin/mkfs.ext4 -q -d files db.raw 16M >/dev/null";
        ensure!(Command::new("sh").args(["-c", script]).current_dir(cluster.dir()).status()?.success());
        std::os::unix::fs::symlink(guest.kernel, cluster.dir().join("kernel"))?;
        std::os::unix::fs::symlink(guest.initrd, cluster.dir().join("initrd"))?;
        let published = lasting_address()?;
        let manifest = EXAMPLE.replace("notes", "db").replace("8432", &published.port().to_string());
        cluster.vm_node("n1", 1.0, "1GiB").await?;
        cluster.apply(&manifest, &[]).await?;
        cluster.vm_node("n2", 1.0, "1GiB").await?;
        Ok(Self { cluster, manifest, published, _turn })
    }

    async fn domain(&mut self, node: &str) -> Result<String> {
        self.cluster.libvirtd(node).virsh(&["list", "--all", "--name"]).await
    }

    fn disks(&mut self, node: &str) -> usize {
        let folders = std::fs::read_dir(self.cluster.libvirtd(node).vm_dir().join("machines-1")).into_iter().flatten();
        folders.flatten().flat_map(|folder| std::fs::read_dir(folder.path())).flatten().count()
    }

    async fn until_only_on(&mut self, node: &str, other: &str) -> Result<()> {
        let runs = |status: &Status| db(status)["state"] == "running" && db(status)["node"] == node;
        self.cluster.until(&format!("db to run on {node}"), runs).await?;
        eventually("one guest and one disk", async || {
            self.domain(other).await.is_ok_and(|it| it.is_empty()) && (self.disks(node), self.disks(other)) == (1, 0)
        })
        .await
    }

    /// Starts a move that would take minutes, and returns once the other side has begun to take it in.
    async fn begin_slow_move(&mut self, from: &str, to: &str) -> Result<()> {
        let domain = self.domain(from).await?;
        self.cluster.libvirtd(from).virsh(&["migrate-setspeed", &domain, "1"]).await?;
        // A node takes on no guest until it has noticed that its libvirtd is back.
        let ordered = wait_for(&format!("{to} to offer VMs"), async || {
            match self.cluster.run(&["move", "db", to, "--deadline", "1s"]).await {
                Err(error) if error.to_string().contains("no other node that is open") => Err(error),
                ordered => Ok(ordered),
            }
        })
        .await?;
        ensure!(ordered.as_ref().is_err_and(|error| error.to_string().contains("gave up")), "{ordered:?}");
        wait_for("the copy to begin", async || {
            let job = self.cluster.libvirtd(from).virsh(&["domjobinfo", &domain]).await?;
            ensure!(job.contains("processed") && self.domain(to).await? == domain, job);
            Ok(())
        })
        .await
    }

    fn failed_moves(&mut self, node: &str) -> usize {
        self.cluster.daemon(node).log().matches("cannot move it").count()
    }
}

fn db(status: &Status) -> &serde_json::Value {
    &status.json["machines"][0]
}

async fn journal(address: SocketAddr) -> Result<BTreeSet<u64>> {
    let text = Browser::new(address).get("db", "/disk/journal").await?.body;
    text.lines().map(|line| line.parse().with_context(|| format!("the journal has {line:?}"))).collect()
}

async fn boot(address: SocketAddr) -> Result<String> {
    wait_for("the machine to answer", async || Ok(Inside::ask(&Browser::new(address), "db", "").await?.boot)).await
}

async fn write(address: SocketAddr, number: u64) -> Result<()> {
    Inside::ask(&Browser::new(address), "db", &format!("write={number}")).await.map(drop)
}

impl Writer {
    fn start(address: SocketAddr) -> Self {
        let written = Arc::<Mutex<Vec<_>>>::default();
        let record = written.clone();
        let task = tokio::spawn(async move {
            for number in 1.. {
                if write(address, number).await.is_ok() {
                    record.lock().unwrap().push((number, Instant::now()));
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        Self { address, written, task }
    }

    /// Waits for one more write, and checks that the disk has every one.
    async fn check(&self) -> Result<()> {
        let before = self.written.lock().unwrap().len();
        eventually("another write", async || self.written.lock().unwrap().len() > before).await?;
        let written = self.written.lock().unwrap().clone();
        let journal = journal(self.address).await?;
        let lost: Vec<_> = written.iter().filter(|(number, _)| !journal.contains(number)).collect();
        ensure!(lost.is_empty(), "these writes were lost: {lost:?}");
        let gap = written.windows(2).map(|pair| pair[1].1 - pair[0].1).max();
        println!("{} writes so far; the longest gap between two was {gap:.2?}", written.len());
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[tokio::test]
async fn a_machine_moves_live_and_loses_no_write_whichever_side_is_killed_midway() -> Result<()> {
    let mut site = Site::new().await?;
    site.cluster.node_with("n3", 1.0, "256MiB", &["--label", "role=client"]).await?;
    site.cluster.apply(CLIENT, &[]).await?;
    let told = site.cluster.run(&["logs", "client"]).await?;
    let address = told.split("db at ").nth(1).and_then(|rest| rest.split_whitespace().next());
    let writer = Writer::start(address.with_context(|| told.clone())?.parse()?);
    writer.check().await?;
    let first_boot = boot(writer.address).await?;

    site.cluster.run(&["drain", "n1"]).await?;
    site.until_only_on("n2", "n1").await?;
    writer.check().await?;
    site.cluster.run(&["undrain", "n1"]).await?;

    for (node, victim) in [("n1", "daemon"), ("n1", "libvirtd"), ("n2", "libvirtd"), ("n2", "daemon")] {
        println!("killing the {victim} of {node}");
        site.begin_slow_move("n2", "n1").await?;
        let failures = site.failed_moves("n2");
        if victim == "daemon" {
            site.cluster.daemon(node).end(Signal::SIGKILL);
            site.cluster.daemon(node).restart()?;
            site.cluster.until("it to be back", |status| status.is_up(node)).await?;
        } else {
            site.cluster.libvirtd(node).signal(Signal::SIGKILL)?;
        }
        if (node, victim) != ("n2", "daemon") {
            eventually("the move to fail", async || site.failed_moves("n2") > failures).await?;
        }
        // Or it would be tried again.
        site.cluster.run(&["move", "db", "n2"]).await?;
        site.until_only_on("n2", "n1").await?;
        writer.check().await?;
        assert_eq!(boot(writer.address).await?, first_boot);
    }

    // As in a power cut: its guest dies with the node, and it starts again where it was, and then obeys the order.
    site.begin_slow_move("n2", "n1").await?;
    site.cluster.daemon("n2").end(Signal::SIGKILL);
    let domain = site.domain("n2").await?;
    site.cluster.libvirtd("n2").virsh(&["destroy", &domain]).await?;
    site.cluster
        .until("it to wait", |status| status.json["apps"][1]["why"].to_string().contains("waits for n2"))
        .await?;
    site.cluster.daemon("n2").restart()?;
    site.cluster.until("it to be back", |status| status.is_up("n2")).await?;
    site.until_only_on("n1", "n2").await?;
    writer.check().await?;
    assert_ne!(boot(writer.address).await?, first_boot);
    Ok(())
}

/// `db` is pinned to `n2`, and runs there.
async fn ask_the_api(cluster: &mut Cluster) -> Result<()> {
    let console = Console::start(cluster, &[]).await?;
    wait_for("the API to show db", async || {
        let db: serde_json::Value = serde_json::from_str(&console.get("/api/v1/machines/db").await?)?;
        ensure!(db["state"] == "running" && db["node"] == "n2", "{db}");
        Ok(())
    })
    .await?;
    for (method, path, status, text) in [
        ("GET", "mail", 404, "no machine"),
        ("PUT", "db/node?node=n1", 409, "pinned to n2"),
        ("PUT", "db/node?node=n2", 200, "\"pinned\":true"),
    ] {
        let args = ["--oauth2-bearer", &console.password, "--request", method];
        let answer = console.curl(&format!("/api/v1/machines/{path}"), &args).await?;
        ensure!(answer.0 == status && answer.1.contains(text), "{method} {path}: {answer:?}");
    }
    Ok(())
}

/// A permit for a snapshot serves only the call that it was signed for.
async fn use_a_permit_twice(cluster: &Cluster) -> Result<()> {
    let entry = cluster.entry().context("no node")?.to_string();
    let client = Client::connect(&entry, &JoinToken::load(&cluster.home())?).await?;
    let (node, report) = client
        .survey()
        .await?
        .reports
        .into_iter()
        .find_map(|(node, report)| match report {
            Report::Node(report) if !report.disks.is_empty() => Some((node, report)),
            _ => None,
        })
        .context("no node has the disk")?;
    let challenged = async || {
        let mut call = client.call(node, MACHINES_SERVICE).await?;
        call.send(&MachineRequest::Challenge).await?;
        let challenge = call.receive::<Result<u64, String>>().await?.ok();
        anyhow::Ok((call, challenge))
    };
    let (first, challenge) = challenged().await?;
    let permit = AdminKey::load(&cluster.home())?.sign(&SnapshotPermit { disk: report.disks[0].id.clone(), challenge });
    let mut granted = Vec::new();
    for mut call in [challenged().await?.0, client.call(node, MACHINES_SERVICE).await?, first] {
        call.send(&MachineRequest::Snapshot { permit: permit.clone() }).await?;
        granted.push(call.receive::<Result<(), String>>().await?.is_ok());
    }
    assert_eq!(granted, [false, false, true]);
    Ok(())
}

#[tokio::test]
async fn a_disk_outlives_removal_and_comes_back_from_a_backup() -> Result<()> {
    let mut site = Site::new().await?;
    let address = site.published;
    write(address, 1).await?;
    assert!(db(&site.cluster.status().await?)["backed_up_at"].is_null());
    assert!(site.cluster.run(&["backup", "saved"]).await?.contains("1 machine"));
    assert!(db(&site.cluster.status().await?)["backed_up_at"].is_string());
    write(address, 2).await?;
    use_a_permit_twice(&site.cluster).await?;

    site.cluster.run(&["remove", "db", "--yes"]).await?;
    assert_eq!((site.domain("n1").await?, site.disks("n1")), (String::new(), 1));
    assert_eq!(db(&site.cluster.status().await?)["state"], "removed");
    // Pinned elsewhere, and with a larger disk, it still has its data.
    site.cluster.apply(&(site.manifest.replace("64MiB", "96MiB") + "node = 'n2'"), &[]).await?;
    site.until_only_on("n2", "n1").await?;
    assert_eq!(journal(address).await?, [0, 1, 2].into());
    let refused = site.cluster.run(&["drain", "n2"]).await.unwrap_err().to_string();
    assert!(refused.contains("pinned to n2"), "{refused}");
    ask_the_api(&mut site.cluster).await?;

    site.cluster.run(&["restore", "saved", "--machine", "db", "--yes"]).await?;
    assert_eq!(journal(address).await?, [0, 1].into());
    site.cluster.until("word of the old disk", |status| db(status)["old_disks"][0] == "n2").await?;
    site.cluster.run(&["remove", "db", "--old-disks", "--yes"]).await?;
    site.until_only_on("n2", "n1").await?;

    site.cluster.run(&["remove", "db", "--delete-disk", "--yes"]).await?;
    assert_eq!((site.disks("n1"), site.disks("n2")), (0, 0));
    assert!(db(&site.cluster.status().await?).is_null());
    Ok(())
}
