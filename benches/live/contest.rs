//! Plays the same requests to each side.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use bourse_lab::{Outcome, Visit, play};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::bourse::{self, Bourse};
use crate::calibration::Calibration;
use crate::hardware::Hardware;
use crate::programs::{Programs, Runtime};
use crate::replicas::{Replicas, Tuning};
use crate::score::{Score, give_up, percent};
use crate::workload::{Server, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Side {
    Bourse,
    Replicas,
}

#[derive(clap::Args)]
#[group(id = "contest")]
pub struct Options {
    /// Each figure is the mean of a run with each of these
    #[arg(long, value_delimiter = ',', default_value = "1")]
    seeds: Vec<u64>,
    /// Run this side alone
    #[arg(long)]
    side: Option<Side>,
    /// A request is lost unless it is served within this long of being due
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..=60_000))]
    deadline_ms: u64,
    #[command(flatten)]
    bourse: bourse::Options,
    #[command(flatten)]
    tuning: Tuning,
}

pub struct Contest {
    pub hardware: Hardware,
    options: Options,
    programs: Programs,
    calibrations: BTreeMap<Server, Calibration>,
}

/// The means over the seeds.
pub struct Results {
    /// What the scored requests asked of the cluster's CPU, as a part of 1.
    pub load: f64,
    pub scores: BTreeMap<Side, Score>,
}

impl Contest {
    /// Divides the cores, and installs and calibrates `servers`.
    pub async fn prepare(options: Options, runtime: Runtime, servers: &[Server]) -> Result<Self> {
        let hardware = Hardware::divide()?;
        eprintln!("{hardware}");
        let programs = Programs::install(runtime, &hardware).await?;
        let mut calibrations = BTreeMap::new();
        for &server in servers {
            let calibration = Calibration::measure(&programs, server).await?;
            eprintln!("{server:?} takes {calibration}");
            calibrations.insert(server, calibration);
        }
        Ok(Self { hardware, options, programs, calibrations })
    }

    /// Draws a workload for each seed, and plays it to each side, newly started.
    pub async fn run(&self, draw: impl Fn(&mut StdRng) -> Workload) -> Result<Results> {
        let sides = self.options.side.map_or(vec![Side::Bourse, Side::Replicas], |side| vec![side]);
        let mut runs = BTreeMap::<Side, Vec<Score>>::new();
        let mut load = 0.0;
        for &seed in &self.options.seeds {
            let mut workload = draw(&mut StdRng::seed_from_u64(seed));
            workload.requests.sort_by(|a, b| a.due.total_cmp(&b.due));
            load += self.load(&workload) / self.options.seeds.len() as f64;
            for &side in &sides {
                let outcomes = self.play_to(side, &workload).await?;
                let (score, tally) = Score::of(&workload, &outcomes, self.deadline());
                ensure!(tally.sent > 0, "no request was due in the time that is scored");
                eprintln!("seed {seed}, {side:?}: {} of the value lost; {tally:?}", percent(score.lost));
                runs.entry(side).or_default().push(score);
            }
        }
        let scores = runs.into_iter().map(|(side, scores)| (side, Score::mean(&scores))).collect();
        Ok(Results { load, scores })
    }

    async fn play_to(&self, side: Side, workload: &Workload) -> Result<Vec<Outcome>> {
        let Self { hardware, options, programs, .. } = self;
        match side {
            Side::Bourse => {
                let bourse = Bourse::start(&options.bourse, hardware, programs, workload).await?;
                self.play(workload, &bourse.dispatchers).await
            }
            Side::Replicas => {
                let mut replicas =
                    Replicas::start(hardware, programs, workload, &options.tuning, self.deadline()).await?;
                let outcomes = self.play(workload, &[replicas.address()]).await?;
                replicas.check()?;
                Ok(outcomes)
            }
        }
    }

    async fn play(&self, workload: &Workload, proxies: &[SocketAddr]) -> Result<Vec<Outcome>> {
        let mut visits = Vec::new();
        for request in &workload.requests {
            let app = &workload.apps[request.app];
            let path = self.calibrations[&app.server].path(request);
            visits.push(Visit { due: Duration::from_secs_f64(request.due), host: app.host(), path });
        }
        play(visits, proxies, give_up(self.deadline())).await
    }

    fn load(&self, workload: &Workload) -> f64 {
        let mut cpu = 0.0;
        for request in workload.requests.iter().filter(|request| workload.scored.contains(&request.due)) {
            cpu += self.calibrations[&workload.apps[request.app].server].cpu(request);
        }
        cpu / (workload.scored.end - workload.scored.start) / self.hardware.cpu()
    }

    fn deadline(&self) -> Duration {
        Duration::from_millis(self.options.deadline_ms)
    }
}
