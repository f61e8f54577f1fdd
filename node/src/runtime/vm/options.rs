//! An operator's settings for the runtime.

use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::unistd::Uid;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Virtual machines")]
#[group(id = "libvirt-options")]
pub struct Options {
    /// The libvirt daemon on this machine [default: qemu:///system for root, else qemu:///session]
    #[arg(long, env = "BOURSE_LIBVIRT", value_name = "URI")]
    pub libvirt: Option<String>,
    /// How guests' CPUs are run
    #[arg(long, env = "BOURSE_ACCELERATOR", value_enum, default_value_t, ignore_case = true)]
    pub accelerator: Accelerator,
    /// Where guests' disks go; QEMU's user must be able to reach it [default: `bourse` in libvirt's `images` folder]
    #[arg(long, env = "BOURSE_VM_DIR", value_name = "DIR")]
    pub vm_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Accelerator {
    /// KVM where it works, else software emulation
    #[default]
    Auto,
    Kvm,
    /// Software emulation, which is many times slower
    Tcg,
}

impl Options {
    pub(super) fn uri(&self) -> &str {
        let default = if Uid::effective().is_root() { "qemu:///system" } else { "qemu:///session" };
        self.libvirt.as_deref().unwrap_or(default)
    }

    /// By default, where distributions' AppArmor and SELinux policies expect disks.
    pub(super) fn dir(&self) -> Result<PathBuf> {
        match &self.vm_dir {
            Some(dir) => Ok(std::path::absolute(dir)?),
            None if Uid::effective().is_root() => Ok("/var/lib/libvirt/images/bourse".into()),
            None => {
                Ok(dirs::data_dir().context("there is no home folder; pass --vm-dir")?.join("libvirt/images/bourse"))
            }
        }
    }
}
