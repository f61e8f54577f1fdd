//! Many applications, and many connections.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::dispatcher::{Dispatcher, host};
use crate::load::{Load, Protocol, Round};
use crate::peers::Site;
use crate::{Options, median};

const MANY: usize = 10_000;
/// For the last changes to arrive and for demand to fade, so that one round leaves no work to the next.
const SETTLE: Duration = Duration::from_secs(2);

pub async fn applications(options: &Options, site: &Site) -> Result<()> {
    println!(
        "\nµs of CPU for each request, with every share changing every second (of which talking to the cluster)\n"
    );
    println!("| Build | 1 application | {MANY} applications | More |\n|---|---|---|---|");
    for build in &options.builds {
        let mut sides = Vec::new();
        for apps in [1, MANY] {
            sides.push((apps, Dispatcher::start(build, site, apps, 2).await?, Vec::<Round>::new()));
        }
        for _ in 0..options.rounds {
            for (apps, dispatcher, rounds) in &mut sides {
                let load = Load { protocol: Protocol::Http1, bytes: 100, connections: 64, hosts: Some(*apps) };
                dispatcher.trading.send_replace(true);
                rounds.push(load.round(&dispatcher.server, 2 * options.seconds).await?);
                dispatcher.trading.send_replace(false);
            }
            tokio::time::sleep(SETTLE).await;
        }
        let [one, many] = [0, 1].map(|side| median(sides[side].2.iter().map(|round| round.cpu_us)));
        let talk = median(sides[1].2.iter().map(|round| round.main_thread_us));
        println!("| {} | {one:.1} | {many:.1} ({talk:.1}) | {:.0}% |", build.display(), (many / one - 1.0) * 100.0);
    }
    Ok(())
}

pub async fn idle_connections(options: &Options, site: &Site) -> Result<()> {
    println!("\nMiB resident, with {MANY} idle connections that have each made a request\n");
    println!("| Build | Before | Idle | Peak |\n|---|---|---|---|");
    let request = format!("GET /100 HTTP/1.1\r\nHost: {}\r\n\r\n", host(0));
    let ask = async |connection: &mut TcpStream| {
        let mut reply = [0; 1024];
        connection.write_all(request.as_bytes()).await?;
        ensure!(connection.read(&mut reply).await? > 0 && reply.starts_with(b"HTTP/1.1 200"), "a request failed");
        Ok(())
    };
    for build in &options.builds {
        let Dispatcher { server, .. } = &Dispatcher::start(build, site, 1, 2).await?;
        let before = server.memory_mib("VmRSS")?;
        let mut connections = Vec::new();
        for _ in 0..MANY {
            let mut connection = TcpStream::connect(server.http).await?;
            ask(&mut connection).await?;
            connections.push(connection);
        }
        tokio::time::sleep(2 * SETTLE).await;
        let (idle, peak) = (server.memory_mib("VmRSS")?, server.memory_mib("VmHWM")?);
        for connection in &mut connections {
            ask(connection).await?;
        }
        println!("| {} | {before:.0} | {idle:.0} | {peak:.0} |", build.display());
    }
    Ok(())
}
