//! The replies that a dispatcher gives by itself.

use http::{HeaderValue, Response, StatusCode, header};

use super::reply::Reply;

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
    pub fn response(self) -> Response<Reply> {
        let (status, text) = match self {
            Self::BadHost => (StatusCode::BAD_REQUEST, "A request must name exactly one valid host.\n"),
            Self::AmbiguousFraming => (StatusCode::BAD_REQUEST, "The length of the request's body is ambiguous.\n"),
            Self::BrokenUpload => (StatusCode::BAD_REQUEST, "The request's body is malformed or cut short.\n"),
            Self::Connect => (StatusCode::NOT_IMPLEMENTED, "CONNECT is not supported.\n"),
            Self::UnknownHost => (StatusCode::NOT_FOUND, "No application serves this host and path.\n"),
            Self::NoRoutesYet => (StatusCode::SERVICE_UNAVAILABLE, "The dispatcher is joining its cluster.\n"),
            Self::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "The application has no capacity to spare.\n"),
            Self::InstanceFailed => (StatusCode::BAD_GATEWAY, "The application failed before it replied.\n"),
            Self::InstanceTimedOut => (StatusCode::GATEWAY_TIMEOUT, "The application did not reply in time.\n"),
        };
        let mut response = Reply::text(status, text.into());
        let headers = response.headers_mut();
        match status {
            StatusCode::SERVICE_UNAVAILABLE => headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1")),
            StatusCode::BAD_REQUEST => headers.insert(header::CONNECTION, HeaderValue::from_static("close")),
            _ => None,
        };
        response
    }
}
