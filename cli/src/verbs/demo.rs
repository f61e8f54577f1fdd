use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::demo::{self, Runtime};
use crate::options::duration;
use crate::signals;

/// Run a whole cluster on this machine, with sample applications under changing load
#[derive(clap::Args)]
pub struct Args {
    /// What the sample applications run in
    #[arg(long, default_value = "process")]
    runtime: Runtime,
    /// The dispatcher's address [default: 127.0.0.1:8080, or any free port]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// The console's address [default: 127.0.0.1:8081, or any free port]
    #[arg(long, value_name = "ADDR")]
    console: Option<String>,
    /// Stop after this long under load, such as 60s [default: at Ctrl-C]
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    length: Option<Duration>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (ending, mut hangup) = (signals::ending()?, signal(SignalKind::hangup())?);
        let http = self.http.unwrap_or_else(|| loopback_preferring(8080));
        let console = self.console.unwrap_or_else(|| loopback_preferring(8081));
        // Whichever ends first, the demo is dropped, and its cluster with it.
        tokio::select! {
            outcome = demo::run(self.runtime, &http, &console, self.length.unwrap_or(Duration::MAX)) => outcome?,
            _ = ending => {}
            _ = hangup.recv() => return Ok(()),
        }
        println!("Stopped, and cleaned up.");
        Ok(())
    }
}

fn loopback_preferring(port: u16) -> String {
    let address = format!("127.0.0.1:{port}");
    if std::net::TcpListener::bind(&address).is_ok() { address } else { "127.0.0.1:0".to_owned() }
}
