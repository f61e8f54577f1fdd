//! An instance as a libvirt domain: how it is described, found and ended.

use std::net::SocketAddrV4;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use bourse_protocol::{AppName, InstanceId, Mib, VmSpec};
use quick_xml::escape::escape;
use virt::connect::Connect;
use virt::domain::Domain;
use virt::error::ErrorNumber;

use super::host::{Host, TRANSLATION_CACHE};
use super::store::{DISK, INITRD, KERNEL, SEED};

/// How often a guest reports its memory.
const STATISTICS_PERIOD: Duration = Duration::from_secs(1);

/// Domains are only ever found by this, so Bourse cannot touch one that it did not start.
pub fn uuid(instance: InstanceId) -> String {
    let id = instance.to_string();
    format!("b0c45e00-76d1-8a3f-{}-{}", &id[..4], &id[4..])
}

pub fn name(app: &AppName, instance: InstanceId) -> String {
    format!("bourse-{app}-{instance}")
}

/// Domains are transient, so one that has ended is not found.
pub fn find(connect: &Connect, instance: InstanceId) -> Result<Option<Domain>> {
    match Domain::lookup_by_uuid_string(connect, &uuid(instance)) {
        Ok(domain) => Ok(Some(domain)),
        Err(error) if error.code() == ErrorNumber::NoDomain => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub fn destroy(connect: &Connect, instance: InstanceId) -> Result<()> {
    Ok(find(connect, instance)?.map_or(Ok(()), |domain| domain.destroy())?)
}

/// Calling an agent that is not there would put an error in libvirtd's log each time.
pub fn has_agent(domain: &Domain) -> Result<bool> {
    Ok(domain.get_xml_desc(0)?.contains("state='connected'"))
}

pub struct Description<'a> {
    pub host: Host,
    pub instance: InstanceId,
    pub app: &'a AppName,
    pub vm: &'a VmSpec,
    /// Whether its disk outlives it.
    pub is_machine: bool,
    pub address: SocketAddrV4,
    /// Holds the files that it boots from.
    pub folder: &'a Path,
    pub log: &'a Path,
    pub memory: Mib,
    pub max_memory: Mib,
    pub vcpus: u32,
    pub max_vcpus: u32,
}

impl Description<'_> {
    pub fn xml(&self) -> Result<String> {
        let Self { instance, app, vcpus, max_vcpus, .. } = self;
        let name = name(app, *instance);
        let [log, network, uuid, _] = self.particulars()?;
        let (memory, max_memory) = (self.memory.min(self.max_memory).0, self.max_memory.0);
        let (boot, disks) = (self.boot()?, self.disks()?);
        let period = STATISTICS_PERIOD.as_secs();
        let (kind, tcg, cpu) = if self.host.kvm {
            ("kvm", String::new(), "<cpu mode='host-model'/>".to_owned())
        } else {
            // The least that today's distributions need: emulating wider vector units only slows a guest down.
            let features = ["ssse3", "sse4.1", "sse4.2", "popcnt"].map(|name| format!("<feature name='{name}'/>"));
            let cache = format!("<tcg><tb-cache unit='MiB'>{}</tb-cache></tcg>", TRANSLATION_CACHE.0);
            ("qemu", cache, format!("<cpu check='none'><model>qemu64</model>{}</cpu>", features.concat()))
        };
        // libvirt has no element for forwarding a port into QEMU's user-mode network.
        Ok(format!(
            "<domain type='{kind}' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>{name}</name>
  <uuid>{uuid}</uuid>
  <genid/>
  <memory unit='MiB'>{max_memory}</memory>
  <currentMemory unit='MiB'>{memory}</currentMemory>
  <vcpu current='{vcpus}'>{max_vcpus}</vcpu>
  <sysinfo type='smbios'><system><entry name='serial'>ds=nocloud</entry></system></sysinfo>
  <os><type arch='x86_64' machine='pc'>hvm</type><smbios mode='sysinfo'/>{boot}</os>
  <features><acpi/><apic/>{tcg}</features>
  {cpu}
  <on_reboot>destroy</on_reboot>
  <on_crash>destroy</on_crash>
  <devices>
    {disks}
    <controller type='usb' model='none'/>
    <serial type='file'><source path='{log}' append='on'/></serial>
    <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
    <panic model='isa'/>
    <rng model='virtio'><backend model='builtin'/></rng>
    <memballoon model='virtio' autodeflate='on' freePageReporting='on'><stats period='{period}'/></memballoon>
  </devices>
  <qemu:commandline>
    <qemu:arg value='-netdev'/><qemu:arg value='user,id=net,{network}'/>
    <qemu:arg value='-device'/><qemu:arg value='virtio-net-pci,netdev=net,addr=0x10,romfile='/>
  </qemu:commandline>
</domain>"
        ))
    }

    /// The pieces of the XML in which two instances of one application differ. None contains an earlier one.
    pub fn particulars(&self) -> Result<[String; 4]> {
        let network = format!("hostfwd=tcp:{}-:{}", self.address, self.vm.port);
        Ok([path(self.log)?, network, uuid(self.instance), self.instance.to_string()])
    }

    fn boot(&self) -> Result<String> {
        if self.vm.kernel.is_none() {
            return Ok(String::new());
        }
        let initrd = match self.vm.initrd {
            Some(_) => format!("<initrd>{}</initrd>", self.file(INITRD)?),
            None => String::new(),
        };
        let cmdline = text(self.vm.cmdline.as_deref().unwrap_or_default())?;
        let kernel = self.file(KERNEL)?;
        Ok(format!("<kernel>{kernel}</kernel>{initrd}<cmdline>console=ttyS0 panic=-1 {cmdline}</cmdline>"))
    }

    fn disks(&self) -> Result<String> {
        if self.vm.image.is_none() && !self.is_machine {
            return Ok(String::new());
        }
        let (disk, seed) = (self.file(DISK)?, self.file(SEED)?);
        // An overlay does not outlive the guest, so flushing it would protect nothing.
        let cache = if self.is_machine { "cache='writeback' detect_zeroes='unmap'" } else { "cache='unsafe'" };
        // Some images' boot loaders fail without a screen.
        Ok(format!(
            "<disk type='file'>
      <driver type='qcow2' {cache} discard='unmap'/><source file='{disk}'/><target dev='vda' bus='virtio'/>
    </disk>
    <disk type='file'><driver type='raw'/><source file='{seed}'/><target dev='vdb' bus='virtio'/><readonly/></disk>
    <video><model type='vga' vram='4096'/></video>"
        ))
    }

    fn file(&self, name: &str) -> Result<String> {
        path(&self.folder.join(name))
    }
}

pub fn path(path: &Path) -> Result<String> {
    text(&path.to_string_lossy())
}

fn text(text: &str) -> Result<String> {
    ensure!(!text.contains(char::is_control), "{text:?} has a control character, which a domain cannot hold");
    Ok(escape(text).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn xml(cmdline: &str, folder: &str) -> Result<String> {
        let vm = VmSpec { kernel: Some("/k".into()), cmdline: Some(cmdline.into()), port: 80, ..VmSpec::default() };
        Description {
            host: Host { kvm: true, cpus: 4, privileged: true },
            instance: InstanceId(7),
            app: &"shop".parse()?,
            vm: &vm,
            is_machine: false,
            address: "127.0.0.1:20000".parse()?,
            folder: Path::new(folder),
            log: &Path::new(folder).join("log"),
            memory: Mib(128),
            max_memory: Mib(256),
            vcpus: 1,
            max_vcpus: 4,
        }
        .xml()
    }

    #[test]
    fn users_text_adds_no_markup() {
        let markup = |xml: String| xml.matches(['<', '>', '\'', '"']).count();
        let odd = xml("a=\"b\" </cmdline><x y='z'/>", "/it's <mine>").unwrap();
        assert_eq!(markup(odd), markup(xml("quiet", "/vms").unwrap()));
    }

    #[test]
    fn control_characters_are_refused() {
        assert!(xml("a\0b", "/vms").unwrap_err().to_string().contains("control character"));
    }
}
