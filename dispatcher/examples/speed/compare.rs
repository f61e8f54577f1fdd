//! CPU for each request and p99, beside nginx and HAProxy.

use anyhow::Result;

use crate::dispatcher::Dispatcher;
use crate::load::{Load, Protocol, Round};
use crate::peers::{Site, WEIGHTS};
use crate::server::Server;
use crate::{Options, median};

const CASES: [(&str, Protocol, usize, usize); 7] = [
    ("100 B", Protocol::Http1, 100, 64),
    ("16 KiB", Protocol::Http1, 16 << 10, 64),
    ("new connections", Protocol::Http1Once, 100, 64),
    ("1000 connections", Protocol::Http1, 100, 1000),
    ("TLS", Protocol::Http1Tls, 100, 64),
    ("HTTP/2", Protocol::Http2, 100, 8),
    ("1 MiB", Protocol::Http1, 1 << 20, 64),
];

pub async fn run(options: &Options, site: &Site) -> Result<()> {
    let peers = if options.alone { Vec::new() } else { vec![site.nginx().await?, site.haproxy().await?] };
    let mut dispatchers = Vec::new();
    for build in &options.builds {
        dispatchers.push(Dispatcher::start(build, site, 1, WEIGHTS.len()).await?);
    }
    let servers: Vec<&Server> =
        peers.iter().map(|(peer, _)| peer).chain(dispatchers.iter().map(|d| &d.server)).collect();

    println!("\nµs of CPU for each request (times as fast as the better peer), and p99 in ms\n");
    println!("| Case |{}", servers.iter().map(|server| format!(" {} |", server.name)).collect::<String>());
    println!("|---|{}", "---|".repeat(servers.len()));
    for (name, protocol, bytes, connections) in CASES {
        if !options.cases.is_empty() && !options.cases.iter().any(|case| case == name) {
            continue;
        }
        let load = Load { protocol, bytes, connections, hosts: None };
        let mut rounds: Vec<Vec<Round>> = servers.iter().map(|_| Vec::new()).collect();
        for round in 0..options.rounds as usize {
            for turn in (0..servers.len()).map(|turn| (turn + round) % servers.len()) {
                rounds[turn].push(load.round(servers[turn], options.seconds).await?);
            }
        }
        let cpu: Vec<_> = rounds.iter().map(|rounds| median(rounds.iter().map(|round| round.cpu_us))).collect();
        let best = cpu[..peers.len()].iter().copied().reduce(f64::min);
        let cells = rounds.iter().zip(&cpu).map(|(rounds, cpu)| {
            let ratio = best.map(|best| format!(" ({:.2})", best / cpu)).unwrap_or_default();
            format!(" {cpu:.1}{ratio}, {:.1} |", median(rounds.iter().map(|round| round.p99_ms)))
        });
        println!("| {name} |{}", cells.collect::<String>());
    }
    Ok(())
}
