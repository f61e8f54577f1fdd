//! Moves a large body from one socket to another without copying it.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, PipeReader, PipeWriter};
use std::rc::Rc;

use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, splice};
use tokio::io::{AsyncWriteExt, Interest};

use super::{Client, Stream};
use crate::proxy::http1::Framing;
use crate::proxy::reply::Delivery;

/// Below this, copying costs less.
const MIN_BYTES: u64 = 128 * 1024;
const PIPE_BYTES: usize = 1024 * 1024;
/// For each worker. A pipe is kernel memory, which a slow client keeps full; further bodies are copied.
const MAX_PIPES: usize = 64;

type Ends = (PipeReader, PipeWriter);

#[derive(Default)]
pub struct Pipes {
    empty: RefCell<Vec<Ends>>,
    lent: Cell<usize>,
}

pub struct Pipe {
    ends: Option<Ends>,
    /// Bytes in it. Only an empty pipe is used again.
    holds: usize,
    home: Rc<Pipes>,
}

impl Pipes {
    fn lend(self: &Rc<Self>) -> Option<Pipe> {
        let open = || {
            let ends = io::pipe().ok()?;
            fcntl(&ends.1, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32)).ok().map(|_| ends)
        };
        let ends = self.empty.borrow_mut().pop().or_else(|| (self.lent.get() < MAX_PIPES).then(open)?)?;
        self.lent.update(|lent| lent + 1);
        Some(Pipe { ends: Some(ends), holds: 0, home: self.clone() })
    }

    pub fn close_empty(&self) {
        self.empty.take();
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.home.lent.update(|lent| lent - 1);
        self.home.empty.borrow_mut().extend(self.ends.take().filter(|_| self.holds == 0));
    }
}

/// `None` if the body is better copied.
pub fn pipe_for(client: &Client, delivery: &mut Delivery) -> Option<Pipe> {
    let is_large = delivery.link()?.0.wire.body_left()? >= MIN_BYTES;
    (is_large && !client.origin.secure).then(|| client.worker.pipes.lend())?
}

pub async fn run(mut pipe: Pipe, stream: &mut Stream, mut head: Vec<u8>, delivery: &mut Delivery) -> io::Result<()> {
    let (Some((link, busy)), Pipe { ends: Some((outlet, inlet)), holds, .. }) = (delivery.link(), &mut pipe) else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    if let Some(early) = link.wire.buffered_body()?.and_then(|frame| frame.into_data().ok()) {
        head.extend_from_slice(&early);
        busy.count_bytes(early.len());
    }
    stream.write_all(&head).await?;
    drop(head);

    let flags = SpliceFFlags::SPLICE_F_MOVE | SpliceFFlags::SPLICE_F_NONBLOCK;
    while let Some(left @ 1..) = link.wire.body_left() {
        // The pipe is filled only when empty, so "would block" always speaks of the socket.
        let (instance, wanted) = (&link.wire.io, left.min(PIPE_BYTES as u64) as usize);
        let fill = || Ok(splice(instance, None, &*inlet, None, wanted, flags)?);
        *holds = instance.async_io(Interest::READABLE, fill).await?;
        if *holds == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        link.wire.expect_body(Framing::Length(left - *holds as u64));
        while *holds > 0 {
            let drain = |client: &_| Ok(splice(&*outlet, None, client, None, *holds, flags)?);
            let sent = poll_fn(|cx| stream.poll_write_by(cx, drain)).await?;
            busy.count_bytes(sent);
            *holds -= sent;
        }
    }
    Ok(())
}
