//! One-way delivery: a bounded queue, a task and a stream for each peer and lane in use.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{MemberId, Message};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::sync::Notify;
use tracing::{debug, warn};

use super::Daemon;
use crate::Event;
use crate::net::{Link, Stream, frame, within};
use crate::request::{Lane, Request};

/// A queue that holds this much takes no more.
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// A peer that reads nothing for this long loses what was queued for it.
const STALL: Duration = Duration::from_secs(10);
/// How long a lane stays open with nothing to send.
const IDLE: Duration = Duration::from_secs(20);
/// The same, while more lanes are open than neighbours and regular partners account for.
const CROWDED_IDLE: Duration = Duration::from_secs(6);
const CROWD: usize = 64;

#[derive(Default)]
pub struct Lanes(Mutex<HashMap<(MemberId, Lane), Queue>>);

#[derive(Default)]
struct Queue {
    frames: Vec<u8>,
    filled: Arc<Notify>,
}

impl Lanes {
    /// All that is queued, or `None` once the lane has been idle for long enough and is gone.
    async fn next(&self, to: MemberId, lane: Lane, filled: &Notify) -> Option<Vec<u8>> {
        let idle = if lane == Lane::Gossip || self.0.lock().len() > CROWD { CROWDED_IDLE } else { IDLE };
        loop {
            let expired = tokio::time::timeout(idle, filled.notified()).await.is_err();
            let mut queues = self.0.lock();
            let frames = std::mem::take(&mut queues.get_mut(&(to, lane))?.frames);
            if !frames.is_empty() {
                return Some(frames);
            } else if expired {
                queues.remove(&(to, lane));
                return None;
            }
        }
    }
}

impl Daemon {
    pub fn send(self: &Arc<Self>, to: MemberId, message: Message) {
        if to != self.member.id {
            self.enqueue(to, Lane::Messages, &message);
        } else if self.events.try_send(Event::Message { from: to, message }).is_err() {
            debug!("dropped a message to this member itself, which is not keeping up");
        }
    }

    pub(super) fn enqueue(self: &Arc<Self>, to: MemberId, lane: Lane, value: &impl Serialize) {
        let frame = frame::encode(value);
        if frame.len() > frame::MAX_MESSAGE {
            return warn!("dropped a message of {} bytes, which is over the limit", frame.len());
        }
        let mut queues = self.lanes.0.lock();
        let queue = match queues.entry((to, lane)) {
            Entry::Occupied(queue) => queue.into_mut(),
            Entry::Vacant(place) => {
                let queue = place.insert(Queue::default());
                self.spawn(self.clone().drain(to, lane, queue.filled.clone()));
                queue
            }
        };
        if queue.frames.len() >= MAX_QUEUED_BYTES {
            return debug!("dropped a message to {to}, which is not keeping up");
        }
        queue.frames.extend(frame);
        queue.filled.notify_one();
    }

    async fn drain(self: Arc<Self>, to: MemberId, lane: Lane, filled: Arc<Notify>) {
        let mut open = None;
        while let Some(frames) = self.lanes.next(to, lane, &filled).await {
            match within(STALL, self.deliver(to, lane, open.take(), &frames)).await {
                Ok(used) => open = Some(used),
                Err(error) => debug!("cannot deliver to {to}: {error}"),
            }
        }
        if let Some((_, mut stream)) = open {
            _ = within(STALL, stream.shutdown()).await;
        }
    }

    async fn deliver(
        self: &Arc<Self>,
        to: MemberId,
        lane: Lane,
        open: Option<(Link, Stream)>,
        frames: &[u8],
    ) -> io::Result<(Link, Stream)> {
        let (link, mut stream) = match open.filter(|(link, _)| !link.is_closed()) {
            Some(open) => open,
            None => {
                let link = self.link(to).await?;
                let mut stream = link.open().await?;
                frame::write(&mut stream, &Request::Lane(lane)).await?;
                (link, stream)
            }
        };
        tokio::select! {
            written = stream.write_all(frames) => written?,
            () = link.closed() => return Err(io::ErrorKind::ConnectionReset.into()),
        }
        Ok((link, stream))
    }
}
