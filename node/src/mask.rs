//! Takes the values of secrets out of an instance's output.

use aho_corasick::AhoCorasick;

const STAND_IN: &[u8] = b"***";
/// Of a value with several lines, one that is shorter than this, such as a brace, gives nothing away.
const SHORTEST_LINE: usize = 4;

/// A filter over a stream of bytes, which may be cut anywhere.
#[derive(Clone, Default)]
pub struct Mask {
    /// Each line of a value is sought by itself, since a program may indent or prefix them.
    finder: Option<AhoCorasick>,
    /// What may yet turn out to begin a value.
    held: Vec<u8>,
    /// How much of `held` is part of a value that has been masked already.
    covered: usize,
}

impl Mask {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let pieces = |value: &'a str| {
            let shortest = if value.trim().contains('\n') { SHORTEST_LINE } else { 1 };
            value.lines().map(str::trim).filter(move |line| line.len() >= shortest)
        };
        let pieces: Vec<_> = values.into_iter().flat_map(pieces).collect();
        let finder = (!pieces.is_empty()).then(|| AhoCorasick::new(pieces).expect("secrets are small"));
        Self { finder, ..Self::default() }
    }

    /// What can be shown so far. The end of an unfinished line is held back.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend(bytes);
        let undecided = self.finder.as_ref().map_or(0, |finder| finder.max_pattern_len() - 1);
        let whole_lines = self.held.iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1);
        self.release(self.held.len().saturating_sub(undecided).max(whole_lines))
    }

    /// The rest, once the stream has ended.
    pub fn finish(&mut self) -> Vec<u8> {
        self.release(self.held.len())
    }

    pub fn text(&self, text: &str) -> String {
        let mut mask = self.clone();
        String::from_utf8_lossy(&[mask.feed(text.as_bytes()), mask.finish()].concat()).into_owned()
    }

    fn release(&mut self, length: usize) -> Vec<u8> {
        let found = self.finder.iter().flat_map(|finder| finder.find_overlapping_iter(&self.held));
        let mut found: Vec<_> = found.map(|value| (value.start(), value.end())).filter(|at| at.0 < length).collect();
        found.sort_unstable();
        let (mut shown, mut next) = (Vec::with_capacity(length), self.covered);
        for (start, end) in found {
            if start >= next {
                shown.extend([&self.held[next..start], STAND_IN].concat());
            }
            next = next.max(end);
        }
        shown.extend(self.held.drain(..length).skip(next));
        self.covered = next.saturating_sub(length);
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_masked_wherever_the_stream_is_cut() {
        let output = b"a hunter2 b\nhunter2go! hunter\nhunter2";
        for size in 1..=output.len() {
            let mut mask = Mask::new(["hunter2", "2go!"]);
            let mut shown: Vec<u8> = output.chunks(size).flat_map(|chunk| mask.feed(chunk)).collect();
            shown.extend(mask.finish());
            assert_eq!(String::from_utf8(shown).unwrap(), "a *** b\n*** hunter\n***", "in chunks of {size}");
        }
    }

    #[test]
    fn each_line_of_a_long_value_is_masked() {
        let mask = Mask::new(["{\r\n  first line\r\n  second line\r\n}"]);
        assert_eq!(mask.text("key: {\n> first line\n> second line\n}"), "key: {\n> ***\n> ***\n}");
    }

    #[test]
    fn a_finished_line_is_not_held_back_and_an_endless_one_takes_no_memory() {
        let mut mask = Mask::new(["aaaa"]);
        assert_eq!(mask.feed(b"up\n"), b"up\n");
        mask.feed(&[b'a'; 10_000]);
        assert!(mask.held.len() < 4);
    }
}
