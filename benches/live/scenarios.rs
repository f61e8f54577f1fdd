//! The six made-up workloads of the duel.

use std::ops::Range;

use bourse_lab::arrivals;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::index;

use crate::cost::Cost;
use crate::workload::{App, Request, Server, Workload};

/// Slots on each node, where memory is not the point.
const AMPLE: usize = 8;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Scenario {
    /// One application whose requests differ in cost
    Uneven,
    /// Page loads, each a document and then a burst of small files
    Pages,
    /// A steady load that turns from many cheap requests to few dear ones, and back
    Shifting,
    /// Requests that wait on a database, and whose rate doubles
    Waiting,
    /// Three priorities that want more than there is
    Overload,
    /// Little memory, and load that moves between applications
    Crowded,
}

/// What a scenario is fitted to.
pub struct Setting {
    pub server: Server,
    pub nodes: usize,
    /// Of the whole cluster, in cores.
    pub whole_cpu: f64,
    /// What counts as a load of 100%, except in an overload. It may be less, to make the scenarios lighter.
    pub cpu: f64,
    pub scored: Range<f64>,
}

impl Setting {
    fn workload(&self, apps: usize, slots: usize) -> Workload {
        Workload::new((0..apps).map(|number| App::new(number, self.server)).collect(), slots, self.scored.clone())
    }
}

impl Scenario {
    pub fn draw(self, setting: &Setting, random: &mut StdRng) -> Workload {
        match self {
            Self::Uneven => uneven(setting, random),
            Self::Pages => pages(setting, random),
            Self::Shifting => shifting(setting, random),
            Self::Waiting => waiting(setting, random),
            Self::Overload => overload(setting, random),
            Self::Crowded => crowded(setting, random),
        }
    }
}

fn uneven(setting: &Setting, random: &mut StdRng) -> Workload {
    let mut workload = setting.workload(1, AMPLE);
    workload.add(random, 0, 0.7 * setting.cpu, &Cost::uneven(0.006), workload.whole());
    workload
}

fn pages(setting: &Setting, random: &mut StdRng) -> Workload {
    const DOCUMENT: f64 = 0.02;
    const FILE: f64 = 0.0015;
    const FILES: u32 = 24;
    /// When the browser asks for each file, from when it asked for the document.
    const FILES_DUE: Range<f64> = 0.08..0.12;

    let mut workload = setting.workload(2, AMPLE);
    let pages_per_second = 0.15 * setting.cpu / (DOCUMENT + FILE * f64::from(FILES));
    let search = Cost::fixed(0.045);
    for app in 0..workload.apps.len() {
        for due in arrivals(random, pages_per_second, workload.whole()) {
            workload.requests.push(Request { due, app, cpu: DOCUMENT, wait: 0.0 });
            for _ in 0..FILES {
                workload.requests.push(Request {
                    due: due + random.random_range(FILES_DUE),
                    app,
                    cpu: FILE,
                    wait: 0.0,
                });
            }
        }
        workload.add(random, app, 0.1 * setting.cpu, &search, workload.whole());
    }
    workload
}

fn shifting(setting: &Setting, random: &mut StdRng) -> Workload {
    let mut workload = setting.workload(1, AMPLE);
    let costs = [Cost::fixed(0.003), Cost::fixed(0.035)];
    for (phase, cost) in workload.phases(8).into_iter().zip(costs.iter().cycle()) {
        workload.add(random, 0, 0.55 * setting.cpu, cost, phase);
    }
    workload
}

fn waiting(setting: &Setting, random: &mut StdRng) -> Workload {
    const WORKERS: usize = 6;
    // Memory is full with an instance of each application on each node.
    let mut workload = setting.workload(3, 3);
    for app in &mut workload.apps {
        app.workers = WORKERS;
    }
    let cost = Cost::fixed(0.003).then_waiting(0.2);
    // The CPU that an application uses while all its workers are busy, with an instance on each node.
    let full = (setting.nodes * WORKERS) as f64 * cost.mean() / (cost.mean() + cost.wait);
    for (phase, busy) in workload.phases(2).into_iter().zip([0.65, 1.3]) {
        workload.add(random, 0, busy * full, &cost, phase);
    }
    for quiet in 1..workload.apps.len() {
        workload.add(random, quiet, 0.1 * full, &cost, workload.whole());
    }
    workload
}

fn overload(setting: &Setting, random: &mut StdRng) -> Workload {
    let mut workload = setting.workload(3, AMPLE);
    let cost = Cost::uneven(0.006);
    for (app, (priority, load)) in [(1, 0.55), (4, 0.45), (16, 0.4)].into_iter().enumerate() {
        workload.apps[app].priority = priority;
        workload.add(random, app, load * setting.whole_cpu, &cost, workload.whole());
    }
    workload
}

fn crowded(setting: &Setting, random: &mut StdRng) -> Workload {
    const TURNS: usize = 4;
    let apps = 3 * setting.nodes;
    let mut workload = setting.workload(apps, 4);
    let cost = Cost::uneven(0.006);
    for app in 0..apps {
        workload.add(random, app, 0.15 * setting.cpu / apps as f64, &cost, workload.whole());
    }
    for (phase, busy) in workload.phases(TURNS).into_iter().zip(index::sample(random, apps, TURNS)) {
        workload.add(random, busy, 0.55 * setting.cpu, &cost, phase);
    }
    workload
}
