//! A job in a guest. A script runs its command there, and writes its output and exit code to the serial console.
//!
//! Each line is `bourse:KIND:NUMBER:BASE64`. Output is numbered, so that a line that was lost does not go unnoticed.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bourse_protocol::{Grant, Program, VmSpec};
use data_encoding::BASE64;

use super::output::{Folder, Recorder};
use crate::runtime::{Ending, Instance, Launch, Observation, quote};

/// The kernel takes 2,048 bytes, of which the runtime needs a few.
const LONGEST_CMDLINE: usize = 2000;
/// The runtime forwards a port to every guest.
const DISCARD_PORT: u16 = 9;
/// How many full logs libvirt keeps, as `.0` and so on, the latest first.
const BACKUPS: u32 = 3;
const LONGEST_LINE: usize = 64 << 10;

/// `launch`, with the script as cloud-init's user data or, if it has no image, as `bourse_job` on the kernel's command line.
pub fn brief(launch: &Launch) -> Result<Launch> {
    let mut launch = launch.clone();
    if let Program::Vm(vm) = &mut Arc::make_mut(&mut launch.app).spec.program {
        let script = script(vm);
        vm.port = DISCARD_PORT;
        if vm.image.is_some() {
            vm.user_data = Some(script);
        } else {
            let cmdline =
                format!("{} bourse_job={}", vm.cmdline.take().unwrap_or_default(), BASE64.encode(script.as_bytes()));
            ensure!(cmdline.len() <= LONGEST_CMDLINE, "its command is too long for the kernel's command line");
            vm.cmdline = Some(cmdline);
        }
    }
    Ok(launch)
}

fn script(vm: &VmSpec) -> String {
    let command: Vec<_> = vm.command.iter().flatten().map(|word| quote(word)).collect();
    let variables = match vm.image {
        Some(_) => ". /run/bourse.env".to_owned(),
        None => vm.env.iter().map(|(name, value)| format!("export {};", quote(&format!("{name}={value}")))).collect(),
    };
    format!(
        r#"#!/bin/sh
dmesg -n 1
say() {{ printf '\nbourse:%s:%s:%s\n' "$@" >/dev/console; }}
relay() {{ n=0; while b=$(dd bs=3000 count=1 2>/dev/null | base64 -w0) && [ "$b" ]; do say $1 $n $b; n=$((n+1)); done; say $1 $n; }}
{{ {{ ({variables}
exec {}) </dev/null 3>&-; say exit $? >&2; }} 2>&1 >&3 | relay err; }} 3>&1 | relay out
sleep 1; poweroff -f
"#,
        command.join(" ")
    )
}

/// A guest whose console is being read.
pub struct Console {
    guest: Box<dyn Instance>,
    transcript: Transcript,
}

impl Console {
    /// If `launch` is that of a job in a guest.
    pub fn attach(launch: &Launch, guest: Box<dyn Instance>) -> Box<dyn Instance> {
        match Transcript::open(launch) {
            Some(transcript) => Box::new(Self { guest, transcript }),
            None => guest,
        }
    }

    /// How a guest that went while the daemon was down ended, if it said.
    pub fn last_word(launch: &Launch) -> Option<Ending> {
        Transcript::open(launch).filter(|_| launch.log().exists())?.follow()
    }
}

#[async_trait]
impl Instance for Console {
    async fn resize(&mut self, grant: Grant) -> Result<()> {
        self.guest.resize(grant).await
    }

    async fn observe(&mut self) -> Result<Observation> {
        let seen = self.guest.observe().await;
        self.transcript.follow().map_or(seen, |ending| Ok(Observation::Ended(ending)))
    }

    async fn stop(mut self: Box<Self>) -> Result<()> {
        let stopped = self.guest.stop().await;
        self.transcript.follow();
        stopped
    }
}

struct Transcript {
    log: PathBuf,
    folder: Folder,
    /// The files that are yet to be read to their ends, oldest first.
    files: Vec<File>,
    unfinished: Vec<u8>,
    /// For each stream that is open, the number of its next line.
    streams: [Option<(u64, Recorder)>; 2],
    code: Option<i32>,
}

impl Transcript {
    fn open(launch: &Launch) -> Option<Self> {
        let folder = launch.output.clone().filter(|_| matches!(launch.app.spec.program, Program::Vm(_)))?;
        let (log, streams) = (launch.log(), Recorder::pair(launch).ok()??.map(|recorder| Some((0, recorder))));
        let files = (0..BACKUPS).rev().filter_map(|age| File::open(log.with_added_extension(age.to_string())).ok());
        Some(Self { files: files.collect(), log, folder, unfinished: Vec::new(), streams, code: None })
    }

    /// Records what is new. Returns how the command ended, once all its output is in.
    fn follow(&mut self) -> Option<Ending> {
        let inode = |file: &File| file.metadata().ok().map(|it| it.ino());
        let latest = File::open(&self.log).ok().filter(|latest| self.files.last().and_then(inode) != inode(latest));
        self.files.extend(latest);
        for file in &mut self.files {
            let _ = file.read_to_end(&mut self.unfinished);
        }
        self.files.drain(..self.files.len().saturating_sub(1));

        let whole = self.unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |newline| newline + 1);
        let whole = if self.unfinished.len() - whole > LONGEST_LINE { self.unfinished.len() } else { whole };
        let text = String::from_utf8_lossy(self.unfinished.drain(..whole).as_slice()).into_owned();
        for line in text.lines().filter_map(|line| line.trim().strip_prefix("bourse:")) {
            if let Err(error) = self.take(line) {
                self.folder.complain(&format!("the guest's console is garbled: {error:#}"));
            }
        }
        self.code.filter(|_| self.streams.iter().all(Option::is_none)).map(Ending::of_shell_code)
    }

    fn take(&mut self, line: &str) -> Result<()> {
        let (kind, (number, data)) = line
            .split_once(':')
            .and_then(|(kind, rest)| Some((kind, rest.split_once(':')?)))
            .context("a line is cut")?;
        let stream = match kind {
            "out" => &mut self.streams[0],
            "err" => &mut self.streams[1],
            _ => {
                self.code = Some(number.parse()?);
                return Ok(());
            }
        };
        let (next, mut recorder) = stream.take().context("output came after its end")?;
        ensure!(number.parse() == Ok(next), "some lines are missing");
        if data.is_empty() {
            recorder.finish();
        } else if recorder.append(&BASE64.decode(data.as_bytes())?) {
            *stream = Some((next + 1, recorder));
        }
        Ok(())
    }
}
