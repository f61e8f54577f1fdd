//! The `bourse` command.

mod attachment;
mod demo;
#[cfg(test)]
mod docs;
mod doctor;
mod exit;
mod host;
mod huge_pages;
mod input;
mod options;
mod output;
mod rollout;
mod service;
mod signals;
mod verbs;

use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use crate::verbs::Verb;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Shares your servers among your applications, by priority and with no control plane.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

// One thread is plenty for a daemon's decisions; the dispatcher starts its own for traffic.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    if cli.verb.is_mostly_idle() {
        huge_pages::do_without();
    }
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_env("BOURSE_LOG").unwrap_or_else(|_| "warn,bourse=info".into()))
        .with_writer(std::io::stderr)
        .with_ansi(console::colors_enabled_stderr())
        .with_target(false);
    let is_daemon = matches!(cli.verb, Verb::Node(_) | Verb::Dispatcher(_) | Verb::Console(_) | Verb::Shim(_));
    if is_daemon {
        log.init()
    } else {
        log.without_time().init()
    }
    match cli.verb.run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => exit::report(&error),
    }
}
