//! A file for each verb, with its arguments and a `run`.

mod apply;
mod backup;
mod completions;
mod console;
mod demo;
mod dispatcher;
mod doctor;
mod drain;
mod evict;
mod explain;
mod export;
mod forecast;
mod freeze;
mod goal;
mod history;
mod init;
mod job;
mod join;
mod key;
mod logs;
mod man;
mod move_machine;
mod node;
mod priority;
mod release;
mod remove;
mod reserve;
mod restore;
mod rollback;
mod run;
mod secret;
mod simulate;
mod status;
mod undrain;
mod wake;

#[derive(clap::Subcommand)]
pub enum Verb {
    Demo(demo::Args),
    Init(init::Args),
    Join(join::Args),
    Node(node::Args),
    Dispatcher(dispatcher::Args),
    Console(console::Args),
    Apply(apply::Args),
    Status(status::Args),
    Explain(explain::Args),
    Priority(priority::Args),
    Reserve(reserve::Args),
    History(history::Args),
    Rollback(rollback::Args),
    Remove(remove::Args),
    Drain(drain::Args),
    Undrain(undrain::Args),
    /// Stop voluntary moves, for the cluster or one application. Failover and added capacity go on
    Freeze(freeze::Args),
    /// Lift a freeze
    Unfreeze(freeze::Args),
    Move(move_machine::Args),
    Goal(goal::Args),
    Wake(wake::Args),
    Release(release::Args),
    Logs(logs::Args),
    Run(run::Args),
    #[command(alias = "jobs")]
    Job(job::Args),
    Secret(secret::Args),
    Export(export::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Key(key::Args),
    Evict(evict::Args),
    Simulate(simulate::Args),
    Forecast(forecast::Args),
    Doctor(doctor::Args),
    Completions(completions::Args),
    Man(man::Args),
    #[command(hide = true)]
    Sample(bourse_lab::sample::Args),
    #[command(hide = true)]
    Shim(bourse_node::runtime::process::shim::Args),
}

impl Verb {
    /// Whether it runs for long beside the applications, so that its size matters more than its speed.
    pub fn is_mostly_idle(&self) -> bool {
        matches!(self, Self::Node(_) | Self::Console(_))
    }

    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => args.run().await,
            Self::Init(args) => args.run().await,
            Self::Join(args) => args.run().await,
            Self::Dispatcher(args) => args.run().await,
            Self::Console(args) => args.run().await,
            Self::Apply(args) => args.run().await,
            Self::Status(args) => args.run().await,
            Self::Explain(args) => args.run().await,
            Self::Priority(args) => args.run().await,
            Self::Reserve(args) => args.run().await,
            Self::Doctor(args) => args.run().await,
            Self::Completions(args) => args.run(),
            Self::Man(args) => args.run(),
            Self::History(args) => args.run().await,
            Self::Rollback(args) => args.run().await,
            Self::Move(args) => args.run().await,
            Self::Release(args) => args.run().await,
            Self::Remove(args) => args.run().await,
            Self::Drain(args) => args.run().await,
            Self::Undrain(args) => args.run().await,
            Self::Freeze(args) => args.run(true).await,
            Self::Unfreeze(args) => args.run(false).await,
            Self::Goal(args) => args.run().await,
            Self::Wake(args) => args.run().await,
            Self::Logs(args) => args.run().await,
            Self::Run(args) => args.run().await,
            Self::Job(args) => args.run().await,
            Self::Secret(args) => args.run().await,
            Self::Export(args) => args.run().await,
            Self::Backup(args) => args.run().await,
            Self::Restore(args) => args.run().await,
            Self::Key(args) => args.run().await,
            Self::Evict(args) => args.run().await,
            Self::Simulate(args) => args.run(),
            Self::Forecast(args) => args.run(),
            Self::Node(args) => args.run().await,
            Self::Sample(args) => args.run().await,
            Self::Shim(args) => args.run().await,
        }
    }
}
