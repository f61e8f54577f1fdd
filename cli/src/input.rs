//! Reads the files that users name, and their answers.

use std::fs::File;
use std::io::{IsTerminal, Read, stdin};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bourse_protocol::Manifest;

use crate::exit::Refusal;

/// Parses a text file of at most `max_bytes`, or standard input for `-`. Any error names the file.
pub fn parse_file<T, E>(path: &Path, max_bytes: usize, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T>
where
    E: Into<anyhow::Error>,
{
    let is_stdin = path == Path::new("-");
    let read = || {
        let source: Box<dyn Read> = if is_stdin { Box::new(stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= max_bytes, "it is larger than {} MiB", max_bytes >> 20);
        // A byte-order mark may make it UTF-16, as PowerShell and spreadsheets write.
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_damaged && !text.contains('\0'), "it is not UTF-8 text; save it as that");
        parse(&text).map_err(Into::into)
    };
    read().with_context(|| Refusal(if is_stdin { "standard input".to_owned() } else { path.display().to_string() }))
}

/// Its relative paths start from the file's folder.
pub fn read_manifest(path: &Path) -> Result<Manifest> {
    let folder = std::path::absolute(path)?.with_file_name("");
    parse_file(path, Manifest::MAX_BYTES, |text| Manifest::parse(text, &folder))
}

/// Fails unless the user says yes. `deed` completes "pass --yes to".
pub fn confirm(question: &str, deed: &str) -> Result<()> {
    ensure!(stdin().is_terminal(), Refusal(format!("there is no terminal to ask on; pass --yes to {deed}")));
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), Refusal("nothing was changed".to_owned()));
    Ok(())
}

/// Reads up to `max_bytes` of standard input or, on a terminal, asks for `what` and does not show the answer.
pub fn read_hidden(what: &str, max_bytes: usize) -> Result<Vec<u8>> {
    if stdin().is_terminal() && console::user_attended_stderr() {
        eprint!("{what} (it is not shown): ");
        return Ok(console::Term::stderr().read_secure_line()?.into_bytes());
    }
    let mut bytes = Vec::new();
    stdin().take(max_bytes as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
