//! Notices a request that gives both a length and a transfer coding.
//!
//! hyper drops the length and says nothing, but a proxy in front may have believed it, which is how requests are
//! smuggled. So this follows the bytes from one head to the next. It decides nothing else: hyper alone parses.

use crate::limits::MAX_HEAD;

#[derive(Clone, Copy, Default)]
enum Line {
    #[default]
    Head,
    ChunkSize,
    ChunkEnd,
    Trailer,
}

#[derive(Default)]
pub struct Framing {
    /// Bytes of a body to pass before the next line.
    skip: u64,
    next: Line,
    /// The start of a line that the last read cut short.
    partial: Vec<u8>,
    length: Option<u64>,
    chunked: bool,
}

impl Framing {
    /// Takes the next bytes from the client, and returns whether an ambiguous head ends within them.
    pub fn finds_ambiguity(&mut self, mut bytes: &[u8]) -> bool {
        let mut ambiguous = false;
        loop {
            let skipped = self.skip.min(bytes.len() as u64);
            self.skip -= skipped;
            bytes = &bytes[skipped as usize..];
            let Some(end) = memchr::memchr(b'\n', bytes) else { break };
            ambiguous |= if self.partial.is_empty() {
                self.read_line(&bytes[..end])
            } else {
                let line = [&std::mem::take(&mut self.partial), &bytes[..end]].concat();
                self.read_line(&line)
            };
            bytes = &bytes[end + 1..];
        }
        self.partial.extend_from_slice(&bytes[..bytes.len().min(MAX_HEAD - self.partial.len())]);
        ambiguous
    }

    fn read_line(&mut self, line: &[u8]) -> bool {
        let blank = matches!(line, [] | [b'\r']);
        match self.next {
            Line::Head if blank => {
                let (length, chunked) = (self.length.take(), std::mem::take(&mut self.chunked));
                (self.skip, self.next) = if chunked { (0, Line::ChunkSize) } else { (length.unwrap_or(0), Line::Head) };
                return chunked && length.is_some();
            }
            Line::Head => {
                if let Some(value) = value_of(line, b"content-length:") {
                    self.length = Some(number(value, 10));
                }
                self.chunked |= value_of(line, b"transfer-encoding:").is_some();
            }
            Line::ChunkSize => {
                self.skip = number(line, 16);
                self.next = if self.skip == 0 { Line::Trailer } else { Line::ChunkEnd };
            }
            Line::ChunkEnd => self.next = Line::ChunkSize,
            Line::Trailer if blank => self.next = Line::Head,
            Line::Trailer => {}
        }
        false
    }
}

fn value_of<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    line.split_at_checked(name.len()).filter(|(start, _)| start.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

fn number(text: &[u8], radix: u32) -> u64 {
    let digits = text.trim_ascii_start().iter().map_while(|&byte| char::from(byte).to_digit(radix));
    digits.fold(0, |number: u64, digit| number.saturating_mul(radix.into()).saturating_add(digit.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: &str = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nCONTENT-LENGTH: 4\r\n\r\n";

    #[test]
    fn only_real_heads_count_however_the_bytes_are_cut() {
        let size = BOTH.len();
        let sized = format!("PUT / HTTP/1.1\r\nContent-Length: {size}\r\n\r\n{BOTH}");
        let chunked =
            format!("PUT / HTTP/1.1\nTransfer-Encoding: chunked\n\n{size:X};a=b\r\n{BOTH}\r\n0\r\nA: b\r\n\r\n");
        let innocent = format!("GET / HTTP/1.1\r\n\r\n{sized}{chunked}\r\n{sized}");
        for cut in 1..innocent.len() {
            let mut framing = Framing::default();
            let mut finds = |text: &str| text.as_bytes().chunks(cut).any(|piece| framing.finds_ambiguity(piece));
            assert!(!finds(&innocent));
            assert!(finds(BOTH));
        }
    }
}
