use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bourse_control::View;
use bourse_mesh::{Survey, revision};
use bourse_protocol::*;
use jiff::Timestamp;

pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub fn manifest(name: &str, settings: &str) -> Manifest {
    let memory = if settings.contains("memory") { "" } else { "memory = '256MiB'" };
    let text = format!("[app.{name}]\nhosts = '{name}'\nprocess.command = './server'\n{memory}\n{settings}");
    Manifest::parse(&text, Path::new("/")).unwrap()
}

/// Nodes `n1`, `n2`... of 2 cores and 1 GiB, and a dispatcher. Every request costs 10 ms.
#[derive(Default)]
pub struct Fixture {
    pub catalogue: Catalogue,
    pub nodes: Vec<NodeReport>,
    pub dispatcher: DispatcherReport,
    pub other_dispatchers: Vec<DispatcherReport>,
    pub silent: Vec<&'static str>,
}

impl Fixture {
    pub fn new(nodes: usize) -> Self {
        let process =
            RuntimeTerms { kind: RuntimeKind::Process, overhead: Mib(0), unenforced: None, weak_isolation: None };
        let capacity = Resources { cpu: Cores(2.0), memory: Mib(1024) };
        Self {
            nodes: vec![NodeReport { capacity, runtimes: vec![process], ..Default::default() }; nodes],
            ..Self::default()
        }
    }

    pub fn apply(&mut self, name: &str, settings: &str) -> &mut App {
        let (name, spec) = manifest(name, settings).apps.pop_first().unwrap();
        let app = Arc::new(App::new(name.clone(), revision(&spec), spec));
        Arc::make_mut(self.catalogue.apps.entry(name).insert_entry(app).into_mut())
    }

    pub fn app(&self, name: &str) -> &App {
        &self.catalogue.apps[&name.parse().unwrap()]
    }

    pub fn run(&mut self, app: &str, node: usize, state: InstanceState, weight: f64) -> InstanceId {
        let instance = InstanceReport {
            id: InstanceId(self.nodes.iter().map(|node| node.instances.len() as u64).sum()),
            app: self.app(app).name.clone(),
            revision: self.app(app).revision,
            state,
            address: None,
            weight,
            grant: Grant { cpu: Cores(1.0), cpu_weight: 100, memory: Mib(256) },
            cpu_used: Cores(0.5),
            working_set: Mib(100),
            cpu_ms_per_request: Some(10.0),
            age: Duration::ZERO,
            reason: Reason::Minimum,
        };
        let id = instance.id;
        self.nodes[node - 1].instances.push(instance);
        id
    }

    pub fn route(&mut self, app: &str, demand: f64, unserved: f64, targets: &[InstanceId]) {
        let App { name, revision, spec, .. } = self.app(app).clone();
        let (demand, unserved, targets) = (Rps(demand), Rps(unserved), targets.to_vec());
        self.dispatcher.apps.retain(|route| route.app != name);
        self.dispatcher.apps.push(DemandReport {
            app: name,
            revision,
            routing: spec.routing(),
            demand,
            unserved,
            abandoned: Rps(0.0),
            backlog: Backlog::None,
            targets,
            replies: None,
            waiting: None,
        });
    }

    pub fn hinder(&mut self, app: &str, node: usize, cause: Cause) {
        self.nodes[node - 1].obstacles = vec![Obstacle { app: app.parse().unwrap(), cause }];
    }

    pub fn view(&self) -> View {
        let nodes =
            self.nodes.iter().zip(1..).map(|(node, n)| (format!("n{n}"), Role::Node, Report::Node(node.clone())));
        let dispatchers = [&self.dispatcher].into_iter().chain(&self.other_dispatchers).zip(1..);
        let dispatchers =
            dispatchers.map(|(it, n)| (format!("d{n}"), Role::Dispatcher, Report::Dispatcher(it.clone())));
        let (mut members, mut reports) = (Vec::new(), std::collections::BTreeMap::new());
        for ((name, role, report), id) in nodes.chain(dispatchers).zip((1..).map(MemberId)) {
            reports.extend((!self.silent.contains(&&*name)).then_some((id, report)));
            members.push(Member { id, name, role, address: ([127, 0, 0, 1], 1).into(), boot: 1, up: true });
        }
        let roster = Arc::new(members.into_iter().collect());
        View::new(Survey { roster, catalogue: Arc::new(self.catalogue.clone()), reports }, NOW)
    }
}
