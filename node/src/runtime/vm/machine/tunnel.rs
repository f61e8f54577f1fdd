//! The sockets of a live move, each joined to a channel of the mesh.
//!
//! libvirt has both QEMUs use one path for each lane. On the leaving side the node listens there, and on the arriving
//! side QEMU does.

use std::convert::Infallible;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bourse_mesh::Channel;
use bourse_protocol::{InstanceId, Lane};
use futures::future::{BoxFuture, select_all};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, split};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use virt::connect::Connect;

use super::gate::{Gate, LONGEST_CALL};
use crate::machines::{counted, join};

/// As libvirtd sees it, wherever its sockets appear to this node.
const RUN_FOLDER: &str = "/run/libvirt";
/// A move during which nothing passes for this long has stalled, and the guest may be paused.
const SILENCE: Duration = Duration::from_secs(60);

/// Dropping it cuts every connection.
pub struct Tunnel {
    libvirtd: PathBuf,
    guest: InstanceId,
    folder: PathBuf,
    qemu: u32,
    connections: JoinSet<Result<()>>,
    /// The connection to the arriving libvirtd, without which the move cannot succeed.
    driver: JoinSet<Result<()>>,
    carried: Arc<AtomicU64>,
}

/// The user that QEMU runs as.
pub fn qemu_user(connect: &Connect) -> Result<u32> {
    let capabilities = connect.get_capabilities()?;
    let user = capabilities.split_once("<baselabel type='qemu'>+").and_then(|(_, rest)| rest.split_once(':'));
    user.and_then(|(user, _)| user.parse().ok()).context("a live move needs qemu:///system; move it with --offline")
}

impl Tunnel {
    pub fn open(uri: &str, guest: InstanceId, qemu: u32) -> Result<Self> {
        let named = uri.split(['?', '&']).find_map(|part| part.strip_prefix("socket=")).map(PathBuf::from);
        let modular = Some(Path::new(RUN_FOLDER).join("virtqemud-sock")).filter(|socket| socket.exists());
        let libvirtd = named.or(modular).unwrap_or_else(|| Path::new(RUN_FOLDER).join("libvirt-sock"));
        let folder = libvirtd.with_file_name(format!("bourse-{guest}"));
        _ = fs::remove_dir_all(&folder);
        let tunnel = Self {
            libvirtd,
            guest,
            folder,
            qemu,
            connections: JoinSet::new(),
            driver: JoinSet::new(),
            carried: Arc::default(),
        };
        // Only QEMU's user may use the inner folder, and only the node's may use the way to the other libvirtd.
        let (inner, private) = (tunnel.folder.join("qemu"), tunnel.folder.join("node"));
        let make = |folder: &Path, mode| DirBuilder::new().mode(mode).create(folder);
        (make(&tunnel.folder, 0o711).and_then(|()| make(&private, 0o700)).and_then(|()| make(&inner, 0o700)))
            .and_then(|()| chown(&inner, Some(qemu), None))
            .with_context(|| format!("a live move needs root, to make {}", tunnel.folder.display()))?;
        Ok(tunnel)
    }

    fn name(lane: Lane) -> &'static str {
        match lane {
            Lane::Libvirt => "node/libvirt",
            Lane::Memory => "qemu/memory",
            Lane::Disk => "qemu/disk",
        }
    }

    /// How libvirt is told of a lane.
    pub fn uri(&self, lane: Lane) -> String {
        match lane {
            Lane::Libvirt => format!("qemu+unix:///system?socket={}", self.folder.join(Self::name(lane)).display()),
            _ => format!("unix://{RUN_FOLDER}/bourse-{}/{}", self.guest, Self::name(lane)),
        }
    }

    pub fn listen(&self) -> Result<Vec<(Lane, UnixListener)>> {
        let listen = |lane| {
            let path = self.folder.join(Self::name(lane));
            let listener = UnixListener::bind(&path).with_context(|| format!("cannot listen at {}", path.display()))?;
            std::os::unix::fs::lchown(&path, (lane != Lane::Libvirt).then_some(self.qemu), None)?;
            Ok((lane, listener))
        };
        [Lane::Libvirt, Lane::Memory, Lane::Disk].into_iter().map(listen).collect()
    }

    /// Carries what connects to `listeners` to the other node, until that fails or stalls.
    pub async fn carry_out(
        &mut self,
        listeners: Vec<(Lane, UnixListener)>,
        dial: &(impl Fn(Lane) -> BoxFuture<'static, Result<Channel>> + Sync),
    ) -> Result<Infallible> {
        let watchdog = watch_for_silence(self.carried.clone());
        let carry = async {
            loop {
                let accepts = listeners.iter().map(|(_, listener)| Box::pin(listener.accept()));
                let (accepted, index, _) = tokio::select! {
                    accepted = select_all(accepts) => accepted,
                    Some(_) = self.driver.join_next() => bail!("the connection to its libvirt was lost"),
                };
                let (lane, socket) = (listeners[index].0, counted(accepted?.0, self.carried.clone()));
                let channel = dial(lane).await?;
                match lane {
                    Lane::Libvirt => self.driver.spawn(join_until_hung_up(socket, channel)),
                    _ => self.connections.spawn(join(socket, channel)),
                };
            }
        };
        tokio::select! { failed = carry => failed, failed = watchdog => failed }
    }

    /// Carries the other node's connections to libvirtd and QEMU, until that fails or stalls.
    pub async fn carry_in(&mut self, lanes: &mut mpsc::Receiver<(Lane, Channel)>, gate: Gate) -> Result<Infallible> {
        let watchdog = watch_for_silence(self.carried.clone());
        let mut gate = Some(gate);
        let carry = async {
            loop {
                let (lane, channel) = tokio::select! {
                    opened = lanes.recv() => opened.context("another attempt has begun")?,
                    Some(Ok(Err(refusal))) = self.driver.join_next() => return Err(refusal),
                };
                let path =
                    if lane == Lane::Libvirt { self.libvirtd.clone() } else { self.folder.join(Self::name(lane)) };
                let socket = UnixStream::connect(&path).await;
                let socket = socket.with_context(|| format!("cannot connect to {}", path.display()))?;
                let socket = counted(socket, self.carried.clone());
                match lane {
                    Lane::Libvirt => {
                        self.driver.spawn(join_through(gate.take().context("it called twice")?, socket, channel))
                    }
                    _ => self.connections.spawn(join(socket, channel)),
                };
            }
        };
        tokio::select! { failed = carry => failed, failed = watchdog => failed }
    }
}

/// libvirt does not look at this connection while it copies, so it would notice a hang-up only at the end.
async fn join_until_hung_up(socket: impl AsyncRead + AsyncWrite, channel: Channel) -> Result<()> {
    let ((mut asked, mut answers), (mut answered, mut questions)) = (split(socket), split(channel));
    tokio::select! {
        carried = copy(&mut asked, &mut questions) => carried?,
        carried = copy(&mut answered, &mut answers) => carried?,
    };
    Ok(())
}

/// Fails only if the gate refuses a call. Either side's hanging up is for the leaving node to judge.
async fn join_through(gate: Gate, libvirtd: impl AsyncRead + AsyncWrite, channel: Channel) -> Result<()> {
    let ((mut answered, mut questions), (mut asked, mut answers)) = (split(libvirtd), split(channel));
    let ask = async {
        while let Ok(length) = asked.read_u32().await {
            ensure!((4..=LONGEST_CALL).contains(&length), "the other node sent its libvirt a call of {length} bytes");
            let mut call = vec![0; length as usize - 4];
            asked.read_exact(&mut call).await?;
            let call = gate.vet(&call)?;
            questions.write_all(&[&(call.len() as u32 + 4).to_be_bytes()[..], &call].concat()).await?;
        }
        Ok(())
    };
    tokio::select! {
        vetted = ask => vetted,
        _ = copy(&mut answered, &mut answers) => Ok(()),
    }
}

async fn watch_for_silence(carried: Arc<AtomicU64>) -> Result<Infallible> {
    const LOOKS: u32 = 12;
    let (mut before, mut silent_looks) = (0, 0);
    loop {
        tokio::time::sleep(SILENCE / LOOKS).await;
        let now = carried.load(Ordering::Relaxed);
        (before, silent_looks) = (now, if now == before { silent_looks + 1 } else { 0 });
        ensure!(silent_looks < LOOKS, "nothing passed between the nodes for {SILENCE:?}");
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.folder);
    }
}
