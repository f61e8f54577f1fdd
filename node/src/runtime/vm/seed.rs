//! The disk from which cloud-init's NoCloud source configures a guest.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};

use bourse_protocol::{Mib, VmSpec};
use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};

use crate::runtime::Launch;
use crate::runtime::environment::{Environment, quote};

/// As QEMU's user network shows it to a guest.
const NODES_LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 2, 2));

/// Most distributions leave an added CPU offline, and not every image has the agent through which Bourse would ask.
const ONLINE_CPUS: &str = r#"mkdir -p /run/udev/rules.d
echo 'SUBSYSTEM=="cpu", ACTION=="add", ATTR{online}=="0", ATTR{online}="1"' >/run/udev/rules.d/80-bourse.rules
udevadm control --reload && udevadm trigger --action=add --subsystem-match=cpu
"#;

/// It is the same for every instance of a revision and its services, so a resumed guest finds the disk that it left.
pub fn write(mut file: File, launch: &Launch, vm: &VmSpec) -> io::Result<()> {
    let (app, vendor_data) = (&launch.app, vendor_data(launch, vm));
    let user_data = vm.user_data.as_deref().unwrap_or("#cloud-config\n{}\n");
    // A new id would have cloud-init set a machine up again, and replace its SSH keys.
    let id = if app.spec.machine.is_some() { app.name.to_string() } else { format!("{}-{}", app.name, app.revision) };
    let meta_data = serde_json::json!({
        "instance-id": id,
        "local-hostname": app.name.as_str().replace('_', "-"),
    });

    file.set_len((Mib::from_bytes((user_data.len() + vendor_data.len()) as u64) + Mib(1)).bytes())?;
    fatfs::format_volume(&mut file, FormatVolumeOptions::new().volume_label(*b"CIDATA     "))?;
    let volume = FileSystem::new(file, FsOptions::new())?;
    for (name, text) in
        [("meta-data", &*meta_data.to_string()), ("user-data", user_data), ("vendor-data", &vendor_data)]
    {
        volume.root_dir().create_file(name)?.write_all(text.as_bytes())?;
    }
    volume.unmount()
}

/// A script, not cloud-config, whose keys the manifest's `user_data` would replace. It runs before ordinary services.
fn vendor_data(launch: &Launch, vm: &VmSpec) -> String {
    let assignment = |(name, value): (_, &String)| format!("{name}={value}");
    let services = Environment::of_services(launch, |host| if host.is_loopback() { NODES_LOOPBACK } else { host });
    let words: Vec<_> =
        services.variables(BTreeMap::new(), &vm.env, launch).iter().map(assignment).map(|it| quote(&it)).collect();
    let mut script = format!("#cloud-boothook\n#!/bin/sh\n{ONLINE_CPUS}");
    if !words.is_empty() {
        let words = words.join(" ");
        script += &format!("umask 077\nprintf %s {} >/run/bourse.env\n", quote(&format!("export {words}\n")));
        script += &format!("systemctl set-environment {words}\n");
    }
    script
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;
    use std::process::Command;

    use bourse_protocol::{App, AppSpec, Cores, Grant, InstanceId, Program, Revision};

    use super::*;

    #[test]
    fn a_guest_is_told_of_a_service_on_loopback_by_the_address_that_reaches_it() {
        let env = [("CACHE".to_owned(), "redis://$BOURSE_SERVICE_MY_CACHE_ADDRESS".to_owned())].into();
        let vm = VmSpec { env, ..VmSpec::default() };
        let app = App::new("shop".parse().unwrap(), Revision(1), AppSpec::new(Mib(64), Program::Vm(vm.clone())));
        let grant = Grant { cpu: Cores(1.0), cpu_weight: 1, memory: Mib(64) };
        let mut launch = Launch::new(InstanceId(1), app.into(), grant, ([127, 0, 0, 1], 1).into(), PathBuf::new());
        launch.services.insert("my-cache".parse().unwrap(), ([127, 0, 0, 1], 6379).into());
        assert!(vendor_data(&launch, &vm).contains("'CACHE=redis://10.0.2.2:6379'"));
    }

    #[test]
    fn a_quoted_value_stays_text_in_a_shell() {
        let value = "it's $HOME `x` \"a\" \\n\nnext";
        let script = format!("printf %s {}", super::quote(value));
        assert_eq!(Command::new("sh").args(["-c", &script]).output().unwrap().stdout, value.as_bytes());
    }
}
