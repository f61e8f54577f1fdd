use std::path::Path;

use bourse_control::Transfer;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::plain;

const TEMPLATE: &str = "{msg} {wide_bar} {binary_bytes} of {binary_total_bytes}, {binary_bytes_per_sec}";

/// Shows files on their way, on a terminal only.
pub struct TransferBar(ProgressBar);

impl TransferBar {
    pub fn start() -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is sound");
        Self(ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&self, source: &Path, step: Transfer) {
        let (verb, done, total) = match step {
            Transfer::Reading { done, total } => ("reading", done, total),
            Transfer::Sending { done, total } => ("sending", done, total),
            Transfer::Copying { done, total } => ("copying to other nodes", done, total),
        };
        let message = format!("{}: {verb}", plain(source.file_name().unwrap_or_default().display()));
        if self.0.message() != message {
            self.0.reset();
            self.0.set_length(total);
            self.0.set_message(message);
        }
        self.0.set_position(done);
    }
}
