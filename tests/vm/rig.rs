//! The runtime on its own, with no market to change its grants.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bourse_lab::{Inside, Libvirtd, SmallGuest};
use bourse_node::runtime::Launch;
use bourse_node::runtime::vm::{Accelerator, Libvirt, Options};
use bourse_protocol::Usage;
use tempfile::TempDir;
use tokio::sync::{Mutex, MutexGuard};

pub use crate::harness::bench::{Running, grant, launch};
use crate::harness::*;

pub type Turn = MutexGuard<'static, ()>;

/// Emulated guests are slow enough without competing, so these tests take turns.
pub async fn small_guest() -> Result<(SmallGuest, Turn)> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    Ok((SmallGuest::find_or_build(Path::new(env!("CARGO_TARGET_TMPDIR"))).await?, turn))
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

    /// An instance of the small guest, with 128 MiB and more `settings` in its manifest.
    pub fn launch(&self, settings: &str) -> Result<Launch> {
        launch(self.private.path(), &self.guest.manifest("shop", &format!("memory = '128MiB'\n{settings}")), |_| {})
    }

    pub async fn serving(&self, settings: &str) -> Result<Running> {
        Running::serving(&self.runtime, self.launch(settings)?).await
    }

    pub async fn domains(&self) -> Result<String> {
        self.libvirtd.virsh(&["list", "--all", "--name"]).await
    }

    /// The domains and folders that are named after an instance.
    pub async fn traces(&self, launch: &Launch) -> Result<String> {
        let (id, domains) = (launch.id.to_string(), self.domains().await?);
        let folder = self.libvirtd.vm_dir().join(&id).exists().then_some("its folder");
        Ok(domains.lines().filter(|name| name.contains(&id)).chain(folder).collect())
    }
}

pub async fn connect(libvirtd: &Libvirtd) -> Result<Libvirt> {
    let (libvirt, vm_dir) = (Some(libvirtd.uri()), Some(libvirtd.vm_dir()));
    Libvirt::connect(&Options { libvirt, accelerator: Accelerator::Tcg, vm_dir }).await
}

pub fn domain(vm: &Running) -> String {
    format!("bourse-{}-{}", vm.launch.app.name, vm.launch.id)
}

pub async fn ask(vm: &Running, query: &str) -> Result<Inside> {
    Inside::ask(&Browser::new(vm.launch.address), "shop", query).await
}

/// Observes the guest, as a node would, until the views from outside and inside meet `condition`.
pub async fn until(
    vm: &mut Running,
    what: &str,
    condition: impl Fn(Usage, &Inside) -> bool,
) -> Result<(Usage, Inside)> {
    wait_for(what, async || {
        let (usage, inside) = (vm.usage().await?, ask(vm, "").await?);
        ensure!(condition(usage, &inside), "{usage:?}, {inside:?}");
        Ok((usage, inside))
    })
    .await
}
