//! Header fields: which ones a proxy has to act on, and how the rest are carried.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Version};

pub type Field<'a> = httparse::Header<'a>;

pub fn fields_of(headers: &HeaderMap) -> Vec<Field<'_>> {
    headers.iter().map(|(name, value)| Field { name: name.as_str(), value: value.as_bytes() }).collect()
}

/// Removes what only a head may say.
pub fn vet_trailers(trailers: &mut HeaderMap) {
    let barred: Vec<_> = trailers.keys().filter(|name| Role::of(name.as_str()) != Role::Other).cloned().collect();
    for name in barred {
        trailers.remove(name);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Connection,
    ContentLength,
    TransferEncoding,
    Te,
    Upgrade,
    OtherHopByHop,
    Host,
    Cookie,
    Date,
    Expect,
    /// It speaks of the client, so only a trusted proxy may send it.
    Forwarded,
    Other,
}

impl Role {
    pub fn of(name: &str) -> Self {
        let is = |known| is(name.as_bytes(), known);
        match name.len() {
            2 if is("te") => Self::Te,
            4 if is("host") => Self::Host,
            4 if is("date") => Self::Date,
            // CGI turns it into `HTTP_PROXY`, which would let a client divert the application's own requests.
            5 if is("proxy") => Self::Forwarded,
            6 if is("cookie") => Self::Cookie,
            6 if is("expect") => Self::Expect,
            7 if is("upgrade") => Self::Upgrade,
            9 if is("forwarded") => Self::Forwarded,
            10 if is("connection") => Self::Connection,
            10 if is("keep-alive") => Self::OtherHopByHop,
            14 if is("content-length") => Self::ContentLength,
            16 if is("proxy-connection") => Self::OtherHopByHop,
            17 if is("transfer-encoding") => Self::TransferEncoding,
            19 if is("proxy-authorization") => Self::OtherHopByHop,
            _ if is_spelt_like(name, "x-forwarded-") || is_spelt_like(name, "x-real-ip") => Self::Forwarded,
            _ => Self::Other,
        }
    }

    /// Whether the field ends at this hop, or is written anew.
    pub fn is_local(self) -> bool {
        use Role::{Connection, ContentLength, OtherHopByHop, Te, TransferEncoding, Upgrade};
        matches!(self, Connection | ContentLength | TransferEncoding | Te | Upgrade | OtherHopByHop)
    }
}

/// CGI and its heirs read `_` as `-`, so either spelling could pass for the dispatcher's word.
fn is_spelt_like(name: &str, start: &str) -> bool {
    let same = |(a, b): (u8, u8)| a.to_ascii_lowercase() == b || (a, b) == (b'_', b'-');
    name.len() >= start.len() && name.bytes().zip(start.bytes()).all(same)
}

/// What a head says of its own connection and framing.
#[derive(Default)]
pub struct Hop<'a> {
    pub length: Option<u64>,
    pub chunked: bool,
    pub upgrades: bool,
    closes: bool,
    keeps_alive: bool,
    /// The other fields that `Connection` names as ending here.
    named: Vec<&'a [u8]>,
}

impl<'a> Hop<'a> {
    /// `None` for lengths that differ or are no numbers, and for any coding but a single `chunked`.
    pub fn of(fields: &[Field<'a>]) -> Option<Self> {
        let mut hop = Self::default();
        for field in fields {
            match Role::of(field.name) {
                Role::Connection if is(field.value, "keep-alive") => hop.keeps_alive = true,
                Role::Connection => items(field.value).for_each(|option| hop.add_option(option)),
                Role::ContentLength => {
                    for length in items(field.value) {
                        let length = decimal(length)?;
                        (*hop.length.get_or_insert(length) == length).then_some(())?;
                    }
                }
                Role::TransferEncoding if is(field.value, "chunked") && !hop.chunked => hop.chunked = true,
                Role::TransferEncoding => return None,
                _ => {}
            }
        }
        Some(hop)
    }

    fn add_option(&mut self, option: &'a [u8]) {
        match option {
            _ if is(option, "keep-alive") => self.keeps_alive = true,
            _ if is(option, "close") => self.closes = true,
            _ if is(option, "upgrade") => self.upgrades = true,
            _ => self.named.push(option),
        }
    }

    pub fn names(&self, field: &Field) -> bool {
        self.named.iter().any(|name| name.eq_ignore_ascii_case(field.name.as_bytes()))
    }

    pub fn is_persistent(&self, version: Version) -> bool {
        !self.closes && (self.keeps_alive || version != Version::HTTP_10)
    }
}

/// Fields as HTTP/1 writes them. Whatever is added has been through a parser, or is the dispatcher's own.
pub struct Lines(Vec<u8>);

impl Default for Lines {
    fn default() -> Self {
        Self::with_room(512)
    }
}

impl Lines {
    pub(super) fn with_room(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub fn from_map(map: &HeaderMap) -> Self {
        let mut lines = Self::default();
        for (name, value) in map {
            lines.add(name.as_str(), value.as_bytes());
        }
        lines
    }

    #[inline(always)]
    pub fn add(&mut self, name: &str, value: &[u8]) {
        self.put(name.as_bytes()).put(b": ").put(value).put(b"\r\n");
    }

    /// For the first line of a head, and for lines that are ready.
    #[inline(always)]
    pub(super) fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// Ends a head.
    pub(super) fn finish(mut self) -> Vec<u8> {
        self.put(b"\r\n");
        self.0
    }

    pub fn add_length(&mut self, length: u64) {
        self.add("content-length", itoa::Buffer::new().format(length).as_bytes());
    }

    pub fn add_upgrade(&mut self, protocol: &[u8]) {
        self.add("connection", b"upgrade");
        self.add("upgrade", protocol);
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        split(&self.0).filter(move |(found, _)| is(found, name)).map(|(_, value)| value)
    }

    /// `None` if HTTP/2 cannot carry one of them.
    pub fn to_map(&self) -> Option<HeaderMap> {
        let text = Bytes::copy_from_slice(&self.0);
        let mut map = HeaderMap::with_capacity(8);
        for (name, value) in split(&text) {
            let value = HeaderValue::from_maybe_shared(text.slice_ref(value)).ok()?;
            map.try_append(HeaderName::from_bytes(name).ok()?, value).ok()?;
        }
        Some(map)
    }
}

fn split(mut lines: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let (colon, end) = (memchr::memchr(b':', lines)?, memchr::memchr(b'\r', lines)?);
        let field = (&lines[..colon], &lines[colon + 2..end]);
        lines = &lines[end + 2..];
        Some(field)
    })
}

pub fn items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

pub fn lists(value: &[u8], item: &str) -> bool {
    items(value).any(|listed| is(listed, item))
}

/// Ignores case, many bytes at a time. `word` is of lower-case letters, digits and `-`, for which nothing else can pass
/// but control characters, and no parser lets those through.
#[inline(always)]
pub fn is(text: &[u8], word: &str) -> bool {
    text.len() == word.len() && text.iter().zip(word.bytes()).fold(0, |unlike, (a, b)| unlike | ((a | 0x20) ^ b)) == 0
}

fn decimal(digits: &[u8]) -> Option<u64> {
    let add = |number: u64, &digit: &u8| number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into());
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}
