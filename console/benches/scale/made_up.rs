//! A busy cluster of any size, in which one application in 50 is short and one in 50 has no node that could run it.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use bourse_mesh::StandIn;
use bourse_protocol::{
    App, Backlog, Catalogue, Cause, Cores, DemandReport, DispatcherReport, Grant, InstanceId, InstanceReport,
    InstanceState, Manifest, Member, Mib, NodeReport, Obstacle, Reason, Replies, Report, Resources, Revision, Role,
    Rps, RuntimeKind, RuntimeTerms, SecretKey, Trade,
};
use jiff::Timestamp;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const INSTANCES_EACH: usize = 3;
/// As many as a trader keeps.
const TRADES_EACH: usize = 32;
const CPU_MS: f64 = 10.0;
const REVISION: Revision = Revision(u64::MAX);

pub fn manifest(number: usize) -> String {
    let requires = if number % 50 == 49 { "requires.gpu = 'yes'" } else { "" };
    format!("[app.app-{number}]\nhosts = '{number}.example.org'\nmemory = '1G'\nprocess.command = './s'\n{requires}")
}

pub fn cluster(nodes: usize, apps: usize) -> Result<StandIn> {
    let mut rng = StdRng::seed_from_u64(1);
    let keys: Vec<_> = (0..=nodes).map(|_| SecretKey::from_seed(rng.random())).collect();
    let ids: Vec<_> = keys.iter().map(|key| key.public().member_id()).collect();
    let runtime = RuntimeTerms { kind: RuntimeKind::Process, overhead: Mib(0), unenforced: None, weak_isolation: None };
    let capacity = Resources { cpu: Cores(16.0), memory: Mib(32 << 10) };
    let mut reports = vec![NodeReport { capacity, runtimes: vec![runtime], ..NodeReport::default() }; nodes];
    let (mut catalogue, mut dispatcher) = (Catalogue::default(), DispatcherReport::default());

    for number in 0..apps {
        let (app, spec) = Manifest::parse(&manifest(number), Path::new("/"))?.apps.pop_first().expect("it has one");
        let (demand, is_short) = (rng.random_range(0.0..400.0), number % 50 == 0);
        let cpu = Cores(demand * CPU_MS / 1000.0 / INSTANCES_EACH as f64);
        let mut targets = Vec::new();
        for _ in 0..if spec.requires.is_empty() { INSTANCES_EACH } else { 0 } {
            let (id, node) = (InstanceId(rng.random()), &mut reports[rng.random_range(0..nodes)]);
            targets.push(id);
            node.obstacles.extend(is_short.then(|| Obstacle { app: app.clone(), cause: Cause::NoCpu }));
            node.instances.push(InstanceReport {
                id,
                app: app.clone(),
                revision: REVISION,
                state: InstanceState::Ready,
                address: Some(([192, 0, 2, 1], 20_000).into()),
                weight: rng.random(),
                grant: Grant { cpu, cpu_weight: 100, memory: Mib(1024) },
                cpu_used: cpu * 0.7,
                working_set: Mib(700),
                cpu_ms_per_request: Some(CPU_MS),
                age: Duration::from_secs(600),
                reason: Reason::Overflow { seller: ids[rng.random_range(0..nodes)] },
            });
        }
        dispatcher.apps.push(DemandReport {
            app: app.clone(),
            revision: REVISION,
            routing: spec.routing(),
            demand: Rps(demand),
            unserved: Rps(if is_short { demand / 4.0 } else { 0.0 }),
            abandoned: Rps(0.0),
            backlog: if is_short { Backlog::Some } else { Backlog::None },
            targets,
            replies: Some(Replies { count: 1000, errors: 0, p50_ms: 11.0, p90_ms: 15.0, p99_ms: 40.0 }),
            waiting: None,
        });
        catalogue.apps.insert(app.clone(), App::new(app, REVISION, spec).into());
    }
    for (node, &seller) in reports.iter_mut().zip(&ids) {
        for (number, instance) in (1..).zip(node.instances.iter().cycle().take(TRADES_EACH)) {
            let (app, buyer) = (instance.app.clone(), ids[rng.random_range(0..nodes)]);
            let reason = Reason::Balance { seller };
            node.trades.push(Trade { number, at: Timestamp::now(), app, buyer, share: 0.2, reason });
        }
    }

    let nodes = reports.into_iter().map(|report| (Role::Node, Report::Node(report)));
    let reports = nodes.chain([(Role::Dispatcher, Report::Dispatcher(dispatcher))]);
    let members = keys.into_iter().zip(reports).enumerate().map(|(number, (key, (role, report)))| {
        let (id, address) = (ids[number], ([192, 0, 2, 1], 7400).into());
        (Member { id, name: format!("node-{number}"), role, address, boot: 1, up: true }, key, report)
    });
    Ok(StandIn::new(members.collect(), catalogue))
}
