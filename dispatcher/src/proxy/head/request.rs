//! The head of a request.

use std::net::IpAddr;

use bourse_protocol::{AppName, InstanceId};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Method, Request, Uri, Version, header};
use ipnet::IpNet;

use super::fields::{Field, Hop, Lines, Role, is, items, lists};
use crate::proxy::failure::Failure;
use crate::proxy::http1::Framing;

pub(super) const COOKIE_PREFIX: &str = "bourse_";

/// What instances are told of a client, worked out once for its connection.
pub struct Origin {
    pub ip: IpAddr,
    address: String,
    pub secure: bool,
    trusted: bool,
}

impl Origin {
    pub fn new(ip: IpAddr, secure: bool, trusted_proxies: &[IpNet]) -> Self {
        let trusted = trusted_proxies.iter().any(|network| network.contains(&ip));
        Self { ip, address: ip.to_string(), secure, trusted }
    }
}

/// A head as its client sent it.
pub struct Parsed<'a> {
    pub method: Method,
    pub uri: Uri,
    pub version: Version,
    pub fields: &'a [Field<'a>],
    /// Whether a body follows in HTTP/2, which needs no field to say so.
    pub streams: bool,
}

impl Parsed<'_> {
    /// An authority in the target overrides the `Host` field, of which there must be no second.
    pub fn host(&self) -> Option<&[u8]> {
        let mut given = self.fields.iter().filter(|field| is(field.name.as_bytes(), "host"));
        let (first, second) = (given.next().map(|field| field.value), given.next());
        let host = self.uri.authority().map(|authority| authority.as_str().as_bytes()).or(first);
        host.or((self.version == Version::HTTP_10).then_some(b"")).filter(|_| second.is_none())
    }
}

/// The head of a request, checked and ready for any instance.
pub struct Head {
    pub method: Method,
    pub host: Box<[u8]>,
    pub target: PathAndQuery,
    pub version: Version,
    /// All but `Host` and what concerns the connection to the instance.
    lines: Lines,
    pub framing: Framing,
    /// The protocol that the client asks to switch to.
    pub upgrade: Option<Box<[u8]>>,
    /// Whether the client means to send another request on its connection.
    pub persistent: bool,
    /// Whether the client used TLS, to this dispatcher or to a trusted proxy in front of it.
    pub came_by_https: bool,
    pub expects_continue: bool,
    wants_trailers: bool,
}

impl Head {
    pub fn new(parsed: Parsed, origin: &Origin) -> Result<Box<Self>, Failure> {
        if parsed.method == Method::CONNECT {
            return Err(Failure::Connect);
        }
        // A bare word parses as an authority, which only `CONNECT` may have for its target.
        if parsed.uri.authority().is_some() && parsed.uri.scheme().is_none() {
            return Err(Failure::MalformedHead);
        }
        let is_plain =
            |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_' | b':' | b'[' | b']');
        let host = parsed.host().filter(|host| host.iter().all(is_plain)).ok_or(Failure::BadHost)?.into();
        let Parsed { method, uri, version, fields, streams } = parsed;
        let hop = Hop::of(fields).ok_or(Failure::AmbiguousFraming)?;
        let framing = match hop.length {
            _ if hop.chunked && (hop.length.is_some() || version != Version::HTTP_11) => Err(Failure::AmbiguousFraming),
            Some(1..) if version == Version::HTTP_2 && !streams => Err(Failure::AmbiguousFraming),
            Some(length) => Ok(Framing::Length(length)),
            None => Ok(if hop.chunked || streams { Framing::Chunked } else { Framing::None }),
        }?;
        let target = match uri.into_parts().path_and_query {
            // A target such as `http://host?query` has no path.
            Some(target) if target.as_str().starts_with('?') => {
                format!("/{}", target.as_str()).try_into().map_err(|_| Failure::MalformedHead)?
            }
            target => target.unwrap_or_else(|| PathAndQuery::from_static("/")),
        };
        let mut head = Box::new(Self {
            method,
            host,
            target,
            version,
            lines: Lines::default(),
            framing,
            upgrade: None,
            persistent: hop.is_persistent(version),
            came_by_https: origin.secure,
            expects_continue: false,
            wants_trailers: false,
        });
        head.add_fields(fields, &hop, origin);
        Ok(head)
    }

    fn add_fields(&mut self, fields: &[Field], hop: &Hop, origin: &Origin) {
        let (is_http10, is_http11) = (self.version == Version::HTTP_10, self.version == Version::HTTP_11);
        let (mut cookies, mut forwarded) = (Vec::new(), Vec::new());
        for field in fields {
            match Role::of(field.name) {
                Role::Te => self.wants_trailers |= lists(field.value, "trailers"),
                // A tunnel of HTTP/2 would carry requests past routing and past these rules.
                Role::Upgrade if is_http11 && hop.upgrades && !lists(field.value, "h2c") => {
                    self.upgrade.get_or_insert_with(|| field.value.into());
                }
                role if role.is_local() || role == Role::Host || hop.names(field) => {}
                Role::Forwarded => forwarded.extend(origin.trusted.then_some(field)),
                Role::Cookie if self.version == Version::HTTP_2 => cookies.push(field.value),
                role => {
                    self.expects_continue |= role == Role::Expect && !is_http10 && is(field.value, "100-continue");
                    self.lines.add(field.name, field.value);
                }
            }
        }
        if !cookies.is_empty() {
            self.lines.add("cookie", &cookies.join(&b"; "[..]));
        }
        self.add_forwarded(&forwarded, origin);
    }

    /// `believed` is what a trusted proxy has said.
    fn add_forwarded(&mut self, believed: &[&Field], origin: &Origin) {
        let (mut chain, mut scheme, mut has_host) = (Vec::new(), None, false);
        for field in believed {
            let is_named = |name| is(field.name.as_bytes(), name);
            if is_named("x-forwarded-for") {
                chain.push(field.value);
            } else {
                scheme = scheme.or(items(field.value).next().filter(|_| is_named("x-forwarded-proto")));
                has_host |= is_named("x-forwarded-host");
                self.lines.add(field.name, field.value);
            }
        }
        if chain.is_empty() {
            self.lines.add("x-forwarded-for", origin.address.as_bytes());
        } else {
            // On one line, as many servers read only the first.
            chain.push(origin.address.as_bytes());
            self.lines.add("x-forwarded-for", &chain.join(&b", "[..]));
        }
        match scheme {
            Some(scheme) => self.came_by_https = is(scheme, "https"),
            None => self.lines.add("x-forwarded-proto", if origin.secure { b"https" } else { b"http" }),
        }
        if !has_host {
            self.lines.add("x-forwarded-host", &self.host);
        }
        let via = match self.version {
            Version::HTTP_2 => "2 bourse",
            Version::HTTP_10 => "1.0 bourse",
            _ => "1.1 bourse",
        };
        self.lines.add("via", via.as_bytes());
    }

    pub fn bytes(&self) -> usize {
        self.lines.as_bytes().len() + self.host.len() + self.target.as_str().len()
    }

    /// The whole head, for an instance that speaks HTTP/1.
    pub fn to_http1(&self) -> Vec<u8> {
        let mut text = Lines::with_room(self.bytes() + self.framing.room());
        text.put(self.method.as_str().as_bytes()).put(b" ").put(self.target.as_str().as_bytes());
        text.put(b" HTTP/1.1\r\n").add("host", &self.host);
        self.framing.announce(text.put(self.lines.as_bytes()));
        if self.wants_trailers {
            text.add("te", b"trailers");
            text.add("connection", b"te");
        }
        if let Some(protocol) = &self.upgrade {
            text.add_upgrade(protocol);
        }
        text.finish()
    }

    pub fn to_http2<B>(&self, body: B) -> Option<Request<B>> {
        let mut uri = http::uri::Parts::default();
        uri.scheme = Some(Scheme::HTTP);
        uri.authority = Authority::try_from(&*self.host).or_else(|_| "localhost".parse()).ok();
        uri.path_and_query = Some(self.target.clone());
        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = Uri::from_parts(uri).ok()?;
        *request.version_mut() = Version::HTTP_2;
        *request.headers_mut() = self.lines.to_map()?;
        if let Framing::Length(length) = self.framing {
            request.headers_mut().insert(header::CONTENT_LENGTH, length.into());
        }
        if self.wants_trailers {
            request.headers_mut().insert(header::TE, header::HeaderValue::from_static("trailers"));
        }
        Some(request)
    }

    /// The instance that the client's cookie pins it to.
    pub fn session(&self, app: &AppName) -> Option<InstanceId> {
        self.lines.values("cookie").flat_map(|line| line.split(|&byte| byte == b';')).find_map(|cookie| {
            let (name, value) = str::from_utf8(cookie).ok()?.trim().split_once('=')?;
            (name.strip_prefix(COOKIE_PREFIX)? == app.as_str()).then(|| value.parse().ok())?
        })
    }
}
