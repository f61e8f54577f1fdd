//! The disk from which cloud-init's NoCloud source configures a guest.

use std::fs::File;
use std::io::{self, Write};

use bourse_protocol::{App, Mib, VmSpec};
use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};

/// Most distributions leave an added CPU offline, and not every image has the agent through which Bourse would ask.
const VENDOR_DATA: &str = r#"#cloud-config
bootcmd:
  - mkdir -p /run/udev/rules.d
  - echo 'SUBSYSTEM=="cpu", ACTION=="add", ATTR{online}=="0", ATTR{online}="1"' >/run/udev/rules.d/80-bourse.rules
  - udevadm control --reload && udevadm trigger --action=add --subsystem-match=cpu
"#;

/// It is the same for every instance of a revision, so a resumed guest finds the disk that it left.
pub fn write(mut file: File, app: &App, vm: &VmSpec) -> io::Result<()> {
    let user_data = vm.user_data.as_deref().unwrap_or("#cloud-config\n{}\n");
    let meta_data = serde_json::json!({
        "instance-id": format!("{}-{}", app.name, app.revision),
        "local-hostname": app.name.as_str().replace('_', "-"),
    });

    file.set_len((Mib::from_bytes(user_data.len() as u64) + Mib(1)).bytes())?;
    fatfs::format_volume(&mut file, FormatVolumeOptions::new().volume_label(*b"CIDATA     "))?;
    let volume = FileSystem::new(file, FsOptions::new())?;
    for (name, text) in [("meta-data", &*meta_data.to_string()), ("user-data", user_data), ("vendor-data", VENDOR_DATA)]
    {
        volume.root_dir().create_file(name)?.write_all(text.as_bytes())?;
    }
    volume.unmount()
}
