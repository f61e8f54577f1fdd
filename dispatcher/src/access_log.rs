//! A line of JSON for each request, written away from the workers.

use std::fs::OpenOptions;
use std::io::{self, BufWriter, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bourse_protocol::AppName;
use jiff::Timestamp;
use serde::Serialize;

/// Lines past this are dropped and counted, so that a slow disk never slows a request.
const MAX_QUEUED: usize = 32_768;
const MAX_TEXT: usize = 1024;
const BATCH_GAP: Duration = Duration::from_millis(50);
/// What nginx made the custom for a client that left before its reply.
const CLIENT_LEFT: u16 = 499;

/// The query is left out, as it often holds secrets.
#[derive(Serialize)]
pub struct Line {
    time: Timestamp,
    client: IpAddr,
    method: String,
    host: String,
    path: String,
    pub status: u16,
    /// Of the reply's body.
    pub bytes: u64,
    duration_ms: f64,
    pub app: Option<AppName>,
    pub instance: Option<SocketAddr>,
}

#[derive(Clone)]
pub struct AccessLog {
    queue: SyncSender<Line>,
    dropped: Arc<AtomicU64>,
}

/// A line in the making, which is logged when it is dropped.
pub struct Entry {
    line: Option<Line>,
    began: Instant,
    log: AccessLog,
}

impl AccessLog {
    /// `-` is standard output. The writer drops `alive` once every handle is gone and all is written.
    pub fn open(path: PathBuf, alive: impl Send + 'static) -> Result<Self> {
        open(&path).with_context(|| format!("cannot open the access log {}", path.display()))?;
        let (queue, lines) = mpsc::sync_channel(MAX_QUEUED);
        let dropped = Arc::<AtomicU64>::default();
        let log = Self { queue, dropped: dropped.clone() };
        std::thread::Builder::new().name("access log".into()).spawn(move || {
            write_all(&path, &lines, &dropped);
            drop(alive);
        })?;
        Ok(log)
    }

    pub fn begin(&self, client: IpAddr, method: &http::Method, host: &[u8], path: &str) -> Box<Entry> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT)]).into_owned();
        let line = Line {
            time: Timestamp::now(),
            client,
            method: text(method.as_str().as_bytes()),
            host: text(host),
            path: text(path.as_bytes()),
            status: CLIENT_LEFT,
            bytes: 0,
            duration_ms: 0.0,
            app: None,
            instance: None,
        };
        Box::new(Entry { line: Some(line), began: Instant::now(), log: self.clone() })
    }

    pub fn dropped(&self) -> Arc<AtomicU64> {
        self.dropped.clone()
    }
}

impl Entry {
    pub fn line(&mut self) -> Option<&mut Line> {
        self.line.as_mut()
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let duration_ms = self.began.elapsed().as_micros() as f64 / 1e3;
        if self.line.take().is_some_and(|line| self.log.queue.try_send(Line { duration_ms, ..line }).is_err()) {
            self.log.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// Opens the file anew for each batch, so that rotating it needs no signal.
fn write_all(path: &Path, lines: &Receiver<Line>, dropped: &AtomicU64) {
    let mut failing = false;
    while let Ok(first) = lines.recv() {
        let batch: Vec<_> = [first].into_iter().chain(lines.try_iter().take(MAX_QUEUED)).collect();
        let written = open(path).and_then(|output| {
            let mut output = BufWriter::new(output);
            for line in &batch {
                serde_json::to_writer(&mut output, line)?;
                output.write_all(b"\n")?;
            }
            output.flush()
        });
        if let Err(error) = &written {
            dropped.fetch_add(batch.len() as u64, Ordering::Relaxed);
            if !failing {
                tracing::warn!("cannot write the access log {}: {error}", path.display());
            }
        }
        failing = written.is_err();
        std::thread::sleep(BATCH_GAP);
    }
}

fn open(path: &Path) -> io::Result<Box<dyn Write>> {
    if path == "-" {
        return Ok(Box::new(io::stdout()));
    }
    Ok(Box::new(OpenOptions::new().create(true).append(true).mode(0o640).open(path)?))
}
