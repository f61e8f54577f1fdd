//! An HTTP/1 connection to an instance, driven by whichever request is using it.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Method, StatusCode};
use httparse::{ParserConfig, Status};
use hyper::body::Frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::limits::MAX_FIELDS;
use crate::proxy::head::{Head, ReplyHead};
use crate::proxy::http1::{self, Encoder, HeadError, Outlet, SendError, Wire};
use crate::proxy::upload::Upload;

impl Outlet for TcpStream {}

pub struct Link {
    pub wire: Wire<TcpStream>,
    /// The rest of the request, which goes on while the reply comes.
    sending: Option<(Encoder, Upload)>,
    reusable: bool,
}

impl Link {
    pub fn new(socket: TcpStream) -> Box<Self> {
        Box::new(Self { wire: Wire::new(socket), sending: None, reusable: true })
    }

    pub async fn send(&mut self, head: &Head, upload: Upload) -> io::Result<ReplyHead> {
        self.sending = Some((Encoder::new(head.to_http1(), head.framing), upload));
        poll_fn(|cx| {
            self.push(cx)?;
            loop {
                let reply =
                    ready!(self.wire.poll_head(cx, |bytes| parse(bytes, &head.method))).map_err(io::Error::other)?;
                let switches = reply.status == StatusCode::SWITCHING_PROTOCOLS;
                if switches || !reply.status.is_informational() {
                    self.reusable &= reply.persistent && !switches;
                    self.wire.expect_body(reply.framing);
                    return Poll::Ready(Ok(reply));
                }
            }
        })
        .await
    }

    pub fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.push(cx)?;
        self.wire.poll_body(cx)
    }

    /// An instance that takes no more of a request may still have replied to it, so only the client's failure counts.
    pub fn push(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let Some((encoder, upload)) = &mut self.sending else { return Ok(()) };
        let Poll::Ready(sent) = encoder.poll_send(cx, &mut self.wire.io, upload) else { return Ok(()) };
        self.sending = None;
        self.reusable &= sent.is_ok();
        if let Err(SendError::Body(error)) = sent { Err(error) } else { Ok(()) }
    }

    /// Tells the instance that the client has left. The future says whether a reply came all the same.
    pub fn hang_up(self) -> impl Future<Output = bool> {
        let mut socket = self.wire.io;
        async move { socket.shutdown().await.is_ok() && socket.read_u8().await.is_ok() }
    }

    pub fn is_sending(&self) -> bool {
        self.sending.is_some()
    }

    /// Whether both messages have ended, with nothing after them.
    pub fn is_reusable(&self) -> bool {
        self.reusable && !self.is_sending() && self.wire.has_whole_body() && self.wire.unread() == 0
    }

    /// Whether the instance has neither closed it nor sent what nobody asked for. It costs a call only if one has.
    pub fn is_open(&self) -> bool {
        self.wire.io.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

fn parse(bytes: &[u8], method: &Method) -> Result<Option<(ReplyHead, usize)>, HeadError> {
    let mut fields = [MaybeUninit::uninit(); MAX_FIELDS];
    let mut reply = httparse::Response::new(&mut []);
    let parsed = ParserConfig::default().parse_response_with_uninit_headers(&mut reply, bytes, &mut fields)?;
    let Status::Complete(length) = parsed else { return Ok(None) };
    let status = StatusCode::from_u16(reply.code.unwrap_or_default()).map_err(|_| HeadError::Malformed)?;
    let mut head =
        ReplyHead::new(status, http1::version(reply.version), reply.headers, method).ok_or(HeadError::Malformed)?;
    head.reason = reply.reason.filter(|_| reply.reason != status.canonical_reason()).map(Box::from);
    Ok(Some((head, length)))
}
