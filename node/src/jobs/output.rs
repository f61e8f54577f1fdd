//! What jobs wrote, and how they ended: a folder for each attempt.
//!
//! Standard output may be data, so it is kept byte for byte. Secrets are masked in standard error as it is recorded.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bourse_market::{JobArchive, JobWrite};
use bourse_protocol::{JobId, JobOutcome, JobRecord, Stream};
use jiff::Timestamp;
use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::mask::Mask;
use crate::runtime::Launch;

/// Of each stream. A job that writes more, or would leave less of the disk, is stopped and has failed.
pub const MOST_BYTES: u64 = 4 << 30;
const LEAST_FREE: u64 = 256 << 20;
const CHECK_DISK_EVERY: u64 = 8 << 20;
/// Of all the jobs that have ended, but for the latest.
const KEPT_BYTES: u64 = 1 << 30;
const KEPT_AT_LEAST: Duration = Duration::from_secs(600);

/// The number is its format's version.
const OUTCOME: &str = "outcome-1.json";
const TROUBLE: &str = "trouble";

pub struct Outputs {
    root: PathBuf,
    /// Those with output, oldest first.
    ended: Mutex<VecDeque<(Timestamp, JobId, u64)>>,
}

impl Outputs {
    pub fn open(root: PathBuf, archive: &JobArchive) -> Result<Self> {
        bourse_mesh::disk::create_dir(&root)?;
        for entry in fs::read_dir(&root)?.flatten() {
            if !entry.file_name().to_string_lossy().parse().is_ok_and(|job| archive.held.contains_key(&job)) {
                let _ = fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path()));
            }
        }
        let outputs = Self { root, ended: Mutex::default() };
        archive.held.values().for_each(|record| outputs.count(record));
        outputs.ended.lock().make_contiguous().sort();
        Ok(outputs)
    }

    pub fn folder(&self, job: JobId, attempt: u32) -> Folder {
        Folder(self.of(job).join(attempt.to_string()))
    }

    /// An empty file stands where its folder was.
    pub fn has_expired(&self, job: JobId) -> bool {
        self.of(job).is_file()
    }

    /// Removes the output of forgotten jobs, and the oldest while there is too much.
    pub fn tidy(&self, writes: &[JobWrite]) {
        for write in writes {
            match write {
                JobWrite::Hold(record) => self.count(record),
                JobWrite::Forget { job, .. } => {
                    let _ = fs::remove_dir_all(self.of(*job)).or_else(|_| fs::remove_file(self.of(*job)));
                    self.ended.lock().retain(|(_, other, _)| other != job);
                }
                JobWrite::Witness(_) | JobWrite::Unwitness(_) => {}
            }
        }
        let mut ended = self.ended.lock();
        let mut total: u64 = ended.iter().map(|(.., bytes)| bytes).sum();
        let old = Timestamp::now() - KEPT_AT_LEAST;
        while let Some((_, job, bytes)) = ended.pop_front_if(|(at, ..)| total > KEPT_BYTES && *at < old) {
            let _ = fs::remove_dir_all(self.of(job)).and_then(|()| File::create(self.of(job)));
            total -= bytes;
        }
    }

    fn count(&self, JobRecord { job, progress, .. }: &JobRecord) {
        let Some(at) = progress.ended else { return };
        let folders = (1..=progress.attempt).map(|attempt| self.folder(job.id, attempt));
        let files = folders.flat_map(|folder| Stream::BOTH.map(|stream| folder.file(stream)));
        let bytes: u64 = files.filter_map(|file| fs::metadata(file).ok()).map(|file| file.len()).sum();
        let mut ended = self.ended.lock();
        if bytes > 0 && ended.iter().all(|(_, other, _)| *other != job.id) {
            ended.push_back((at, job.id, bytes));
        }
    }

    fn of(&self, job: JobId) -> PathBuf {
        self.root.join(job.to_string())
    }
}

/// One attempt's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn make(&self) -> Result<()> {
        fs::create_dir_all(&self.0).with_context(|| format!("cannot make {}", self.0.display()))
    }

    pub fn file(&self, stream: Stream) -> PathBuf {
        self.0.join(match stream {
            Stream::Stdout => "stdout",
            Stream::Stderr => "stderr",
        })
    }

    /// For the next daemon, in case this one goes before it has stored the outcome.
    pub fn conclude(&self, outcome: &JobOutcome) {
        let _ = serde_json::to_vec(outcome).map(|text| fs::write(self.0.join(OUTCOME), text));
    }

    pub fn conclusion(&self) -> Option<JobOutcome> {
        serde_json::from_slice(&fs::read(self.0.join(OUTCOME)).ok()?).ok()
    }

    /// How an attempt of which nothing is left running ended. Its files are made first, so without them it never began.
    pub fn recall(&self, rebooted: bool) -> Option<JobOutcome> {
        let why = if rebooted { "its node restarted" } else { "it vanished while the daemon was down" };
        let began = rebooted || self.file(Stream::Stdout).exists();
        self.conclusion().or_else(|| began.then(|| JobOutcome::Unknown { why: why.to_owned() }))
    }

    /// Notes that the output is not complete.
    pub fn complain(&self, why: &str) {
        let _ = fs::write(self.0.join(TROUBLE), why);
    }

    pub fn trouble(&self) -> Option<String> {
        let why = fs::read_to_string(self.0.join(TROUBLE)).ok()?;
        Some(format!("its output could not be kept: {}", if why.is_empty() { "the disk is full" } else { &why }))
    }
}

/// Writes one stream. It is given the stream from its start, and skips what an earlier recorder wrote.
pub struct Recorder {
    folder: Folder,
    file: File,
    mask: Option<Mask>,
    seen: u64,
    written: u64,
}

impl Recorder {
    /// For stdout and stderr, if `launch` is a job's.
    pub fn pair(launch: &Launch) -> Result<Option<[Self; 2]>> {
        let Some(folder) = &launch.output else { return Ok(None) };
        let open = |stream| {
            let file = File::options().create(true).append(true).open(folder.file(stream))?;
            let mask = (stream == Stream::Stderr && !launch.secret_env.0.is_empty()).then(|| launch.secret_env.mask());
            io::Result::Ok(Self { folder: folder.clone(), written: file.metadata()?.len(), file, mask, seen: 0 })
        };
        let both = open(Stream::Stdout).and_then(|stdout| Ok([stdout, open(Stream::Stderr)?]));
        Ok(Some(both.inspect_err(|error| folder.complain(&error.to_string()))?))
    }

    /// Copies `output` until it ends, or can be kept no longer.
    pub fn record(mut self, mut output: impl Read) {
        let mut buffer = vec![0; 64 << 10];
        loop {
            match output.read(&mut buffer) {
                Ok(length @ 1..) if self.append(&buffer[..length]) => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return self.finish(),
            }
        }
    }

    /// Returns false if it was not kept.
    pub fn append(&mut self, bytes: &[u8]) -> bool {
        let masked = self.mask.as_mut().map(|mask| mask.feed(bytes));
        self.write(masked.as_deref().unwrap_or(bytes)).map_err(|error| self.folder.complain(&error.to_string())).is_ok()
    }

    pub fn finish(mut self) {
        if let Some(mut mask) = self.mask.take() {
            self.append(&mask.finish());
        }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let known = self.written.saturating_sub(self.seen).min(bytes.len() as u64);
        self.seen += bytes.len() as u64;
        ensure!(self.seen <= MOST_BYTES, "it is more than {} GiB", MOST_BYTES >> 30);
        if self.seen / CHECK_DISK_EVERY > self.written / CHECK_DISK_EVERY {
            let disk = statvfs(&self.folder.0)?;
            ensure!(disk.blocks_available() * disk.fragment_size() > LEAST_FREE, "the node's disk is nearly full");
        }
        self.file.write_all(&bytes[known as usize..])?;
        self.written = self.written.max(self.seen);
        Ok(())
    }
}
