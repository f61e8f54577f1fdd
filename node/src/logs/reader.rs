//! Reads one instance's log a piece at a time, across its rotations.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use tokio::fs::{self, File};
use tokio::io::AsyncReadExt;

use super::Source;
use crate::mask::Mask;
use crate::runtime::log;

const PIECE: u64 = 64 << 10;
/// A longer line is given as several.
const LONGEST_LINE: usize = 1 << 20;

pub struct Reader {
    path: PathBuf,
    file: Option<File>,
    mask: Mask,
    unfinished: Vec<u8>,
    skip: usize,
}

impl Reader {
    pub async fn open(source: &Source) -> Self {
        let file = File::open(log::older(&source.path)).await.ok();
        Self { path: source.path.clone(), file, mask: source.mask.clone(), unfinished: Vec::new(), skip: 0 }
    }

    /// Leaves out all but the last `tail` of the lines that there are now.
    pub async fn open_at(source: &Source, tail: Option<usize>) -> Self {
        let mut reader = Self::open(source).await;
        if let Some(tail) = tail {
            let (mut counter, mut count) = (Self::open(source).await, 0_usize);
            while let Some(lines) = counter.lines(false).await {
                count += lines.len();
            }
            reader.skip = count.saturating_sub(tail);
        }
        reader
    }

    /// The next lines, or `None` if there are none for now. An unfinished line waits if there is `more_to_come`.
    pub async fn lines(&mut self, more_to_come: bool) -> Option<Vec<String>> {
        loop {
            let piece = self.piece().await;
            let at_end = piece.is_empty();
            self.unfinished.extend(if at_end && !more_to_come { self.mask.finish() } else { self.mask.feed(&piece) });
            let whole = match self.unfinished.iter().rposition(|&byte| byte == b'\n') {
                _ if at_end && !more_to_come => self.unfinished.len(),
                Some(newline) => newline + 1,
                None if self.unfinished.len() >= LONGEST_LINE => self.unfinished.len(),
                None => 0,
            };
            let text = String::from_utf8_lossy(self.unfinished.drain(..whole).as_slice()).into_owned();
            let mut lines = text.lines();
            self.skip -= lines.by_ref().take(self.skip).count();
            match lines.map(str::to_owned).collect::<Vec<_>>() {
                lines if !lines.is_empty() => return Some(lines),
                _ if at_end => return None,
                _ => {}
            }
        }
    }

    /// The last `length` bytes or so of a log that is complete.
    pub async fn end(mut self, length: usize) -> String {
        let mut text = String::new();
        while let Some(lines) = self.lines(false).await {
            text.extend(lines.iter().flat_map(|line| [line, "\n"]));
            if text.len() > length {
                let cut = text.ceil_char_boundary(text.len() - length);
                text.drain(..cut + text[cut..].find('\n').map_or(0, |newline| newline + 1));
            }
        }
        text
    }

    async fn piece(&mut self) -> Vec<u8> {
        let mut piece = Vec::new();
        loop {
            // Asked first, so that nothing can be added to the old file after its end has been read.
            let replaced = self.is_replaced().await;
            if let Some(file) = &mut self.file {
                _ = file.take(PIECE).read_to_end(&mut piece).await;
            }
            if !piece.is_empty() || !replaced {
                return piece;
            }
            let Ok(next) = File::open(&self.path).await else { return piece };
            self.file = Some(next);
        }
    }

    async fn is_replaced(&self) -> bool {
        let Some(file) = &self.file else { return true };
        matches!((file.metadata().await, fs::metadata(&self.path).await), (Ok(open), Ok(named)) if open.ino() != named.ino())
    }
}

#[cfg(test)]
mod tests {
    use bourse_protocol::InstanceId;

    use super::*;

    fn source(folder: &tempfile::TempDir) -> Source {
        let (path, mask) = (folder.path().join("output.log"), Mask::new(["hunter2"]));
        Source { instance: InstanceId(1), app: "shop".parse().unwrap(), path, mask, ended: false }
    }

    async fn all(reader: &mut Reader, more_to_come: bool) -> Vec<String> {
        let mut all = Vec::new();
        while let Some(lines) = reader.lines(more_to_come).await {
            all.extend(lines);
        }
        all
    }

    #[tokio::test]
    async fn following_loses_and_reveals_nothing_across_a_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let source = source(&folder);
        let mut reader = Reader::open(&source).await;
        assert!(all(&mut reader, true).await.is_empty());
        std::fs::write(&source.path, "one\r\ntwo hun").unwrap();
        assert_eq!(all(&mut reader, true).await, ["one"]);
        std::fs::rename(&source.path, log::older(&source.path)).unwrap();
        std::fs::write(&source.path, b"ter2\nthree \xff").unwrap();
        assert_eq!(all(&mut reader, true).await, ["two ***"]);
        assert_eq!(all(&mut reader, false).await, ["three \u{fffd}"]);

        assert_eq!(all(&mut Reader::open_at(&source, Some(2)).await, false).await, ["two ***", "three \u{fffd}"]);
        assert_eq!(Reader::open(&source).await.end(12).await, "three \u{fffd}\n");
    }
}
