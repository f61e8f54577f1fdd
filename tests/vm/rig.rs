//! The runtime on its own, with no market to change its grants.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use bourse_lab::{Inside, Libvirtd, SmallGuest};
use bourse_node::runtime::vm::{Accelerator, Libvirt, Options};
use bourse_node::runtime::{Instance, Launch, Observation, Runtime};
use bourse_protocol::{App, Cores, Grant, InstanceId, Manifest, Mib, Revision, Usage};
use tempfile::TempDir;
use tokio::sync::{Mutex, MutexGuard};

use crate::harness::*;

pub type Turn = MutexGuard<'static, ()>;

/// Emulated guests are slow enough without competing, so these tests take turns.
pub async fn small_guest() -> Result<(SmallGuest, Turn)> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    Ok((SmallGuest::find_or_build(Path::new(env!("CARGO_TARGET_TMPDIR"))).await?, turn))
}

pub fn grant(cpu: f64, memory: u64) -> Grant {
    Grant { cpu: Cores(cpu), cpu_weight: 100, memory: Mib(memory) }
}

pub struct Rig {
    pub runtime: Libvirt,
    pub libvirtd: Libvirtd,
    /// Closed to QEMU's user, as a node's data folder and an operator's home are.
    pub private: TempDir,
    guest: SmallGuest,
    _dir: TempDir,
    _turn: Turn,
}

impl Rig {
    pub async fn new() -> Result<Self> {
        let (guest, _turn) = small_guest().await?;
        let _ = tracing_subscriber::fmt().with_test_writer().with_ansi(false).try_init();
        let folder = |mode| tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempdir();
        let (_dir, private) = (folder(0o755)?, folder(0o700)?);
        let libvirtd = Libvirtd::start(_dir.path()).await?;
        Ok(Self { runtime: connect(&libvirtd).await?, libvirtd, private, guest, _dir, _turn })
    }

    /// An instance of the small guest, with more `settings` in its manifest.
    pub fn launch(&self, settings: &str, grant: Grant) -> Result<Launch> {
        self.launch_of(&self.guest.manifest("shop", &format!("memory = '128MiB'\n{settings}")), grant)
    }

    pub fn launch_of(&self, manifest: &str, grant: Grant) -> Result<Launch> {
        let (name, spec) =
            Manifest::parse(manifest, self.private.path())?.apps.pop_first().context("no application")?;
        let id = InstanceId(rand::random());
        let dir = self.private.path().join(id.to_string());
        fs::create_dir(&dir)?;
        // A host of its own on loopback, so that nothing else takes the port.
        let address = TcpListener::bind(("127.0.77.1", 0))?.local_addr()?;
        Ok(Launch::new(id, Arc::new(App::new(name, Revision(1), spec)), grant, address, dir))
    }

    /// Returns once the guest serves.
    pub async fn start(&self, launch: Launch) -> Result<Vm> {
        let vm = Vm { instance: self.runtime.start(&launch).await?, launch };
        let path = vm.launch.app.spec.health.as_deref().unwrap_or("/");
        wait_for("a first reply", async || {
            // QEMU accepts a connection at once, but then offers it to a booting guest only every few seconds.
            tokio::time::timeout(std::time::Duration::from_secs(1), vm.get(path)).await?
        })
        .await
        .with_context(|| fs::read_to_string(vm.launch.log()).unwrap_or_default())?;
        Ok(vm)
    }

    pub async fn domains(&self) -> Result<String> {
        self.libvirtd.virsh(&["list", "--all", "--name"]).await
    }

    pub async fn assert_nothing_is_left_of(&self, launch: &Launch) -> Result<()> {
        assert!(!self.domains().await?.contains(&launch.id.to_string()));
        assert!(!self.libvirtd.vm_dir().join(launch.id.to_string()).exists());
        Ok(())
    }
}

pub async fn connect(libvirtd: &Libvirtd) -> Result<Libvirt> {
    let (libvirt, vm_dir) = (Some(libvirtd.uri()), Some(libvirtd.vm_dir()));
    Libvirt::connect(&Options { libvirt, accelerator: Accelerator::Tcg, vm_dir }).await
}

pub struct Vm {
    pub launch: Launch,
    pub instance: Box<dyn Instance>,
}

impl Vm {
    pub fn domain(&self) -> String {
        format!("bourse-{}-{}", self.launch.app.name, self.launch.id)
    }

    pub async fn get(&self, path: &str) -> Result<String> {
        let reply = Browser::new(self.launch.address).get("shop.localhost", path).await?;
        ensure!(reply.status.is_success(), "{reply:?}");
        Ok(reply.body)
    }

    pub async fn ask(&self, query: &str) -> Result<Inside> {
        Inside::ask(&Browser::new(self.launch.address), "shop.localhost", query).await
    }

    pub async fn usage(&mut self) -> Result<Usage> {
        match self.instance.observe().await? {
            Observation::Running(usage) => Ok(usage),
            Observation::Ended(how) => bail!(how),
        }
    }

    /// Observes the guest, as a node would, until the views from outside and inside meet `condition`.
    pub async fn until(&mut self, what: &str, condition: impl Fn(Usage, &Inside) -> bool) -> Result<(Usage, Inside)> {
        wait_for(what, async || {
            let (usage, inside) = (self.usage().await?, self.ask("").await?);
            ensure!(condition(usage, &inside), "{usage:?}, {inside:?}");
            Ok((usage, inside))
        })
        .await
    }
}
