//! What is wrong with a manifest, where, and how to mend it.

use std::fmt;
use std::ops::Range;

/// The most of a line that an error quotes.
const EXCERPT_CHARS: usize = 160;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ManifestError {
    /// Counted from 1.
    pub line: usize,
    pub cause: String,
    pub fix: String,
    excerpt: String,
    /// The characters of `excerpt` that are at fault.
    marked: Range<usize>,
}

impl fmt::Display for ManifestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "line {}: {}", self.line, self.cause)?;
        if !self.marked.is_empty() {
            writeln!(f, "    {}", self.excerpt)?;
            writeln!(f, "    {}{}", " ".repeat(self.marked.start), "^".repeat(self.marked.len()))?;
        }
        write!(f, "fix: {}", self.fix)
    }
}

/// An error that knows its bytes, but not yet its line.
pub(super) struct Mistake {
    span: Range<usize>,
    cause: String,
    fix: String,
}

impl Mistake {
    pub fn new(span: Range<usize>, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { span, cause: cause.into(), fix: fix.into() }
    }

    pub fn syntax(error: &toml::de::Error, text: &str) -> Self {
        let span = error.span().unwrap_or_default();
        let line = &text[line_around(text, span.start)];
        let fix = if line.contains(['“', '”', '‘', '’']) {
            "replace the curly quotes with straight ones"
        } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
            "replace the non-breaking spaces with plain ones"
        } else if line.trim_end().contains('\r') {
            "save the file with LF or CRLF line ends"
        } else if line.trim_start().starts_with("```") {
            "remove the lines of backticks, which are Markdown's"
        } else if error.message().contains("duplicate") {
            "remove or rename one of the two"
        } else if line.contains(':') && !line.contains('=') {
            "a manifest is TOML, not YAML or JSON: write `key = value`"
        } else if line.contains('=') && !line.contains(['"', '\'']) {
            "put text in quotes, as in `memory = \"256MiB\"`, and write numbers like 1.5"
        } else {
            "write `[app.NAME]` or `key = value`, and close every quote and bracket"
        };
        Self::new(span.start..span.end.max(span.start + 1), format!("this is not TOML: {}", error.message()), fix)
    }

    pub fn locate(self, text: &str) -> ManifestError {
        let line = line_around(text, self.span.start);
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let excerpt: String = text[line.clone()].trim_end().chars().take(EXCERPT_CHARS).map(printable).collect();
        let column = |byte| {
            let columns = text[line.clone()].char_indices().take(EXCERPT_CHARS);
            columns.take_while(|(offset, _)| line.start + offset < byte).count()
        };
        ManifestError {
            line: text[..line.start].matches('\n').count() + 1,
            cause: self.cause.chars().take(3 * EXCERPT_CHARS).map(printable).collect(),
            fix: self.fix.chars().take(3 * EXCERPT_CHARS).map(printable).collect(),
            marked: column(self.span.start)..column(self.span.end),
            excerpt,
        }
    }
}

fn line_around(text: &str, byte: usize) -> Range<usize> {
    let byte = text.floor_char_boundary(byte);
    let start = text[..byte].rfind('\n').map_or(0, |newline| newline + 1);
    start..text[byte..].find('\n').map_or(text.len(), |newline| byte + newline)
}
