//! What changes in the head of a message on its way through (RFC 9110, section 7.6).

use std::net::IpAddr;

use bourse_protocol::{AppName, HttpVersion, InstanceId};
use http::header::{self, Entry, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Method, Request, Uri, Version};
use ipnet::IpNet;

use super::failure::Failure;

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const COOKIE_PREFIX: &str = "bourse_";

/// What instances are told of a client, worked out once for its connection.
pub struct Origin {
    pub ip: IpAddr,
    address: HeaderValue,
    pub secure: bool,
    trusted: bool,
}

impl Origin {
    pub fn new(ip: IpAddr, secure: bool, trusted_proxies: &[IpNet]) -> Self {
        let address = HeaderValue::try_from(ip.to_string()).expect("an address is plain text");
        Self { ip, address, secure, trusted: trusted_proxies.iter().any(|network| network.contains(&ip)) }
    }
}

/// The head of a request, checked and ready for any instance.
pub struct Head {
    pub method: Method,
    pub host: HeaderValue,
    pub target: PathAndQuery,
    pub headers: HeaderMap,
    /// The protocol that the client asks to switch to.
    pub upgrade: Option<HeaderValue>,
    pub version: Version,
    /// Whether the client means to send another request on its connection.
    pub persistent: bool,
    wants_trailers: bool,
}

impl Head {
    pub fn new(parts: Parts, origin: &Origin) -> Result<Self, Failure> {
        let Parts { method, uri, version, mut headers, .. } = parts;
        if method == Method::CONNECT {
            return Err(Failure::Connect);
        }
        let uri = uri.into_parts();
        let host = host(&mut headers, uri.authority, version)?;
        let target = uri.path_and_query.unwrap_or_else(|| PathAndQuery::from_static("/"));

        let (mut upgrade, mut wants_trailers) = (None, false);
        let mut persistent = version != Version::HTTP_10;
        if headers.keys().any(|name| is_hop_by_hop(name) || is_forwarded(name)) {
            if !headers.get_all(header::TRANSFER_ENCODING).iter().all(|coding| is(coding.as_bytes(), "chunked"))
                || headers.get_all(header::TRANSFER_ENCODING).iter().count() > 1
            {
                return Err(Failure::AmbiguousFraming);
            }
            // A tunnel of HTTP/2 would carry requests past routing and past these rules.
            if version == Version::HTTP_11
                && lists(&headers, header::CONNECTION, "upgrade")
                && !lists(&headers, header::UPGRADE, "h2c")
            {
                upgrade = headers.get(header::UPGRADE).cloned();
            }
            persistent = is_persistent(&headers, version);
            wants_trailers = lists(&headers, header::TE, "trailers");
            remove_hop_by_hop(&mut headers);
            if !origin.trusted {
                remove_all(&mut headers, is_forwarded);
            }
            headers.insert(header::HOST, host.clone());
        }
        if version == Version::HTTP_2 {
            join(&mut headers, header::COOKIE, b"; ");
        }
        add_forwarded(&mut headers, origin, &host, version);
        Ok(Self { method, host, target, headers, upgrade, version, persistent, wants_trailers })
    }

    /// `sized` says whether the length of the body is known.
    pub fn request<B>(&self, version: HttpVersion, body: B, sized: bool) -> Request<B> {
        let mut request = Request::new(body);
        let mut headers = self.headers.clone();
        let mut uri = http::uri::Parts::default();
        uri.path_and_query = Some(self.target.clone());
        if self.wants_trailers {
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        match version {
            HttpVersion::Http1 => {
                if !sized {
                    headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
                }
                if self.wants_trailers {
                    headers.append(header::CONNECTION, HeaderValue::from_static("te"));
                }
                if let Some(protocol) = &self.upgrade {
                    add_upgrade(&mut headers, protocol.clone());
                }
            }
            HttpVersion::Http2 => {
                headers.remove(header::HOST);
                uri.scheme = Some(Scheme::HTTP);
                uri.authority = Authority::try_from(self.host.as_bytes()).or_else(|_| "localhost".parse()).ok();
                *request.version_mut() = Version::HTTP_2;
            }
        }
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = Uri::from_parts(uri).expect("a path, alone or with both scheme and authority");
        *request.headers_mut() = headers;
        request
    }

    /// Whether the client used TLS, to this dispatcher or to a trusted proxy in front of it.
    pub fn came_by_https(&self) -> bool {
        self.headers.get(X_FORWARDED_PROTO).and_then(|line| items(line).next()).is_some_and(|first| is(first, "https"))
    }

    /// The instance that the client's cookie pins it to.
    pub fn session(&self, app: &AppName) -> Option<InstanceId> {
        let cookies = self.headers.get_all(header::COOKIE).into_iter();
        cookies.flat_map(|line| line.as_bytes().split(|&byte| byte == b';')).find_map(|cookie| {
            let (name, value) = str::from_utf8(cookie).ok()?.trim().split_once('=')?;
            (name.strip_prefix(COOKIE_PREFIX)? == app.as_str()).then(|| value.parse().ok())?
        })
    }
}

pub fn session_cookie(app: &AppName, instance: InstanceId, secure: bool) -> HeaderValue {
    let secure = if secure { "; Secure" } else { "" };
    let cookie = format!("{COOKIE_PREFIX}{app}={instance}; Path=/; HttpOnly; SameSite=Lax{secure}");
    HeaderValue::try_from(cookie).expect("names and ids are plain text")
}

pub fn is_persistent(headers: &HeaderMap, version: Version) -> bool {
    !lists(headers, header::CONNECTION, "close")
        && (version != Version::HTTP_10 || lists(headers, header::CONNECTION, "keep-alive"))
}

pub fn clean_reply(headers: &mut HeaderMap) {
    if headers.keys().any(is_hop_by_hop) {
        if headers.contains_key(header::TRANSFER_ENCODING) {
            headers.remove(header::CONTENT_LENGTH);
        }
        remove_hop_by_hop(headers);
    }
}

pub fn add_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.append(header::CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(header::UPGRADE, protocol);
}

/// The host of a request, which is left as its only `Host` header. An authority in the target overrides that header.
fn host(headers: &mut HeaderMap, authority: Option<Authority>, version: Version) -> Result<HeaderValue, Failure> {
    let mut given = headers.get_all(header::HOST).into_iter();
    let host = match (authority, given.next(), given.next()) {
        (None, Some(host), None) => host.clone(),
        (Some(authority), _, None) => {
            let host = HeaderValue::from_str(authority.as_str()).map_err(|_| Failure::BadHost)?;
            headers.insert(header::HOST, host.clone());
            host
        }
        (None, None, _) if version == Version::HTTP_10 => {
            headers.entry(header::HOST).or_insert(HeaderValue::from_static("")).clone()
        }
        _ => return Err(Failure::BadHost),
    };
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_' | b':' | b'[' | b']');
    if host.as_bytes().iter().all(is_plain) { Ok(host) } else { Err(Failure::BadHost) }
}

fn add_forwarded(headers: &mut HeaderMap, origin: &Origin, host: &HeaderValue, version: Version) {
    let (http, https) = (const { HeaderValue::from_static("http") }, const { HeaderValue::from_static("https") });
    let via = match version {
        Version::HTTP_2 => const { HeaderValue::from_static("2 bourse") },
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 bourse") },
        _ => const { HeaderValue::from_static("1.1 bourse") },
    };
    if headers.append(X_FORWARDED_FOR, origin.address.clone()) {
        join(headers, X_FORWARDED_FOR, b", ");
    }
    headers.entry(X_FORWARDED_PROTO).or_insert(if origin.secure { https } else { http });
    headers.entry(X_FORWARDED_HOST).or_insert_with(|| host.clone());
    headers.append(header::VIA, via);
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// CGI and its heirs read `_` as `-`, so either spelling could pass for the dispatcher's word. They also turn
/// `Proxy` into `HTTP_PROXY`, which would let a client divert the application's own requests.
fn is_forwarded(name: &HeaderName) -> bool {
    let name = name.as_str();
    let spelt_like = |start: &str| {
        name.len() >= start.len() && name.bytes().zip(start.bytes()).all(|(a, b)| a == b || (a, b) == (b'_', b'-'))
    };
    matches!(name, "forwarded" | "proxy")
        || (name.starts_with('x') && (spelt_like("x-forwarded-") || spelt_like("x-real-ip")))
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    if let Entry::Occupied(entry) = headers.entry(header::CONNECTION) {
        let is_usual = |line: &HeaderValue| is(line.as_bytes(), "keep-alive") || is(line.as_bytes(), "close");
        let lines: Vec<_> = entry.iter().filter(|line| !is_usual(line)).cloned().collect();
        entry.remove();
        for name in lines.iter().flat_map(items).filter_map(|name| str::from_utf8(name).ok()) {
            headers.remove(name);
        }
    }
    remove_all(headers, is_hop_by_hop);
}

fn remove_all(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    while let Some(name) = headers.keys().find(|name| unwanted(name)).cloned() {
        headers.remove(name);
    }
}

/// Puts a header's lines on one, as many servers read only the first.
fn join(headers: &mut HeaderMap, name: HeaderName, separator: &[u8]) {
    if headers.get_all(&name).iter().nth(1).is_some() {
        let lines: Vec<_> = headers.get_all(&name).iter().map(HeaderValue::as_bytes).collect();
        let joined = HeaderValue::from_bytes(&lines.join(separator)).expect("each part was a valid value");
        headers.insert(name, joined);
    }
}

fn lists(headers: &HeaderMap, name: HeaderName, item: &str) -> bool {
    headers.get_all(name).iter().flat_map(items).any(|listed| is(listed, item))
}

fn items(line: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    line.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

fn is(text: &[u8], word: &str) -> bool {
    text.eq_ignore_ascii_case(word.as_bytes())
}
