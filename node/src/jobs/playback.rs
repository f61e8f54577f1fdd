//! Reading one stream of one attempt, as a client may see it.

use std::io::{self, SeekFrom};
use std::path::PathBuf;

use bourse_protocol::SecretValue;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use crate::mask::Mask;

const PIECE: u64 = 256 << 10;
const TAIL: u64 = 64 << 10;

pub struct Playback {
    path: PathBuf,
    mask: Option<Mask>,
    /// In the file.
    offset: u64,
    /// How much of what comes out of the mask the client has had already.
    known: u64,
}

impl Playback {
    /// Goes on after the `known` bytes that the client has. Masking moves them, so it has to begin again.
    pub fn new(path: PathBuf, mask: Option<Mask>, known: u64) -> Self {
        match mask {
            Some(_) => Self { path, mask, offset: 0, known },
            None => Self { path, mask, offset: known, known: 0 },
        }
    }

    /// The next piece, unless there is no more for now. `is_whole` says that the file will not grow.
    pub async fn next(&mut self, is_whole: bool) -> io::Result<Option<Vec<u8>>> {
        loop {
            let read = self.read().await?;
            let at_end = read.is_empty();
            let mut piece = match &mut self.mask {
                Some(mask) if at_end && is_whole => mask.finish(),
                Some(mask) => mask.feed(&read),
                None => read,
            };
            let repeated = self.known.min(piece.len() as u64);
            self.known -= repeated;
            piece.drain(..repeated as usize);
            if !piece.is_empty() {
                return Ok(Some(piece));
            }
            if at_end {
                return Ok(None);
            }
        }
    }

    /// The end of the stream, as text.
    pub async fn tail(mut self, is_whole: bool) -> io::Result<String> {
        // From far enough back that a secret which is cut there is dropped with the surplus.
        let lead = 2 * SecretValue::MAX_BYTES as u64;
        let length = tokio::fs::metadata(&self.path).await?.len();
        self.offset = length.saturating_sub(TAIL + lead);
        let mut bytes = Vec::new();
        while (self.offset < length || is_whole)
            && let Some(piece) = self.next(is_whole).await?
        {
            bytes.extend(piece);
        }
        Ok(String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(TAIL as usize)..]).into_owned())
    }

    async fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut file = match File::open(&self.path).await {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(Vec::new());
            }
            file => file?,
        };
        let mut bytes = vec![0; file.metadata().await?.len().saturating_sub(self.offset).min(PIECE) as usize];
        if !bytes.is_empty() {
            file.seek(SeekFrom::Start(self.offset)).await?;
            self.offset += file.read_exact(&mut bytes).await? as u64;
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_masked_stream_goes_on_from_any_point_and_never_shows_the_start_of_a_secret() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a hunter2 b hunter").unwrap();
        let from = |known| Playback::new(file.path().to_owned(), Some(Mask::new(["hunter2"])), known);
        let shown = "a *** b hunter";
        for known in 0..=shown.len() {
            let (mut playback, mut rest) = (from(known as u64), Vec::new());
            while let Some(piece) = playback.next(true).await.unwrap() {
                rest.extend(piece);
            }
            assert_eq!(rest, shown.as_bytes()[known..]);
        }
        assert_eq!([from(0).tail(false).await.unwrap(), from(0).tail(true).await.unwrap()], ["a *** b ", shown]);
    }
}
