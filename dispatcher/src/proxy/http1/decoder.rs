//! Finds a body's bytes, and its end, in what has been read.

use std::io::{self, ErrorKind};

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};
use httparse::Status;
use hyper::body::Frame;

use super::Framing;
use crate::limits::{MAX_FIELDS, MAX_HEAD};

/// For a chunk's size with its extensions, which are not passed on.
const MAX_SIZE_LINE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decoder {
    Length(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    /// With how much is known not to hold their end.
    Trailers(usize),
}

const DONE: Decoder = Decoder::Length(0);

impl Decoder {
    pub fn new(framing: Framing) -> Self {
        match framing {
            Framing::None => DONE,
            Framing::Length(length) => Self::Length(length),
            Framing::Chunked => Self::ChunkSize,
            Framing::UntilClose => Self::UntilClose,
        }
    }

    pub fn is_done(self) -> bool {
        self == DONE
    }

    pub fn left(self) -> Option<u64> {
        if let Self::Length(left) = self { Some(left) } else { None }
    }

    /// Takes the next piece from `input`. `None` means that the body is done, or that more must be read.
    pub fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Frame<Bytes>>> {
        while !input.is_empty() {
            match self {
                Self::Length(0) => break,
                Self::Chunk(0) => *self = Self::ChunkEnd,
                Self::Length(left) | Self::Chunk(left) => {
                    let data =
                        if *left < input.len() as u64 { input.split_to(*left as usize) } else { std::mem::take(input) };
                    *left -= data.len() as u64;
                    return Ok(Some(Frame::data(data.freeze())));
                }
                Self::UntilClose => return Ok(Some(Frame::data(std::mem::take(input).freeze()))),
                Self::ChunkSize => match chunk_size(input)? {
                    Some(0) => *self = Self::Trailers(0),
                    Some(size) => *self = Self::Chunk(size),
                    None => break,
                },
                Self::ChunkEnd if input[..] == *b"\r" => break,
                Self::ChunkEnd if input.starts_with(b"\r\n") => {
                    input.advance(2);
                    *self = Self::ChunkSize;
                }
                Self::ChunkEnd => return Err(malformed("a chunk is longer than its size")),
                Self::Trailers(searched) => {
                    let Some(trailers) = trailers(input, searched)? else { break };
                    *self = DONE;
                    return Ok((!trailers.is_empty()).then(|| Frame::trailers(trailers)));
                }
            }
        }
        Ok(None)
    }

    /// The connection has ended.
    pub fn close(&mut self) -> io::Result<()> {
        if *self != Self::UntilClose {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the body is cut short"));
        }
        *self = DONE;
        Ok(())
    }
}

/// Parsers disagree on a size with no digit and on a bare line feed, so both are refused.
fn chunk_size(input: &mut BytesMut) -> io::Result<Option<u64>> {
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_SIZE_LINE)]) else {
        return if input.len() < MAX_SIZE_LINE { Ok(None) } else { Err(malformed("a chunk's size is too long")) };
    };
    match httparse::parse_chunk_size(&input[..=end]) {
        Ok(Status::Complete((length, size))) if input[0].is_ascii_hexdigit() => {
            input.advance(length);
            Ok(Some(size))
        }
        _ => Err(malformed("a chunk's size is malformed")),
    }
}

fn trailers(input: &mut BytesMut, searched: &mut usize) -> io::Result<Option<HeaderMap>> {
    let bad = || malformed("the trailers are malformed or too large");
    let bytes = &input[..input.len().min(MAX_HEAD)];
    let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
    if (*searched < 2 || has_blank_line(bytes, *searched))
        && let Status::Complete((length, fields)) = httparse::parse_headers(bytes, &mut fields).map_err(|_| bad())?
    {
        let entry = |field: &httparse::Header| {
            Some((HeaderName::try_from(field.name).ok()?, HeaderValue::from_bytes(field.value).ok()?))
        };
        let bare_feed = memchr::memchr_iter(b'\n', &bytes[..length]).any(|at| !bytes[..at].ends_with(b"\r"));
        let trailers = fields.iter().map(entry).collect::<Option<_>>().filter(|_| !bare_feed).ok_or_else(bad)?;
        input.advance(length);
        return Ok(Some(trailers));
    }
    *searched = bytes.len();
    if bytes.len() < MAX_HEAD { Ok(None) } else { Err(bad()) }
}

/// Whether an empty line ends after the first `searched` bytes.
pub fn has_blank_line(bytes: &[u8], searched: usize) -> bool {
    let new = &bytes[searched.saturating_sub(2)..];
    memchr::memchr_iter(b'\n', new).any(|at| matches!(new[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
}

fn malformed(why: &'static str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The body with its trailers, and what follows it.
    fn decode_in_pieces(text: &str, size: usize) -> io::Result<(String, String)> {
        let (mut decoder, mut input, mut body) = (Decoder::new(Framing::Chunked), BytesMut::new(), String::new());
        for piece in text.as_bytes().chunks(size) {
            input.extend_from_slice(piece);
            while let Some(frame) = decoder.decode(&mut input)? {
                match frame.into_data() {
                    Ok(data) => body += &String::from_utf8_lossy(&data),
                    Err(frame) => body += &format!("{:?}", frame.trailers_ref().unwrap()),
                }
            }
        }
        if !decoder.is_done() {
            decoder.close()?;
        }
        Ok((body, String::from_utf8_lossy(&input).into()))
    }

    #[test]
    fn chunks_read_the_same_however_they_are_cut() {
        for (text, body) in [
            ("3\r\nabc\r\n00A;name=value\r\n0\r\n\r\n56789\r\n0\r\n\r\nNEXT", "abc0\r\n\r\n56789"),
            ("1\r\na\r\n0\r\nSum: 1\r\nOther: 2\r\n\r\nNEXT", r#"a{"sum": "1", "other": "2"}"#),
        ] {
            for size in 1..=text.len() {
                assert_eq!(decode_in_pieces(text, size).unwrap(), (body.into(), "NEXT".into()), "{size}");
            }
        }
    }

    #[test]
    fn chunks_that_parsers_disagree_on_are_refused() {
        let long = format!("1;{}\r\na\r\n0\r\n\r\n", "x".repeat(MAX_SIZE_LINE));
        for text in [
            "\r\n\r\n",
            " 1\r\na\r\n0\r\n\r\n",
            "+1\r\na\r\n0\r\n\r\n",
            "0x1\r\na\r\n0\r\n\r\n",
            "1\na\r\n0\r\n\r\n",
            "1;x\ny\r\na\r\n0\r\n\r\n",
            "1;x\ry\r\na\r\n0\r\n\r\n",
            "1\r\na\n0\r\n\r\n",
            "1\r\nabc0\r\n\r\n",
            "10000000000000001\r\na\r\n0\r\n\r\n",
            "0\r\n\n",
            "0\r\nGET / HTTP/1.1\r\n\r\n",
            "2\r\na",
            &long,
        ] {
            for size in 1..=text.len() {
                assert!(decode_in_pieces(text, size).is_err(), "{text:?} in pieces of {size}");
            }
        }
    }
}
