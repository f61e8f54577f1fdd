//! Guesses at what a mistyped word was meant to be.

/// A word of this length may have two slips. In a shorter one, two make another word, as `exclude` is to `include`.
const LONG: usize = 12;
const SHORTEST_STEM: usize = 3;

/// The one candidate that `word` is a slip for, or else shortens or lengthens. A wrong guess is worse than none.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(100).flat_map(char::to_lowercase).collect();
    let most_slips = if word.len() >= LONG { 2 } else { 1 };
    let begins = |long: &str, stem: &str| stem.len() >= SHORTEST_STEM && long.starts_with(stem);
    let mut likely = Vec::new();
    for candidate in candidates {
        let spelt = candidate.to_lowercase();
        let slips = strsim::osa_distance(&word, &spelt);
        if slips <= most_slips || begins(&word, &spelt) || begins(&spelt, &word) {
            likely.push((slips.min(most_slips + 1), candidate));
        }
    }
    likely.sort_unstable();
    likely.dedup();
    match likely[..] {
        [(best, _), (next, _), ..] if best == next => None,
        [(_, candidate), ..] => Some(candidate),
        [] => None,
    }
}
