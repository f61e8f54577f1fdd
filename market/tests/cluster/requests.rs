//! Requests that come at random and differ in cost, on servers with few workers or many.

use std::ops::Range;

use rand::RngExt;

use crate::rig::{Fate, Request, Rig, Server, name};

/// When the applications are running, and requests begin.
const BEGIN: f64 = 3.0;
const SMALL_NODES: [(f64, u64); 3] = [(0.3, 1024); 3];

impl Rig {
    /// The times of random arrivals, in seconds from `BEGIN`.
    fn arrivals(&mut self, rate: f64, span: Range<f64>) -> Vec<f64> {
        let next = |at: &f64| Some(at - (1.0 - self.rng.random::<f64>()).ln() / rate);
        std::iter::successors(Some(BEGIN + span.start), next).skip(1).take_while(|at| *at < BEGIN + span.end).collect()
    }

    /// Requests that all take `cpu` and then `wait`.
    fn alike(&mut self, app: &str, rate: f64, span: Range<f64>, (cpu, wait): (f64, f64)) {
        for at in self.arrivals(rate, span) {
            self.request(app, at, cpu, wait);
        }
    }

    /// Requests that need `cores` in all, and whose costs are log-normal around 8 ms.
    fn uneven(&mut self, app: &str, cores: f64, span: Range<f64>) {
        for at in self.arrivals(cores / 0.008, span) {
            let cpu = self.log_normal(0.008, 1.2).min(0.09);
            self.request(app, at, cpu, 0.0);
        }
    }

    fn log_normal(&mut self, mean: f64, sigma: f64) -> f64 {
        let normal = (0..12).map(|_| self.rng.random::<f64>()).sum::<f64>() - 6.0;
        mean * (sigma * normal - sigma * sigma / 2.0).exp()
    }

    /// Plays the requests, and judges those that were due after `warm_up` seconds.
    fn score(&mut self, warm_up: f64, deadline: f64) -> Score {
        self.play();
        let priority = |request: &Request| self.catalogue.apps[&request.app].worth().priority(1.0).0;
        let counted: Vec<_> =
            self.crowd.as_ref().unwrap().requests.iter().filter(|it| it.at >= BEGIN + warm_up).collect();
        let value = |request: &&Request| priority(request) * request.cpu;
        let is_lost = |request: &&Request| request.fate != Fate::Served || request.latency > deadline;
        let top = counted.iter().copied().map(priority).fold(0.0, f64::max);
        let time = |request: &&Request| if request.fate == Fate::Served { request.latency } else { f64::INFINITY };
        let mut times: Vec<_> = counted.iter().filter(|request| priority(request) == top).map(time).collect();
        times.sort_by(f64::total_cmp);
        if std::env::var("SPLIT").is_ok() {
            // DEBUG
            let all = counted.iter().map(value).sum::<f64>();
            let mut line = String::new();
            for app in self.catalogue.apps.keys() {
                let part = |f: &dyn Fn(&Request) -> bool| {
                    100.0 * counted.iter().filter(|it| it.app == *app && f(it)).map(value).sum::<f64>() / all
                };
                if part(&|it| is_lost(&it)) > 0.0 {
                    line += &format!(
                        " {app}: unserved {:.2} late-small {:.2} late-big {:.2};",
                        part(&|it| it.fate != Fate::Served),
                        part(&|it| it.fate == Fate::Served && it.latency > 1.0 && it.cpu < 0.025),
                        part(&|it| it.fate == Fate::Served && it.latency > 1.0 && it.cpu >= 0.025)
                    );
                }
            }
            println!(
                "split cpu {:.3} {line}",
                counted.iter().filter(|it| it.fate == Fate::Served).map(|it| it.cpu).sum::<f64>() / 30.0
            );
        }
        Score {
            lost: counted.iter().copied().filter(is_lost).map(|it| value(&it)).sum::<f64>()
                / counted.iter().map(value).sum::<f64>(),
            unserved: counted.iter().filter(|request| request.fate != Fate::Served).count(),
            p50: times[times.len() / 2],
            p99: times[times.len() * 99 / 100],
            starts: self.nodes.iter().map(|node| node.starts).sum(),
        }
    }
}

#[derive(Debug)]
struct Score {
    /// The part of the value that was not served by its deadline.
    lost: f64,
    unserved: usize,
    /// Of the highest priority, in seconds.
    p50: f64,
    p99: f64,
    starts: u32,
}

fn uneven(seed: u64, dispatchers: usize, server: Server) -> Score {
    let mut rig = Rig::with_crowd(seed, &SMALL_NODES, dispatchers);
    rig.deploy("shop", 1.0, server);
    rig.uneven("shop", 0.67, 0.0..38.0);
    rig.score(8.0, 1.0)
}

fn pages(seed: u64, dispatchers: usize, server: Server) -> Score {
    let mut rig = Rig::with_crowd(seed, &SMALL_NODES, dispatchers);
    for app in ["a", "b", "c"] {
        rig.deploy(app, 1.0, server);
        rig.alike(app, 2.0, 0.0..38.0, (0.06, 0.0));
        for at in rig.arrivals(0.5, 0.0..38.0) {
            rig.request(app, at, 0.03, 0.0);
            (0..30).for_each(|asset| rig.request(app, at + 0.1 + f64::from(asset) / 1000.0, 0.0005, 0.0));
        }
    }
    rig.score(8.0, 1.0)
}

fn shifting_mix(seed: u64, dispatchers: usize, server: Server) -> Score {
    let mut rig = Rig::with_crowd(seed, &SMALL_NODES, dispatchers);
    rig.deploy("shop", 1.0, server);
    for (turn, cpu) in (0..6).map(f64::from).zip([0.04, 0.002].into_iter().cycle()) {
        rig.alike("shop", 0.45 / cpu, 6.0 * turn..6.0 * turn + 6.0, (cpu, 0.0));
    }
    rig.score(8.0, 1.0)
}

fn doubling(seed: u64, dispatchers: usize, server: Server) -> Score {
    let mut rig = Rig::with_crowd(seed, &SMALL_NODES, dispatchers);
    rig.deploy("shop", 1.0, Server { workers: server.workers.saturating_mul(2), ..server });
    rig.alike("shop", 80.0, 0.0..18.0, (0.001, 0.1));
    rig.alike("shop", 160.0, 18.0..38.0, (0.001, 0.1));
    rig.score(8.0, 1.0)
}

fn overload(seed: u64, dispatchers: usize, server: Server) -> Score {
    let mut rig = Rig::with_crowd(seed, &SMALL_NODES, dispatchers);
    for (app, priority) in [("a", 1.0), ("b", 5.0), ("c", 25.0)] {
        rig.deploy(app, priority, server);
        rig.uneven(app, 0.45, 0.0..38.0);
    }
    rig.score(8.0, 1.0)
}

fn crowded(seed: u64, dispatchers: usize, server: Server) -> Score {
    let mut rig = Rig::with_crowd(seed, &[(0.3, 6 * 64 + 24); 3], dispatchers);
    for app in (0..12).map(|index| format!("a{index}")) {
        rig.deploy(&app, 1.0, server);
        rig.uneven(&app, 0.012, 0.0..38.0);
    }
    for (turn, start) in [8.0, 18.0, 28.0].into_iter().enumerate() {
        rig.uneven(&format!("a{}", (seed as usize + 5 * turn) % 12), 0.54, start..start + 10.0);
    }
    rig.score(8.0, 1.0)
}

#[test]
#[ignore]
fn survey() {
    let all: [(&str, fn(u64, usize, Server) -> Score); 6] = [
        ("uneven", uneven),
        ("pages", pages),
        ("mix", shifting_mix),
        ("waiting", doubling),
        ("overload", overload),
        ("crowded", crowded),
    ];
    let only = std::env::var("ONLY").unwrap_or_default();
    let seeds: u64 = std::env::var("SEEDS").map_or(8, |it| it.parse().unwrap());
    for (label, run) in all.into_iter().filter(|(label, _)| label.contains(&only)) {
        for (dispatchers, kind, server) in
            [(1, "pool", Server::pool(2)), (3, "pool", Server::pool(2)), (1, "threaded", Server::THREADED)]
        {
            if std::env::var("KIND").is_ok_and(|it| it != format!("{dispatchers}{kind}")) {
                continue;
            }
            let scores: Vec<_> = (1..=seeds).map(|seed| run(seed, dispatchers, server)).collect();
            let mean = |of: fn(&Score) -> f64| scores.iter().map(of).sum::<f64>() / seeds as f64;
            println!(
                "{label:9} {dispatchers} {kind:9} lost {:6.3}% (worst {:6.3}%) unserved {:6.1} p50 {:4.0} p99 {:4.0} starts {:.1}",
                mean(|it| it.lost * 100.0),
                scores.iter().map(|it| it.lost * 100.0).fold(0.0, f64::max),
                mean(|it| it.unserved as f64),
                mean(|it| it.p50 * 1e3),
                mean(|it| it.p99.min(5.0) * 1e3),
                mean(|it| it.starts.into())
            );
        }
    }
    let _ = name("a");
}
