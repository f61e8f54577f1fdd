//! Compares paths by what they mean, however they are spelt (RFC 9110, section 4.2.3).

use std::borrow::Cow;

/// With unreserved characters unescaped, and the other escapes in capitals.
pub fn normalised(path: &str) -> Cow<'_, str> {
    let Some((plain, escaped)) = path.split_once('%') else { return path.into() };
    let mut normal = plain.to_owned();
    for piece in escaped.split('%') {
        let hex = piece.get(..2).filter(|hex| hex.bytes().all(|digit| digit.is_ascii_hexdigit())).unwrap_or_default();
        match u8::from_str_radix(hex, 16) {
            Ok(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => normal.push(byte.into()),
            _ => normal.extend("%".chars().chain(hex.chars().map(|digit| digit.to_ascii_uppercase()))),
        }
        normal.push_str(&piece[hex.len()..]);
    }
    normal.into()
}

/// Both must be normalised, and the prefix without its last slash.
pub fn is_below(path: &str, prefix: &str) -> bool {
    prefix.is_empty()
        || path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/') && !climbs(rest))
}

/// Whether it has a `..` segment, by any of the ways in which servers tell segments apart.
fn climbs(path: &str) -> bool {
    const SEPARATORS: [&str; 4] = ["/", "\\", "%2F", "%5C"];
    path.match_indices("..").any(|(at, dots)| {
        let (before, after) = (&path[..at], &path[at + dots.len()..]);
        SEPARATORS.iter().any(|separator| before.ends_with(separator))
            && (after.is_empty() || SEPARATORS.iter().chain(&[";"]).any(|separator| after.starts_with(separator)))
    })
}
