//! A file for each verb, with its arguments and a `run`.

mod demo;
mod dispatcher;
mod forecast;
mod init;
mod node;
mod simulate;

#[derive(clap::Subcommand)]
pub enum Verb {
    Demo(demo::Args),
    Init(init::Args),
    Dispatcher(dispatcher::Args),
    Simulate(simulate::Args),
    Forecast(forecast::Args),
    Node(node::Args),
    #[command(hide = true)]
    Sample(bourse_lab::sample::Args),
    #[command(hide = true)]
    Shim(bourse_node::runtime::process::shim::Args),
}

impl Verb {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => args.run().await,
            Self::Init(args) => args.run(),
            Self::Dispatcher(args) => args.run().await,
            Self::Simulate(args) => args.run(),
            Self::Forecast(args) => args.run(),
            Self::Node(args) => args.run().await,
            Self::Sample(args) => args.run().await,
            Self::Shim(args) => args.run().await,
        }
    }
}
