use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;
use crate::output::print;

/// Print a shell's completion script
///
/// For example: bourse completions bash > ~/.local/share/bash-completion/completions/bourse
#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "bourse", &mut script);
        Ok(print(&String::from_utf8(script)?)?)
    }
}
