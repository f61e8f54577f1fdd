//! Between files and the bytes that fill a shelf's gaps, one after another. Both ends run on threads of their own.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use tokio::sync::mpsc;

use crate::index::{Blob, CHUNK, Entry, Hasher, Index};
use crate::shelf::{Gap, Shelf, seal};
use crate::{Error, Parcel, Result};

/// Writing back begins after this much, so that the last sync is short and the catalogue's never waits behind an image.
const WRITE_BACK_EVERY: u64 = 8 << 20;

/// What `gap` is a part of, and how many bytes it lacks.
pub fn measure(index: &Index, gap: &Gap) -> Result<(Blob, u64)> {
    match index.entries.get(&gap.path) {
        Some(Entry::File(blob)) if gap.offset <= blob.size => Ok((*blob, blob.size - gap.offset)),
        _ => Err(Error::BadIndex(format!("it has no such part of {:?}", gap.path))),
    }
}

pub fn total(index: &Index, gaps: &[Gap]) -> Result<u64> {
    gaps.iter().map(|gap| Ok(measure(index, gap)?.1)).sum()
}

/// Stops early, and without an error, if nobody takes the chunks.
pub fn pack(parcel: &Parcel, gaps: &[Gap], chunks: &mpsc::Sender<Vec<u8>>) -> Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK);
    for gap in gaps {
        let path = parcel.locate(&gap.path);
        let mut file = File::open(&path).map_err(Error::file(&path))?;
        file.seek(SeekFrom::Start(gap.offset)).map_err(Error::file(&path))?;
        let mut rest = file.take(measure(&parcel.index, gap)?.1);
        while rest.limit() > 0 {
            let room = (CHUNK - chunk.len()) as u64;
            if rest.by_ref().take(room).read_to_end(&mut chunk).map_err(Error::file(&path))? == 0 {
                return Err(Error::Mismatch(gap.path.clone()));
            }
            if chunk.len() == CHUNK
                && chunks.blocking_send(std::mem::replace(&mut chunk, Vec::with_capacity(CHUNK))).is_err()
            {
                return Ok(());
            }
        }
    }
    _ = chunks.blocking_send(chunk);
    Ok(())
}

pub struct Unpacker {
    chunks: mpsc::Receiver<Vec<u8>>,
    chunk: Vec<u8>,
    used: usize,
}

impl Unpacker {
    pub fn new(chunks: mpsc::Receiver<Vec<u8>>) -> Self {
        Self { chunks, chunk: Vec::new(), used: 0 }
    }

    /// What has arrived of a file when the chunks end stays, for the next attempt.
    pub fn fill(&mut self, shelf: &Shelf, index: &Index, gap: &Gap) -> Result<()> {
        let (blob, _) = measure(index, gap)?;
        let part = shelf.part(&gap.path);
        let failed = Error::file(&part);
        let mut file = File::options().create(true).append(true).open(&part).map_err(failed)?;
        file.set_len(gap.offset).map_err(failed)?;
        let mut hasher = Hasher::of_file(&part, drop).map_err(failed)?;
        let mut written_back = hasher.size;
        while hasher.size < blob.size {
            let bytes = self.next(blob.size - hasher.size)?;
            file.write_all(bytes).map_err(failed)?;
            hasher.update(bytes);
            if hasher.size - written_back >= WRITE_BACK_EVERY {
                // For pages that are dirty, this starts their writing and keeps them cached.
                let (from, length) = (written_back.cast_signed(), (hasher.size - written_back).cast_signed());
                _ = posix_fadvise(&file, from, length, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
                written_back = hasher.size;
            }
        }
        if hasher.finish() != blob.digest {
            fs::remove_file(&part).map_err(failed)?;
            return Err(Error::Mismatch(gap.path.clone()));
        }
        let local = shelf.files().join(&gap.path);
        fs::rename(&part, &local).map_err(failed)?;
        seal(&local, blob)
    }

    fn next(&mut self, at_most: u64) -> io::Result<&[u8]> {
        if self.used == self.chunk.len() {
            (self.chunk, self.used) = (self.chunks.blocking_recv().ok_or(ErrorKind::UnexpectedEof)?, 0);
        }
        let start = self.used;
        self.used += at_most.min((self.chunk.len() - start) as u64) as usize;
        Ok(&self.chunk[start..self.used])
    }
}
