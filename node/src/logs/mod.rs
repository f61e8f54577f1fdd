//! The output of this node's instances, running and lately ended, for whoever calls.

mod archive;
mod reader;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bourse_mesh::{Call, Channel, within};
use bourse_protocol::{AppName, InstanceId, LogQuery, LogReply};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::warn;

use self::archive::Archive;
use self::reader::Reader;
use crate::mask::Mask;
use crate::runtime::Launch;

const POLL: Duration = Duration::from_millis(200);
const QUERY_TIMEOUT: Duration = Duration::from_secs(20);
const LAST_WORDS: usize = 5;
const LONGEST_LAST_WORD: usize = 300;

/// Where one instance's output is.
#[derive(Clone)]
struct Source {
    instance: InstanceId,
    app: AppName,
    path: PathBuf,
    /// A guest's console is recorded as it is, so every log is masked as it is read.
    mask: Mask,
    ended: bool,
}

pub struct Logs {
    running: Mutex<BTreeMap<InstanceId, Source>>,
    archive: Archive,
}

impl Logs {
    pub fn open(data_dir: &Path) -> Result<Self> {
        Ok(Self { running: Mutex::default(), archive: Archive::open(data_dir)? })
    }

    pub fn begin(&self, launch: &Launch, mask: Mask) {
        let source =
            Source { instance: launch.id, app: launch.app.name.clone(), path: launch.log(), mask, ended: false };
        self.running.lock().insert(launch.id, source);
    }

    /// Keeps the end of an instance's output, before its folder goes. Returns its last few lines, each after a line end.
    pub async fn end(&self, instance: InstanceId) -> String {
        let Some(source) = self.running.lock().get(&instance).cloned() else { return String::new() };
        let text = Reader::open(&source).await.end(archive::KEPT_BYTES).await;
        if let Err(error) = self.archive.keep(&source, &text).await {
            warn!(%instance, "cannot keep its log: {error}");
        }
        self.running.lock().remove(&instance);
        let lines: Vec<_> = text.lines().rev().filter(|line| !line.trim().is_empty()).take(LAST_WORDS).collect();
        lines.iter().rev().map(|line| format!("\n{}", &line[..line.floor_char_boundary(LONGEST_LAST_WORD)])).collect()
    }

    pub async fn serve(self: Arc<Self>, mut calls: mpsc::Receiver<Call>) {
        while let Some(call) = calls.recv().await {
            tokio::spawn(self.clone().answer(call.channel));
        }
    }

    async fn answer(self: Arc<Self>, mut channel: Channel) -> io::Result<()> {
        let LogQuery { app, mut tail, follow, mut seen } = within(QUERY_TIMEOUT, channel.receive()).await?;
        let (mut known, mut readers) = (BTreeSet::new(), Vec::new());
        loop {
            let sources = self.sources(&app).await;
            known.retain(|instance| sources.iter().any(|source| source.instance == *instance));
            for source in sources.iter().filter(|source| known.insert(source.instance)) {
                let tail = if seen.remove(&source.instance) { Some(0) } else { tail };
                readers.push((source.clone(), Reader::open_at(source, tail).await));
            }
            for (source, mut reader) in std::mem::take(&mut readers) {
                let running = self.running.lock().contains_key(&source.instance);
                let more_to_come = follow && running;
                while let Some(lines) = reader.lines(more_to_come).await {
                    channel.send(&LogReply::Lines { instance: source.instance, ended: source.ended, lines }).await?;
                }
                readers.extend(more_to_come.then_some((source, reader)));
            }
            channel.send(&LogReply::CaughtUp).await?;
            if !follow {
                return Ok(());
            }
            tail = None;
            sleep(POLL).await;
        }
    }

    /// Those that have ended come first, oldest first.
    async fn sources(&self, app: &AppName) -> Vec<Source> {
        // In this order, one that ends meanwhile is in at least one of the two lists.
        let running: Vec<_> = self.running.lock().values().filter(|source| source.app == *app).cloned().collect();
        self.archive.list().await.into_iter().filter(|source| source.app == *app).chain(running).collect()
    }
}
