//! Making a machine's disk from its image, and growing it.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bourse_protocol::{Mib, VmSpec};

use crate::machines::virtual_size;
use crate::runtime::vm::overlay::{self, qemu_img};
use crate::runtime::vm::store::{DISK, private_file};

/// How files begin that would pass for raw disks, and never boot.
const FOREIGN: [&[u8]; 8] =
    [b"KDMV", b"# Disk Desc", b"vhdxfile", b"conectix", b"<<< ", b"\x1f\x8b\x08", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"];

/// Links `disk` into an instance's `folder`. An empty one is first replaced by a new one.
pub fn attach(disk: &Path, folder: &Path, vm: &VmSpec) -> Result<()> {
    let (size, link) = (vm.disk.unwrap_or_default(), folder.join(DISK));
    if disk.metadata()?.len() == 0 {
        match &vm.image {
            Some(image) => import(image, &link, size).context("cannot make its disk from its image")?,
            None => create(&link, size.bytes())?,
        }
        File::open(&link)?.sync_all()?;
        fs::rename(&link, disk)?;
        File::open(disk.parent().unwrap_or(disk))?.sync_all()?;
    }
    // It may have come from another node.
    overlay::check_base(disk)
        .and_then(|()| Ok(fs::hard_link(disk, &link)?))
        .with_context(|| format!("cannot use {}", disk.display()))?;
    if virtual_size(&link)? < size.bytes() {
        let grown = qemu_img(folder, &["resize", "-f", "qcow2", DISK, &size.bytes().to_string()]);
        grown.with_context(|| format!("cannot grow its disk to {size}"))?;
    }
    Ok(())
}

pub fn create(disk: &Path, bytes: u64) -> Result<()> {
    private_file(disk)?;
    qemu_img(Path::new("/"), &["create", "-f", "qcow2", &disk.to_string_lossy(), &bytes.to_string()])
}

/// The format is never left to QEMU to guess, since a guest can make a raw disk look like any other.
pub fn convert(from: &Path, format: &str, to: &Path) -> Result<()> {
    private_file(to)?;
    let from = std::path::absolute(from)?;
    qemu_img(Path::new("/"), &["convert", "-f", format, "-O", "qcow2", &from.to_string_lossy(), &to.to_string_lossy()])
}

fn import(image: &Path, disk: &Path, size: Mib) -> Result<()> {
    let mut start = Vec::new();
    File::open(image)?.take(16).read_to_end(&mut start)?;
    ensure!(
        !start.is_empty() && !FOREIGN.iter().any(|magic| start.starts_with(magic)),
        "it is neither qcow2 nor raw; unpack it, or convert it with `qemu-img convert -O qcow2`"
    );
    let (format, bytes) = match start.starts_with(overlay::MAGIC) {
        true => overlay::check_base(image).and_then(|()| Ok(("qcow2", virtual_size(image)?)))?,
        false => ("raw", image.metadata()?.len()),
    };
    ensure!(bytes <= size.bytes(), "it holds {}MiB, so `disk` must be at least that", Mib::from_bytes(bytes).0);
    convert(image, format, disk)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size of the disk that is made from `image`, for a `disk` of 8 MiB.
    fn made_from(image: &[u8]) -> Result<u64> {
        let dir = tempfile::tempdir()?;
        let (source, disk) = (dir.path().join("image"), dir.path().join("kept"));
        fs::write(&source, image)?;
        fs::write(&disk, "")?;
        let outcome =
            attach(&disk, dir.path(), &VmSpec { image: Some(source), disk: Some(Mib(8)), ..VmSpec::default() });
        assert_eq!(outcome.is_ok(), disk.metadata()?.len() > 0);
        outcome.and_then(|()| Ok(virtual_size(&disk)?))
    }

    #[test]
    fn only_a_raw_or_lone_qcow2_image_that_fits_becomes_a_disk() {
        let dir = tempfile::tempdir().unwrap();
        create(&dir.path().join("lone"), 1 << 20).unwrap();
        qemu_img(dir.path(), &["create", "-f", "qcow2", "-b", "lone", "-F", "qcow2", "overlay"]).unwrap();
        let read = |name| fs::read(dir.path().join(name)).unwrap();
        for image in [vec![7; 4096], read("lone")] {
            assert_eq!(made_from(&image).unwrap(), 8 << 20);
        }
        for (image, why) in
            [(read("overlay"), "another file"), (vec![7; 9 << 20], "at least"), (b"KDMV....".to_vec(), "neither")]
        {
            assert!(format!("{:#}", made_from(&image).unwrap_err()).contains(why));
        }
    }
}
