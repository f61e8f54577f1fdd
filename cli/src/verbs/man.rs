use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::Cli;

/// Write a man page for each command
#[derive(clap::Args)]
pub struct Args {
    /// Such as ~/.local/share/man/man1
    dir: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<()> {
        std::fs::create_dir_all(&self.dir)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.dir))
            .with_context(|| format!("cannot write to {}", self.dir.display()))
    }
}
