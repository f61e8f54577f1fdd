//! A whole cluster of real processes, in a temporary folder.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{Daemon, Libvirtd, Status, sample, wait_for};

/// Dropping it stops every daemon and instance, and removes the folder.
pub struct Cluster {
    binary: PathBuf,
    /// The first node, which the others join and commands go through.
    entry: Option<SocketAddr>,
    /// The socket of the container engine. Unless one is asked for, nothing is there.
    engine: PathBuf,
    daemons: BTreeMap<String, Daemon>,
    /// After the daemons, so that nodes can still stop their guests as the cluster is dropped.
    libvirtds: BTreeMap<String, Libvirtd>,
    dir: TempDir,
}

impl Cluster {
    /// Runs `bourse init`; there are no daemons yet.
    pub async fn new(bourse: &Path) -> Result<Self> {
        // Instances may run as other users, who must be able to reach the sample application.
        let dir = tempfile::Builder::new().prefix("bourse-").permissions(Permissions::from_mode(0o700)).tempdir()?;
        // Whatever the umask is, or was when the binary was built.
        let public = || Permissions::from_mode(0o755);
        fs::set_permissions(&dir, public())?;
        let binary = dir.path().join("bourse");
        let is_public = fs::metadata(bourse)?.permissions().mode() & 0o005 == 0o005;
        if !is_public || fs::hard_link(bourse, &binary).is_err() {
            fs::copy(bourse, &binary)?;
            fs::set_permissions(&binary, public())?;
        }
        let engine = dir.path().join("no-engine");
        let cluster = Self { binary, entry: None, engine, daemons: BTreeMap::new(), libvirtds: BTreeMap::new(), dir };
        cluster.run(&["init"]).await?;
        Ok(cluster)
    }

    /// Equal nodes `n1`, `n2`... and a dispatcher `d1`, whose address for clients is returned too.
    pub async fn of_equals(bourse: &Path, nodes: usize, cpu: f64, memory: &str) -> Result<(Self, SocketAddr)> {
        let mut cluster = Self::new(bourse).await?;
        for number in 1..=nodes {
            cluster.node(&format!("n{number}"), cpu, memory).await?;
        }
        let dispatcher = cluster.dispatcher("d1", "127.0.0.1:0").await?;
        Ok((cluster, dispatcher))
    }

    /// Gives the daemons that start from now on the container engine at `socket`.
    pub fn use_engine(&mut self, socket: &Path) {
        self.engine = socket.to_owned();
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn binary(&self) -> &Path {
        &self.binary
    }

    /// The cluster's `$BOURSE_HOME`.
    pub fn home(&self) -> PathBuf {
        self.dir().join("home")
    }

    pub fn entry(&self) -> Option<SocketAddr> {
        self.entry
    }

    /// Makes commands and new daemons go through another member.
    pub fn enter_by(&mut self, address: SocketAddr) {
        self.entry = Some(address);
    }

    /// # Panics
    /// If none was started under that name.
    pub fn daemon(&mut self, name: &str) -> &mut Daemon {
        self.daemons.get_mut(name).expect("a daemon of that name")
    }

    /// # Panics
    /// If `node` was not started by [`Self::vm_node`].
    pub fn libvirtd(&mut self, node: &str) -> &mut Libvirtd {
        self.libvirtds.get_mut(node).expect("a node with a libvirtd")
    }

    pub fn daemons(&self) -> impl Iterator<Item = (&String, &Daemon)> {
        self.daemons.iter()
    }

    /// `bourse`, set up to administer this cluster. `wrapper` goes before it, such as `ip netns exec NAME`.
    pub fn command(&self, wrapper: &[&str]) -> Command {
        let mut words = wrapper.iter().map(Path::new).chain([self.binary()]);
        let mut command = Command::new(words.next().unwrap_or(self.binary()));
        command.args(words).current_dir(self.dir()).env("BOURSE_HOME", self.home()).env_remove("BOURSE_PEER");
        // A node that is given no engine or libvirtd must not find the machine's.
        command.env("DOCKER_HOST", format!("unix://{}", self.engine.display()));
        command.env("BOURSE_LIBVIRT", format!("qemu+unix:///system?socket={}/no-libvirtd", self.dir().display()));
        command.envs(self.entry.map(|entry| ("BOURSE_PEER", entry.to_string())));
        command
    }

    /// Runs a verb to its end. Returns what it printed, or an error with what it complained of.
    pub async fn run(&self, args: &[&str]) -> Result<String> {
        let output = tokio::process::Command::from(self.command(&[])).args(args).kill_on_drop(true).output().await?;
        ensure!(output.status.success(), "bourse {}: {}", args.join(" "), String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Starts `bourse VERB` as a member, on a free port of loopback unless `args` has `--listen`.
    pub async fn start(&mut self, wrapper: &[&str], verb: &str, name: &str, args: &[&str]) -> Result<&mut Daemon> {
        let data_dir = self.dir().join(name);
        let mut command = self.command(wrapper);
        command.args([verb, "--name", name, "--data-dir"]).arg(&data_dir).args(args);
        if !args.contains(&"--listen") {
            command.args(["--listen", &lasting_address()?.to_string()]);
        }
        if let Some(entry) = self.entry {
            command.args(["--peer", &entry.to_string()]);
        }
        let mut daemon = Daemon::spawn(command, data_dir, self.dir().join(format!("{name}.log")))?;
        let address = daemon.mesh_address().await.with_context(|| format!("{name} did not start"))?;
        self.entry.get_or_insert(address);
        Ok(self.daemons.entry(name.to_owned()).insert_entry(daemon).into_mut())
    }

    /// Starts a node, and waits until the cluster lists it.
    pub async fn node(&mut self, name: &str, cpu: f64, memory: &str) -> Result<()> {
        self.node_with(name, cpu, memory, &[]).await
    }

    /// The same, with a libvirtd of its own. It needs root, and a binary with the `vm` feature.
    pub async fn vm_node(&mut self, name: &str, cpu: f64, memory: &str) -> Result<()> {
        let libvirtd = Libvirtd::start(&self.dir().join(format!("{name}-libvirtd"))).await?;
        let (uri, vm_dir) = (libvirtd.uri(), libvirtd.vm_dir());
        self.libvirtds.insert(name.to_owned(), libvirtd);
        let args = ["--libvirt", &uri, "--accelerator", "tcg", "--vm-dir", &vm_dir.to_string_lossy()];
        self.node_with(name, cpu, memory, &args).await
    }

    pub async fn node_with(&mut self, name: &str, cpu: f64, memory: &str, args: &[&str]) -> Result<()> {
        self.start(&[], "node", name, &[&["--cpu", &cpu.to_string(), "--memory", memory], args].concat()).await?;
        self.until(&format!("{name} to join"), |status| status.is_up(name)).await.map(drop)
    }

    /// Starts a dispatcher, and returns the address for clients.
    pub async fn dispatcher(&mut self, name: &str, http: &str) -> Result<SocketAddr> {
        let daemon = self.start(&[], "dispatcher", name, &["--http", http, "--threads", "1"]).await?;
        daemon.address_after("serving HTTP on ").await.with_context(|| format!("{name} did not start"))
    }

    /// Starts a console, and returns the address of its pages.
    pub async fn console(&mut self, name: &str, http: &str) -> Result<SocketAddr> {
        let daemon = self.start(&[], "console", name, &["--http", http]).await?;
        daemon.address_after("serving the console on ").await.with_context(|| format!("{name} did not start"))
    }

    /// Writes `manifest` to a file and applies it.
    pub async fn apply(&self, manifest: &str, args: &[&str]) -> Result<String> {
        fs::write(self.dir().join("apps.toml"), manifest)?;
        self.run(&[&["apply", "apps.toml"], args].concat()).await
    }

    /// A manifest for the sample application on `NAME.localhost`, with more `settings`.
    pub fn sample(&self, name: &str, cpu_ms: f64, settings: &str) -> String {
        sample::manifest(name, cpu_ms, settings, "process.command", &self.binary)
    }

    pub async fn status(&self) -> Result<Status> {
        Status::parse(&self.run(&["status", "--json"]).await?)
    }

    /// Waits for a status that meets `condition`.
    pub async fn until(&self, what: &str, condition: impl Fn(&Status) -> bool) -> Result<Status> {
        wait_for(what, async || {
            let status = self.status().await?;
            ensure!(condition(&status), "the status is {:#}", status.json);
            Ok(status)
        })
        .await
    }
}

/// A free address below the kernel's ephemeral ports and the instances', so that a daemon can have it again on restart.
pub fn lasting_address() -> Result<SocketAddr> {
    std::iter::repeat_with(|| SocketAddr::from((Ipv4Addr::LOCALHOST, rand::random_range(10_000..20_000))))
        .take(100)
        .find(|address| TcpListener::bind(address).is_ok() && UdpSocket::bind(address).is_ok())
        .context("loopback has no free port")
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // All at once, so that none buys what another gives up.
        for daemon in self.daemons.values_mut() {
            daemon.signal(Signal::SIGINT);
        }
    }
}
