//! Copying a container's output to the node.

use std::time::Duration;

use bollard::container::LogOutput;
use futures::StreamExt;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::engine::{Engine, Output};
use crate::jobs::output::Recorder;
use crate::runtime::Launch;
use crate::runtime::log::Log;

const SILENCE: Duration = Duration::from_secs(60);
/// How long an ended container's last lines may take to arrive.
const LAST_WORDS: Duration = Duration::from_secs(5);

pub struct Scribe {
    subject: Subject,
    /// Says whether all of a job's output has been copied.
    task: AbortOnDropHandle<bool>,
    is_attached: bool,
    is_done: bool,
}

#[derive(Clone)]
struct Subject {
    engine: Engine,
    id: String,
    launch: Launch,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Attached,
    /// The engine's log as it grows, which can end before the last lines are written.
    Followed,
    /// The log of a container that has ended.
    Kept,
}

impl Scribe {
    pub fn new(engine: &Engine, id: &str, launch: &Launch, attached: Option<Output>) -> Self {
        let subject = Subject { engine: engine.clone(), id: id.to_owned(), launch: launch.clone() };
        let is_attached = attached.is_some();
        let task = match attached {
            Some(output) => subject.spawn(output, Source::Attached),
            None => subject.follow(),
        };
        Self { subject, task, is_attached, is_done: false }
    }

    pub fn has_stopped(&self) -> bool {
        self.task.is_finished()
    }

    /// Goes on, if the engine was restarted under a running container.
    pub async fn resume(&mut self) {
        if self.has_stopped() && !self.has_everything().await {
            self.task = self.subject.follow();
        }
    }

    /// Takes the rest, once the container has ended.
    pub async fn finish(&mut self) {
        if self.has_everything().await {
            return;
        }
        self.task.abort();
        let copy = self.subject.clone().copy(self.subject.engine.output(&self.subject.id, false), Source::Kept);
        if self.subject.launch.output.is_some() {
            self.is_done = true;
            copy.await;
        } else {
            _ = timeout(LAST_WORDS, copy).await;
        }
    }

    async fn has_everything(&mut self) -> bool {
        if self.is_attached {
            self.is_done = matches!(timeout(SILENCE, &mut self.task).await, Ok(Ok(true)));
            self.is_attached = false;
        }
        self.is_done
    }
}

impl Subject {
    fn follow(&self) -> AbortOnDropHandle<bool> {
        self.spawn(self.engine.output(&self.id, true), Source::Followed)
    }

    fn spawn(&self, output: Output, source: Source) -> AbortOnDropHandle<bool> {
        AbortOnDropHandle::new(tokio::spawn(self.clone().copy(output, source)))
    }

    /// The engine holds the output while no daemon runs, so each copy is made anew from what it has.
    async fn copy(self, mut output: Output, source: Source) -> bool {
        if self.launch.output.is_some() {
            return self.copy_job(output, source).await.is_some();
        }
        let mut log = None;
        while let Some(Ok(piece)) = output.next().await {
            log.get_or_insert_with(|| Log::anew(&self.launch.log(), self.launch.secret_env.mask()))
                .append(piece.as_ref());
        }
        false
    }

    /// Gives `Some` if the copy is whole.
    async fn copy_job(&self, mut output: Output, source: Source) -> Option<()> {
        let [mut stdout, mut stderr] = Recorder::pair(&self.launch).ok()??;
        let fault = loop {
            match timeout(SILENCE, output.next()).await {
                Ok(Some(Ok(LogOutput::StdErr { message }))) => stderr.append(&message).then_some(())?,
                Ok(Some(Ok(piece))) => stdout.append(piece.as_ref()).then_some(())?,
                Ok(Some(Err(error))) => break Some(error.to_string()),
                Ok(None) => break None,
                Err(_) if source == Source::Kept => break Some("the container engine stopped answering".to_owned()),
                Err(_) => {}
            }
        };
        match (source, fault) {
            (Source::Kept, None) => {}
            // An engine that shuts down ends the stream too.
            (Source::Attached, None) => drop(self.engine.state(&self.id).await.ok()?),
            (Source::Kept, Some(fault)) => {
                self.launch.output.as_ref()?.complain(&fault);
                return None;
            }
            _ => return None,
        }
        [stdout, stderr].into_iter().for_each(Recorder::finish);
        Some(())
    }
}
