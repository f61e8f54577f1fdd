//! Moves a large body from one socket to another without copying it.
//!
//! hyper parses and writes both heads. Once it has flushed the client's, both sockets are taken back from it with
//! whatever it had read ahead; the body's known length is moved; and each socket goes to a new hyper connection.

use std::cell::{Cell, RefCell};
use std::io::{self, PipeReader, PipeWriter};
use std::rc::Rc;

use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, splice};
use tokio::io::{AsyncWriteExt, Interest};

use super::Busy;
use super::stream::{Stream, Transport};
use crate::proxy::upstream::{Download, Link};
use crate::routing::Lease;

/// Below this, copying costs less than new connection state on both sides.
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

struct Pipe {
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

pub struct Splice {
    pub length: u64,
    pipe: Pipe,
    /// Whether the instance keeps its connection open afterwards.
    persistent: bool,
}

impl Splice {
    /// `None` if the body is better copied.
    pub fn prepare(pipes: &Rc<Pipes>, download: &Download, persistent: impl FnOnce() -> bool) -> Option<Self> {
        let length = download.length_on_link().filter(|&length| length >= MIN_BYTES)?;
        Some(Self { length, pipe: pipes.lend()?, persistent: persistent() })
    }

    pub async fn run(
        mut self,
        stream: &mut Stream,
        download: Download,
        lease: Lease,
        mut busy: Busy,
    ) -> io::Result<()> {
        let (instance, early) = download.into_socket().ok_or(io::ErrorKind::ConnectionReset)?;
        let (mut left, mut overrun) = (self.length, false);
        for mut piece in early {
            overrun |= piece.len() as u64 > left;
            piece.truncate(left.try_into().unwrap_or(usize::MAX));
            stream.write_all(&piece).await?;
            left -= piece.len() as u64;
            busy.count_bytes(piece.len());
        }
        let (Transport::Plain(client), Pipe { ends: Some((outlet, inlet)), holds, .. }) =
            (&stream.transport, &mut self.pipe)
        else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        let flags = SpliceFFlags::SPLICE_F_MOVE | SpliceFFlags::SPLICE_F_NONBLOCK;
        while left > 0 {
            // The pipe is filled only when empty, so "would block" always speaks of the socket.
            let wanted = left.min(PIPE_BYTES as u64) as usize;
            let fill = || Ok(splice(&instance, None, &*inlet, None, wanted, flags)?);
            *holds = instance.async_io(Interest::READABLE, fill).await?;
            if *holds == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            left -= *holds as u64;
            while *holds > 0 {
                busy.client.activity.awaiting_write(true);
                let drain = || Ok(splice(&*outlet, None, client, None, *holds, flags)?);
                let sent = client.async_io(Interest::WRITABLE, drain).await?;
                busy.client.activity.awaiting_write(false);
                busy.count_bytes(sent);
                *holds -= sent;
            }
        }
        if self.persistent
            && !overrun
            && let Ok(link) = Link::new(instance).await
        {
            busy.client.worker.pool.put(&lease.instance, link);
        }
        Ok(())
    }
}
