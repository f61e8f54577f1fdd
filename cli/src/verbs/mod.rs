//! A file for each verb, with its arguments and a `run`.

mod init;
mod simulate;

#[derive(clap::Subcommand)]
pub enum Verb {
    Init(init::Args),
    Simulate(simulate::Args),
}

impl Verb {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Init(args) => args.run(),
            Self::Simulate(args) => args.run(),
        }
    }
}
