//! Answers a request, by itself or from an instance.

use std::rc::Rc;

use bytes::Bytes;
use http::{Method, StatusCode};

use super::{Busy, Client};
use crate::proxy::failure::Failure;
use crate::proxy::forward::Exchange;
use crate::proxy::head::{Head, Parsed, ReplyHead};
use crate::proxy::http1::Framing;
use crate::proxy::reply::{Content, Delivery, Reply};
use crate::proxy::upload::Upload;
use crate::routing::host_name;

/// A request whose head has come.
pub struct Call {
    pub head: Result<Box<Head>, Failure>,
    wants_no_body: bool,
    busy: Busy,
}

impl Call {
    pub fn new(client: &Rc<Client>, parsed: Parsed) -> Self {
        let entry = client.worker.shared.access_log.as_ref().map(|log| {
            log.begin(client.origin.ip, &parsed.method, parsed.host().unwrap_or_default(), parsed.uri.path())
        });
        let (mut busy, wants_no_body) = (Busy::new(client, entry), parsed.method == Method::HEAD);
        let head = Head::new(parsed, &client.origin);
        // Once here, and once as it is sent on.
        busy.held.set(head.as_ref().map_or(0, |head| 2 * head.bytes()));
        Self { head, wants_no_body, busy }
    }

    pub fn unreadable(client: &Rc<Client>, failure: Failure) -> Self {
        Self { head: Err(failure), wants_no_body: false, busy: Busy::new(client, None) }
    }

    pub async fn answer(&mut self, upload: Upload) -> Result<Reply, Failure> {
        let head = self.head.as_ref().map_err(|failure| *failure)?;
        let (shared, path) = (&self.busy.client.worker.shared, head.target.path());
        if let Some(answer) = shared.certificates.challenge_at(path) {
            return Ok(Reply::text(StatusCode::OK, answer.into()));
        }
        let Some(application) = shared.routes.find(&head.host, path) else {
            return Err(if shared.routes.is_known() { Failure::UnknownHost } else { Failure::NoRoutesYet });
        };
        if let Some(port) = shared.redirect_port.filter(|_| !head.came_by_https) {
            return Ok(redirect(head, port));
        }
        if let Some(line) = self.busy.line() {
            line.app = Some(application.name.clone());
        }
        Exchange::new(&self.busy.client, head, upload).forward(&application).await
    }

    pub fn conclude(self, reply: Result<Reply, Failure>) -> (ReplyHead, Delivery) {
        let Self { mut busy, wants_no_body, .. } = self;
        let Reply { mut head, mut content } =
            reply.unwrap_or_else(|failure| failure.reply(&busy.client.worker.shared.metrics));
        if let (Content::Text(text), true) = (&mut content, wants_no_body) {
            head.lines.add_length(text.len() as u64);
            (head.framing, *text) = (Framing::None, Bytes::new());
        }
        if let Some(line) = busy.line() {
            line.status = head.status.as_u16();
            line.instance =
                if let Content::Relayed(_, lease) = &content { Some(lease.instance().address) } else { None };
        }
        busy.held.set(0);
        (head, Delivery::new(content, busy))
    }
}

fn redirect(head: &Head, port: u16) -> Reply {
    let host = String::from_utf8_lossy(host_name(&head.host));
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    let target = Some(head.target.as_str()).filter(|target| target.starts_with('/')).unwrap_or("/");
    let mut reply = Reply::text(StatusCode::PERMANENT_REDIRECT, "Use HTTPS.\n".into());
    reply.head.lines.add("location", format!("https://{host}{port}{target}").as_bytes());
    reply
}
