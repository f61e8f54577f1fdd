//! Times the status and every page on a made-up survey of 1,000 nodes and 5,000 applications.
//!
//! It leaves out the mesh, whose survey has a benchmark of its own. Given a folder, it saves the pages there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::body::{Body, to_bytes};
use axum::http::Request;
use bourse_console::Console;
use bourse_control::{Cluster, Error, Event, LogLine, View};
use bourse_mesh::Survey;
use bourse_protocol::{
    App, AppName, Catalogue, Change, Cores, DemandReport, DispatcherReport, Grant, InstanceId, InstanceReport,
    InstanceState, Manifest, Member, MemberId, Mib, NodeReport, Reason, Report, Resources, Revision, Role, Roster, Rps,
    RuntimeKind, RuntimeTerms, Subject, Trade, Version,
};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const NODES: usize = 1000;
const APPS: usize = 5000;
const INSTANCES_EACH: usize = 3;
const ROUNDS: u32 = 3;
const PATHS: [&str; 10] = [
    "/",
    "/apps",
    "/apps?q=app-12&sort=Req%2Fs",
    "/apps/app-0100?priority=50",
    "/nodes?sort=CPU+used",
    "/nodes/node-0100",
    "/market",
    "/events",
    "/api/v1/status",
    "/metrics",
];

struct MadeUp {
    roster: Arc<Roster>,
    catalogue: Arc<Catalogue>,
    reports: BTreeMap<MemberId, Report>,
}

impl MadeUp {
    fn new() -> Result<Self> {
        let mut rng = StdRng::seed_from_u64(1);
        let describe = |n| format!("[app.app-{n:04}]\nhosts='{n}.example.org'\nmemory='1G'\nprocess.command='./s'\n");
        let manifest = Manifest::parse(&(0..APPS).map(describe).collect::<String>(), Path::new("/"))?;
        let apps =
            manifest.apps.into_iter().map(|(name, spec)| (name.clone(), App::new(name, Revision(1), spec).into()));
        let catalogue = Catalogue { apps: apps.collect(), ..Catalogue::default() };

        let runtime =
            RuntimeTerms { kind: RuntimeKind::Process, overhead: Mib(0), unenforced: None, weak_isolation: None };
        let capacity = Resources { cpu: Cores(16.0), memory: Mib(32 << 10) };
        let mut nodes = vec![NodeReport { capacity, runtimes: vec![runtime], ..NodeReport::default() }; NODES];
        let mut dispatcher = DispatcherReport::default();
        for (index, app) in catalogue.apps.keys().enumerate() {
            let (demand, cost) = (rng.random_range(0.0..400.0), 10.0);
            let cpu = Cores(demand * cost / 1000.0 / INSTANCES_EACH as f64);
            for _ in 0..INSTANCES_EACH {
                let (node, buyer) =
                    (&mut nodes[rng.random_range(0..NODES)], MemberId(rng.random_range(0..NODES as u128)));
                let (app, reason) = (app.clone(), Reason::Overflow { seller: buyer });
                let at = Timestamp::now();
                node.trades.push(Trade { number: 1, at, app: app.clone(), buyer, share: 0.2, reason: reason.clone() });
                node.instances.push(InstanceReport {
                    id: InstanceId(rng.random()),
                    app,
                    revision: Revision(1),
                    state: InstanceState::Ready,
                    address: Some(([192, 0, 2, 1], 20_000).into()),
                    weight: rng.random(),
                    grant: Grant { cpu, cpu_weight: 100, memory: Mib(1024) },
                    cpu_used: cpu * 0.7,
                    working_set: Mib(700),
                    cpu_ms_per_request: Some(cost),
                    reason,
                });
            }
            let (demand, unserved) = (Rps(demand), Rps(if index % 100 == 0 { demand / 4.0 } else { 0.0 }));
            let (app, revision) = (app.clone(), Revision(1));
            dispatcher.apps.push(DemandReport {
                app,
                revision,
                routing: 0,
                demand,
                unserved,
                targets: Vec::new(),
                replies: None,
            });
        }

        let reports = nodes.into_iter().map(Report::Node).chain([Report::Dispatcher(dispatcher)]);
        let reports: BTreeMap<_, _> = (0..).map(MemberId).zip(reports).collect();
        let member = |&id: &MemberId| {
            let role = if id.0 < NODES as u128 { Role::Node } else { Role::Dispatcher };
            Member {
                id,
                name: format!("node-{:04}", id.0),
                role,
                address: ([192, 0, 2, 1], 7400).into(),
                boot: 1,
                up: true,
            }
        };
        Ok(Self { roster: Arc::new(reports.keys().map(member).collect()), catalogue: Arc::new(catalogue), reports })
    }
}

#[async_trait::async_trait]
impl Cluster for MadeUp {
    async fn survey(&self) -> bourse_control::Result<Survey> {
        Ok(Survey { roster: self.roster.clone(), catalogue: self.catalogue.clone(), reports: self.reports.clone() })
    }

    async fn changes(&self) -> bourse_control::Result<Vec<Event>> {
        Ok(Vec::new())
    }

    async fn history(&self, _: Subject) -> Result<Vec<Version>, Error> {
        Ok(Vec::new())
    }

    async fn logs(&self, _: &AppName, _: usize) -> Result<Vec<LogLine>, Error> {
        Ok(Vec::new())
    }

    fn can_publish(&self) -> bool {
        false
    }

    async fn publish(&self, _: Vec<Change>) -> bourse_control::Result<()> {
        Err(Error::ReadOnly)
    }
}

async fn time<T>(what: &str, mut work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut outcome = work().await?;
    let cpu_time = || clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from);
    let (began, cpu_before) = (Instant::now(), cpu_time()?);
    for _ in 0..ROUNDS {
        outcome = work().await?;
    }
    println!("{what:<32} {:>8.1?}, {:>8.1?} of CPU", began.elapsed() / ROUNDS, (cpu_time()? - cpu_before) / ROUNDS);
    Ok(outcome)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let folder = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).map(PathBuf::from);
    let (cluster, data_dir) = (Arc::new(MadeUp::new()?), tempfile::tempdir()?);
    time("status from a survey", async || Ok(View::new(cluster.survey().await?, Timestamp::now()))).await?;

    let service = TowerToHyperService::new(Console::open(data_dir.path(), cluster).await?.router());
    let bearer = format!("Bearer {}", std::fs::read_to_string(data_dir.path().join("password"))?.trim());
    for (number, path) in PATHS.into_iter().enumerate() {
        let page = time(path, async || {
            let reply = service.call(Request::get(path).header("authorization", &bearer).body(Body::empty())?).await?;
            ensure!(reply.status().is_success(), "{path}: {}", reply.status());
            Ok(to_bytes(reply.into_body(), usize::MAX).await?)
        });
        let page = page.await?;
        println!("{:>32} {} KiB", "", page.len() >> 10);
        if let Some(folder) = &folder {
            std::fs::write(folder.join(format!("{number}.html")), page)?;
        }
    }
    Ok(())
}
