//! Keeps an instance's latest output, in bounded space and without its secrets.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::mask::Mask;

pub const FILE_LIMIT: u64 = 4 << 20;

/// A full file becomes `path.0`, in place of the one before. That is also what virtlogd does with a guest's console.
pub struct Log {
    path: PathBuf,
    file: Option<File>,
    mask: Mask,
}

impl Log {
    /// Discards what was at `path`.
    pub fn anew(path: &Path, mask: Mask) -> Self {
        let _ = fs::remove_file(older(path));
        Self { path: path.to_owned(), file: create(path).ok(), mask }
    }

    /// With a full disk the output is lost, but the application must not block on it.
    pub fn append(&mut self, bytes: &[u8]) {
        let shown = self.mask.feed(bytes);
        let _ = self.try_append(&shown);
    }

    fn try_append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.file.take().map_or_else(|| create(&self.path), Ok)?;
        if file.metadata()?.len() >= FILE_LIMIT {
            fs::rename(&self.path, older(&self.path))?;
            file = create(&self.path)?;
        }
        self.file.insert(file).write_all(bytes)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let rest = self.mask.finish();
        if !rest.is_empty() {
            let _ = self.try_append(&rest);
        }
    }
}

/// Copies `output` to `path` until it ends.
pub fn record(mut output: impl Read, path: &Path, mask: Mask) {
    let mut log = Log::anew(path, mask);
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = output.read(&mut buffer) {
        log.append(&buffer[..length]);
    }
}

fn create(path: &Path) -> io::Result<File> {
    File::options().create(true).write(true).truncate(true).mode(0o600).open(path)
}

pub fn older(path: &Path) -> PathBuf {
    path.with_added_extension("0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_output_keeps_its_end_in_two_files() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("output.log");
        record(io::repeat(b'x').take(5 * FILE_LIMIT + 10).chain(&b"the end"[..]), &path, Mask::default());

        let sizes: Vec<u64> = fs::read_dir(&dir).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).collect();
        assert_eq!(sizes.len(), 2);
        assert!(sizes.iter().all(|&size| size <= FILE_LIMIT));
        assert!(fs::read(&path).unwrap().ends_with(b"the end"));
    }
}
