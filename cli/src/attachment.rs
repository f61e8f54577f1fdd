//! Making jobs look like local commands: their output is this process's, and so is their exit code.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use bourse_control::{Connection, JobEvent, STOPPING_TIME, describe_outcome, exit_code, read_job};
use bourse_mesh::Channel;
use bourse_protocol::{JobId, JobOutcome, JobStage, JobSummary, MemberId, Stream};
use futures::stream::{self, StreamExt};
use tokio::sync::mpsc;

use crate::exit::Code;
use crate::output::plain;
use crate::signals::{self, Ending};

/// Of a group, this many are read at a time, in order.
const BREADTH: usize = 32;
const QUEUED_PIECES: usize = 16;
const MENTION_WAIT_AFTER: Duration = Duration::from_secs(2);
const CANCEL_AGAIN_AFTER: Duration = Duration::from_secs(2);
/// In a group, a longer line may be broken by another job's.
const LONGEST_LINE: usize = 1 << 20;
/// As if SIGPIPE had ended it.
const READER_GONE: Code = Code(141);

pub struct Attachment<'a> {
    pub cluster: &'a Connection,
    /// Each with a node that has or had it.
    pub jobs: &'a [(JobId, MemberId)],
    pub calls: BTreeMap<MemberId, Channel>,
}

impl Attachment<'_> {
    /// Follows jobs that this command began, and cancels them if it is interrupted or its reader goes.
    pub async fn see_through(self, interrupted: impl Future<Output = Ending>) -> Result<()> {
        let (cluster, ids) = (self.cluster, self.jobs.iter().map(|(id, _)| *id).collect());
        let mut watch = std::pin::pin!(self.watch(true, false));
        let code = tokio::select! {
            outcome = &mut watch => match outcome {
                Err(error) if error.is::<io::Error>() => {
                    cluster.cancel_jobs(&ids, STOPPING_TIME).await?;
                    let gone = error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe);
                    return Err(if gone { READER_GONE.into() } else { error });
                }
                outcome => return outcome,
            },
            signal = interrupted => if signal == Ending::Interrupt { Code(130) } else { Code(143) },
        };
        // A node that was out of reach at first may come back, with the job still running.
        let insist = async {
            loop {
                tokio::time::sleep(CANCEL_AGAIN_AFTER).await;
                let _ = cluster.cancel_jobs(&ids, STOPPING_TIME).await;
            }
        };
        let ended = async {
            tokio::select! { _ = watch => {}, () = insist => {} }
        };
        tokio::select! {
            (cancelled, ()) = async { tokio::join!(cluster.cancel_jobs(&ids, STOPPING_TIME), ended) } => drop(cancelled?),
            _ = signals::ending()? => eprintln!("bourse: not waiting for the job to stop"),
        }
        Err(code.into())
    }

    /// Prints their output. If it is to `follow`, its error is the code of the first that did not succeed.
    pub async fn watch(mut self, follow: bool, json: bool) -> Result<()> {
        let (events, received) = mpsc::channel(QUEUED_PIECES);
        let (cluster, jobs) = (self.cluster, self.jobs);
        let read = async move {
            let read = |&(job, node): &(JobId, MemberId)| {
                let reading = read_job(cluster, job, (node, self.calls.remove(&node)), follow, events.clone());
                async move { (job, reading.await) }
            };
            Ok(stream::iter(jobs).map(read).buffer_unordered(BREADTH).collect::<BTreeMap<_, _>>().await)
        };
        let screen = Screen { json, by_lines: jobs.len() > 1, ..Screen::default() };
        // On a thread of its own, so that a pager which has stopped reading holds up no signal.
        let (done, shown) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || done.send(screen.show(received)));
        let (mut outcomes, ()) = tokio::try_join!(read, async { shown.await? })?;

        let mut first = None;
        for (index, (id, _)) in jobs.iter().enumerate() {
            let Some(outcome) = outcomes.remove(id).transpose()?.flatten().filter(|_| follow) else { continue };
            let (how, plain_exit) = (plain(describe_outcome(&outcome)), matches!(outcome, JobOutcome::Exited { .. }));
            match jobs.len() {
                _ if outcome == JobOutcome::SUCCESS => continue,
                1 if plain_exit => {}
                1 => eprintln!("bourse: job {id} {how}"),
                _ => eprintln!("bourse: job {id} (index {index}) {how}"),
            }
            first.get_or_insert(Code(exit_code(&outcome)));
        }
        first.map_or(Ok(()), |code| Err(code.into()))
    }
}

#[derive(Default)]
struct Screen {
    json: bool,
    /// Whether several jobs share it, so that only whole lines are written.
    by_lines: bool,
    unfinished: BTreeMap<(JobId, Stream), Vec<u8>>,
    attempts: BTreeMap<JobId, u32>,
}

impl Screen {
    fn show(mut self, mut events: mpsc::Receiver<(JobId, JobEvent)>) -> Result<()> {
        let mut waiting_since = (io::stderr().is_terminal() && !self.by_lines).then(Instant::now);
        while let Some((job, event)) = events.blocking_recv() {
            match event {
                JobEvent::Output(stream, bytes) => self.take(job, stream, &bytes, !self.by_lines && !self.json)?,
                JobEvent::Masked => {
                    eprintln!("bourse: secrets are masked in this output; an admin key reads it unchanged")
                }
                JobEvent::Expired => anyhow::bail!("the output of job {job} has been removed, to make room"),
                JobEvent::Standing(summary) => {
                    let JobSummary { progress, retries, .. } = *summary;
                    if self.attempts.insert(job, progress.attempt).is_some_and(|last| last < progress.attempt) {
                        eprintln!("bourse: trying job {job} again (attempt {} of {})", progress.attempt, retries + 1);
                    }
                    let waits = progress.stage == JobStage::Queued && progress.started.is_none();
                    if waiting_since.take_if(|since| waits && since.elapsed() > MENTION_WAIT_AFTER).is_some() {
                        eprintln!("bourse: job {job} waits for room");
                    }
                    if progress.stage.is_over() {
                        Stream::BOTH.into_iter().try_for_each(|stream| self.take(job, stream, &[], true))?;
                    }
                }
            }
        }
        let rest: Vec<_> = self.unfinished.keys().copied().collect();
        Ok(rest.into_iter().try_for_each(|(job, stream)| self.take(job, stream, &[], true))?)
    }

    /// Writes up to the last line end or, if it is `whole`, everything.
    fn take(&mut self, job: JobId, stream: Stream, bytes: &[u8], whole: bool) -> io::Result<()> {
        let held = self.unfinished.entry((job, stream)).or_default();
        held.extend_from_slice(bytes);
        let lines = || held.iter().rposition(|byte| *byte == b'\n').map_or(0, |newline| newline + 1);
        let ready = held.drain(..if whole || held.len() > LONGEST_LINE { held.len() } else { lines() });
        match stream {
            _ if self.json => String::from_utf8_lossy(ready.as_slice()).lines().try_for_each(|text| {
                writeln!(io::stdout(), "{}", serde_json::json!({ "job": job, "stream": stream, "text": text }))
            }),
            Stream::Stdout => io::stdout().write_all(ready.as_slice()).and_then(|()| io::stdout().flush()),
            Stream::Stderr => io::stderr().write_all(ready.as_slice()),
        }
    }
}
