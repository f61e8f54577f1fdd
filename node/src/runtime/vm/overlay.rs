//! Copy-on-write disks.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bourse_protocol::Mib;

use super::store::{DISK, IMAGE, private_file};

/// How a qcow2 file begins.
pub const MAGIC: &[u8] = b"QFI\xfb";

/// An image that refers to another file would let its guest read that file from the host.
pub fn check_base(image: &Path) -> Result<()> {
    const EXTERNAL_DATA: u8 = 1 << 2;
    const FIX: &str = "convert it with `qemu-img convert -O qcow2`";
    ensure!(image.metadata()?.is_file(), "it is not a file");
    let mut header = [0; 80];
    let whole = File::open(image)?.read_exact(&mut header).is_ok();
    ensure!(whole && header.starts_with(MAGIC), "it is not a qcow2 image; {FIX}");
    let (version, backing_file, features) = (header[7], &header[8..16], header[79]);
    let alone = backing_file == [0; 8] && (version < 3 || features & EXTERNAL_DATA == 0);
    ensure!(alone, "it depends on another file; {FIX}");
    Ok(())
}

/// Puts an empty overlay on the image in `folder`.
pub fn create(folder: &Path, size: Option<Mib>) -> Result<()> {
    private_file(&folder.join(DISK))?;
    qemu_img(folder, &["create", "-f", "qcow2", "-b", IMAGE, "-F", "qcow2", DISK])?;
    if let Some(size) = size {
        let grown = qemu_img(folder, &["resize", "-f", "qcow2", DISK, &size.bytes().to_string()]);
        grown.with_context(|| format!("cannot grow the image to a `disk` of {size}"))?;
    }
    Ok(())
}

pub fn qemu_img(folder: &Path, args: &[&str]) -> Result<()> {
    let output = Command::new("qemu-img").args(args).current_dir(folder).output().context("cannot run qemu-img")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_qcow2_image_that_stands_alone_is_a_base() {
        let dir = tempfile::tempdir().unwrap();
        let refusal = |name: &str| check_base(&dir.path().join(name)).unwrap_err().to_string();
        qemu_img(dir.path(), &["create", "-f", "qcow2", IMAGE, "8M"]).unwrap();
        qemu_img(dir.path(), &["create", "-f", "raw", "raw", "8M"]).unwrap();
        qemu_img(dir.path(), &["create", "-f", "qcow2", "-o", "data_file=data", "split", "8M"]).unwrap();
        create(dir.path(), Some(Mib(16))).unwrap();

        check_base(&dir.path().join(IMAGE)).unwrap();
        assert!(refusal("raw").contains("not a qcow2 image"));
        assert!(refusal("split").contains("depends on another file"));
        assert!(refusal(DISK).contains("depends on another file"));
    }

    #[test]
    fn a_disk_is_never_smaller_than_its_image() {
        let dir = tempfile::tempdir().unwrap();
        qemu_img(dir.path(), &["create", "-f", "qcow2", IMAGE, "8M"]).unwrap();
        assert!(create(dir.path(), Some(Mib(4))).unwrap_err().to_string().contains("cannot grow"));
    }
}
