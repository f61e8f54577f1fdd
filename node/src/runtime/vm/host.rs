//! What this machine's libvirt can do.

use anyhow::{Context, Result, ensure};
use bourse_protocol::{Mib, RuntimeKind, RuntimeTerms};
use virt::connect::Connect;

use super::Accelerator;

/// QEMU's own memory: its heap, its devices' buffers and the host's page tables.
const QEMU_OVERHEAD: Mib = Mib(96);
/// For translated code under emulation. Left alone, QEMU would let it grow to 1 GiB.
pub const TRANSLATION_CACHE: Mib = Mib(128);

#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub kvm: bool,
    pub cpus: u32,
    /// Only the system's libvirtd puts domains in cgroups.
    pub privileged: bool,
}

impl Host {
    pub fn probe(connect: &Connect, accelerator: Accelerator) -> Result<Self> {
        let runs = |kind| connect.get_domain_capabilities(None, Some("x86_64"), Some("pc"), Some(kind), 0);
        let kvm = match accelerator {
            Accelerator::Auto => has_virtualisation() && runs("kvm").is_ok(),
            Accelerator::Kvm => true,
            Accelerator::Tcg => false,
        };
        if kvm {
            runs("kvm").context("KVM is not available; try --accelerator tcg")?;
        } else {
            runs("qemu").context("QEMU for x86-64 is not available")?;
        }
        ensure!(connect.get_type()? == "QEMU", "its driver is not QEMU's");
        Ok(Self { kvm, cpus: connect.get_node_info()?.cpus, privileged: connect.get_uri()?.contains("/system") })
    }

    pub fn overhead(self) -> Mib {
        if self.kvm { QEMU_OVERHEAD } else { QEMU_OVERHEAD + TRANSLATION_CACHE }
    }

    pub fn terms(self) -> RuntimeTerms {
        let why = "qemu:///session cannot set CPU weights or quotas, so guests are limited to whole vCPUs only";
        RuntimeTerms {
            kind: RuntimeKind::Vm,
            overhead: self.overhead(),
            weak_isolation: None,
            unenforced: (!self.privileged).then(|| why.to_owned()),
        }
    }
}

/// Some sandboxes have a /dev/kvm with no hardware behind it, which does not run ordinary guests.
fn has_virtualisation() -> bool {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpuinfo.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"))
}
