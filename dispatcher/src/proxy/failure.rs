//! The replies that a dispatcher gives by itself.

use http::{HeaderValue, Response, StatusCode, header};

use super::reply::Reply;
use crate::metrics::Metrics;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    BadHost,
    AmbiguousFraming,
    BrokenUpload,
    Connect,
    UnknownHost,
    NoRoutesYet,
    Overloaded,
    InstanceFailed,
    InstanceTimedOut,
}

impl Failure {
    pub fn response(self, metrics: &Metrics) -> Response<Reply> {
        use StatusCode as Status;
        let (status, reason, text) = match self {
            Self::BadHost => (Status::BAD_REQUEST, "bad_host", "A request must name exactly one valid host.\n"),
            Self::AmbiguousFraming => (Status::BAD_REQUEST, "framing", "The length of the body is ambiguous.\n"),
            Self::BrokenUpload => (Status::BAD_REQUEST, "bad_body", "The body is malformed or cut short.\n"),
            Self::Connect => (Status::NOT_IMPLEMENTED, "connect", "CONNECT is not supported.\n"),
            Self::UnknownHost => (Status::NOT_FOUND, "unknown_host", "No application serves this host and path.\n"),
            Self::NoRoutesYet => (Status::SERVICE_UNAVAILABLE, "no_routes", "The dispatcher has reached no node.\n"),
            Self::Overloaded => (Status::SERVICE_UNAVAILABLE, "overloaded", "The application is at capacity.\n"),
            Self::InstanceFailed => (Status::BAD_GATEWAY, "failed", "The application failed before it replied.\n"),
            Self::InstanceTimedOut => (Status::GATEWAY_TIMEOUT, "timed_out", "The application is too slow.\n"),
        };
        metrics.own_replies.get_or_create(&[("reason", reason)]).inc();
        let mut response = Reply::text(status, text.into());
        if status == Status::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
