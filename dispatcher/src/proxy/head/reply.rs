//! The head of a reply.

use std::time::SystemTime;

use bourse_protocol::{AppName, InstanceId};
use http::{Method, Response, StatusCode, Version};

use super::fields::{Field, Hop, Lines, Role};
use super::request::COOKIE_PREFIX;
use crate::proxy::http1::Framing;

/// The head of a reply, checked and ready for any client.
pub struct ReplyHead {
    pub status: StatusCode,
    /// If it is not the usual one.
    pub reason: Option<Box<str>>,
    /// All but what concerns the connection to the client.
    pub lines: Lines,
    /// As the body comes from the instance.
    pub framing: Framing,
    /// Whether the instance keeps its connection open afterwards.
    pub persistent: bool,
}

impl ReplyHead {
    /// An instance's reply to a request with this `method`, unless its framing is ambiguous.
    pub fn new(status: StatusCode, version: Version, fields: &[Field], method: &Method) -> Option<Self> {
        let hop = Hop::of(fields)?;
        let (mut lines, mut dated) = (Lines::default(), false);
        for field in fields {
            match Role::of(field.name) {
                Role::Upgrade if status == StatusCode::SWITCHING_PROTOCOLS => lines.add_upgrade(field.value),
                role if role.is_local() || hop.names(field) => {}
                role => {
                    dated |= role == Role::Date;
                    lines.add(field.name, field.value);
                }
            }
        }
        if !dated {
            add_date(&mut lines);
        }
        let length = hop.length.filter(|_| !hop.chunked);
        let framing = match length {
            _ if status.is_informational() || status == StatusCode::NO_CONTENT => Framing::None,
            _ if status == StatusCode::NOT_MODIFIED || method == Method::HEAD => {
                length.inspect(|&length| lines.add_length(length));
                Framing::None
            }
            Some(length) => Framing::Length(length),
            None if hop.chunked => Framing::Chunked,
            None => Framing::UntilClose,
        };
        // The instance may send a body that it should not have announced, which would pass for its next reply.
        let is_doubtful = length != hop.length || status == StatusCode::NO_CONTENT && (hop.chunked || length > Some(0));
        let persistent = hop.is_persistent(version) && framing != Framing::UntilClose && !is_doubtful;
        Some(Self { status, reason: None, lines, framing, persistent })
    }

    /// For one of the dispatcher's own replies.
    pub fn of_text(status: StatusCode, length: usize) -> Self {
        let mut lines = Lines::default();
        lines.add("content-type", b"text/plain; charset=utf-8");
        add_date(&mut lines);
        Self { status, reason: None, lines, framing: Framing::Length(length as u64), persistent: true }
    }

    /// Keeps the client's session on an instance.
    pub fn pin(&mut self, app: &AppName, instance: InstanceId, secure: bool) {
        let secure = if secure { "; Secure" } else { "" };
        let cookie = format!("{COOKIE_PREFIX}{app}={instance}; Path=/; HttpOnly; SameSite=Lax{secure}");
        self.lines.add("set-cookie", cookie.as_bytes());
    }

    /// The whole head, with `framing` for its body.
    pub fn into_http1(self, framing: Framing) -> Vec<u8> {
        let mut text = Lines::with_room(self.lines.as_bytes().len() + framing.room());
        let reason = self.reason.as_deref().or(self.status.canonical_reason()).unwrap_or_default();
        text.put(b"HTTP/1.1 ").put(self.status.as_str().as_bytes()).put(b" ").put(reason.as_bytes()).put(b"\r\n");
        framing.announce(text.put(self.lines.as_bytes()));
        text.finish()
    }

    pub fn into_http2(mut self) -> Option<Response<()>> {
        if let Framing::Length(length) = self.framing {
            self.lines.add_length(length);
        }
        let mut response = Response::new(());
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.lines.to_map()?);
        Some(response)
    }
}

fn add_date(lines: &mut Lines) {
    lines.add("date", httpdate::fmt_http_date(SystemTime::now()).as_bytes());
}
