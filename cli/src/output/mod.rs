//! Writing for people and for scripts. Results go to standard output, and progress to standard error.

pub mod jobs;
mod machines;
mod progress;
pub mod status;
mod transfer;

use std::io::{self, Write};

use comfy_table::{Cell, CellAlignment, Color, Row, Table, presets};
use serde::Serialize;

pub use progress::{Progress, wait_aloud};
pub use transfer::TransferBar;

/// Unlike `println!`, it does not panic when the reader has gone.
pub fn print(text: &str) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{}", text.trim_end())
}

/// A line beside the results. Unlike `eprintln!`, it does not panic when the reader has gone.
pub fn note(text: impl ToString) {
    _ = writeln!(io::stderr().lock(), "{}", plain(text));
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(&serde_json::to_string(value)?)
}

/// Keeps what a member or an application wrote from driving the terminal.
pub fn plain(text: impl ToString) -> String {
    text.to_string().replace(char::is_control, " ")
}

pub fn cell(text: impl ToString) -> Cell {
    Cell::new_owned(plain(text))
}

/// Columns whose heading starts with `>` are aligned to the right.
pub fn table<R: Into<Row>>(headings: &[&str], rows: impl IntoIterator<Item = R>) -> String {
    let mut table = Table::new();
    if !console::colors_enabled() {
        table.force_no_tty();
    }
    table.load_style(presets::NOTHING).style_text_only();
    table.set_header(headings.iter().map(|heading| cell(heading.trim_start_matches('>')).fg(Color::DarkGrey)));
    table.add_rows(rows);
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// A heading and its lines, or nothing if there are none.
pub fn section<T: ToString>(heading: &str, lines: impl IntoIterator<Item = T>) -> Option<String> {
    let lines: Vec<_> = lines.into_iter().map(|line| format!("  {}", plain(line))).collect();
    (!lines.is_empty()).then(|| format!("{}\n{}", console::style(heading).bold(), lines.join("\n")))
}

pub fn paragraphs(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}
