//! Keeps an instance's latest output, in bounded space.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

const FILE_LIMIT: u64 = 4 << 20;

/// Copies `output` to `path` until it ends. A full file becomes `path.1`, in place of the one before.
pub fn record(mut output: impl Read, path: &Path) {
    let mut file = None;
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = output.read(&mut buffer) {
        // With a full disk the output is lost, but the application must not block on it.
        let _ = append(&mut file, path, &buffer[..length]);
    }
}

fn append(open: &mut Option<File>, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = open.take().map_or_else(|| File::options().create(true).append(true).open(path), Ok)?;
    if file.metadata()?.len() >= FILE_LIMIT {
        fs::rename(path, path.with_added_extension("1"))?;
        file = File::create(path)?;
    }
    open.insert(file).write_all(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_output_keeps_its_end_in_two_files() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("output.log");
        record(io::repeat(b'x').take(5 * FILE_LIMIT + 10).chain(&b"the end"[..]), &path);

        let sizes: Vec<u64> = fs::read_dir(&dir).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).collect();
        assert_eq!(sizes.len(), 2);
        assert!(sizes.iter().all(|&size| size <= FILE_LIMIT));
        assert!(fs::read(&path).unwrap().ends_with(b"the end"));
    }
}
