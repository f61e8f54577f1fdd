//! The disk from which cloud-init's NoCloud source configures a guest.

use std::fs::File;
use std::io::{self, Write};

use bourse_protocol::{Mib, VmSpec};
use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};

use crate::runtime::Launch;

/// Most distributions leave an added CPU offline, and not every image has the agent through which Bourse would ask.
const ONLINE_CPUS: &str = r#"mkdir -p /run/udev/rules.d
echo 'SUBSYSTEM=="cpu", ACTION=="add", ATTR{online}=="0", ATTR{online}="1"' >/run/udev/rules.d/80-bourse.rules
udevadm control --reload && udevadm trigger --action=add --subsystem-match=cpu
"#;

/// It is the same for every instance of a revision, so a resumed guest finds the disk that it left.
pub fn write(mut file: File, launch: &Launch, vm: &VmSpec) -> io::Result<()> {
    let (app, vendor_data) = (&launch.app, vendor_data(launch, vm));
    let user_data = vm.user_data.as_deref().unwrap_or("#cloud-config\n{}\n");
    let meta_data = serde_json::json!({
        "instance-id": format!("{}-{}", app.name, app.revision),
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
    let words: Vec<_> = vm.env.iter().chain(&launch.secret_env.0).map(assignment).map(|it| quote(&it)).collect();
    let mut script = format!("#cloud-boothook\n#!/bin/sh\n{ONLINE_CPUS}");
    if !words.is_empty() {
        let words = words.join(" ");
        script += &format!("umask 077\nprintf %s {} >/run/bourse.env\n", quote(&format!("export {words}\n")));
        script += &format!("systemctl set-environment {words}\n");
    }
    script
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn a_quoted_value_stays_text_in_a_shell() {
        let value = "it's $HOME `x` \"a\" \\n\nnext";
        let script = format!("printf %s {}", super::quote(value));
        assert_eq!(Command::new("sh").args(["-c", &script]).output().unwrap().stdout, value.as_bytes());
    }
}
