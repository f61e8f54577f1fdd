//! The replies that a dispatcher gives by itself.

use http::StatusCode;

use super::reply::Reply;
use crate::metrics::Metrics;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    MalformedHead,
    HeadTooLarge,
    BadHost,
    AmbiguousFraming,
    BrokenUpload,
    Connect,
    UnknownHost,
    NoRoutesYet,
    Overloaded,
    Down,
    InstanceFailed,
    InstanceTimedOut,
}

impl Failure {
    pub fn reply(self, metrics: &Metrics) -> Reply {
        use StatusCode as Status;
        let (status, reason, text) = match self {
            Self::MalformedHead => (Status::BAD_REQUEST, "bad_head", "The head of the request is malformed.\n"),
            Self::HeadTooLarge => (Status::REQUEST_HEADER_FIELDS_TOO_LARGE, "large_head", "The head is too large.\n"),
            Self::BadHost => (Status::BAD_REQUEST, "bad_host", "A request must name exactly one valid host.\n"),
            Self::AmbiguousFraming => (Status::BAD_REQUEST, "framing", "The length of the body is ambiguous.\n"),
            Self::BrokenUpload => (Status::BAD_REQUEST, "bad_body", "The body is malformed or cut short.\n"),
            Self::Connect => (Status::NOT_IMPLEMENTED, "connect", "CONNECT is not supported.\n"),
            Self::UnknownHost => (Status::NOT_FOUND, "unknown_host", "No application serves this host and path.\n"),
            Self::NoRoutesYet => (Status::SERVICE_UNAVAILABLE, "no_routes", "The dispatcher has reached no node.\n"),
            Self::Overloaded => (Status::SERVICE_UNAVAILABLE, "overloaded", "The application is at capacity.\n"),
            Self::Down => (Status::SERVICE_UNAVAILABLE, "down", "No instance of the application answers.\n"),
            Self::InstanceFailed => (Status::BAD_GATEWAY, "failed", "The application failed before it replied.\n"),
            Self::InstanceTimedOut => (Status::GATEWAY_TIMEOUT, "timed_out", "The application is too slow.\n"),
        };
        metrics.own_replies.get_or_create(&[("reason", reason)]).inc();
        let mut reply = Reply::text(status, text.into());
        if status == Status::SERVICE_UNAVAILABLE {
            reply.head.lines.add("retry-after", b"1");
        }
        reply
    }
}
