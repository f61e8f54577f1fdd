//! A dispatcher's router alone, with the test in the place of nodes and clients.

use std::sync::Arc;
use std::time::Duration;

use bourse_market::{Router, RouterAction};
use bourse_protocol::{
    App, AppSpec, AppTraffic, Endpoint, Holding, Holdings, InstanceId, InstanceState, Member, MemberId, Message, Mib,
    Moment, ProcessSpec, Program, Revision, Role, Route, Sequence, Target,
};

struct Bench {
    router: Router,
    now: Moment,
    node: MemberId,
    messages: u64,
}

impl Bench {
    /// `last` is what it had saved of each application: nothing, or a port on the one node.
    fn new(last: impl IntoIterator<Item = (String, Option<u16>)>) -> Self {
        let (node, now) = (MemberId(1), Moment::default());
        let route = |(name, port): (String, Option<u16>)| {
            let spec = AppSpec::new(Mib(64), Program::Process(ProcessSpec::default()));
            let targets = port.map(endpoint).map(|Endpoint { instance, address, .. }| Target {
                instance,
                node,
                address,
                interface: None,
                share: 1.0,
                rate: None,
                cpu: Default::default(),
                draining: false,
            });
            let app = Arc::new(App::new(name.parse().unwrap(), Revision(1), spec));
            Route { app, targets: targets.into_iter().collect(), expecting: false }
        };
        let mut router = Router::new(now, MemberId(0), 1, last.into_iter().map(route).collect());
        let member =
            Member { id: node, name: "n1".into(), role: Role::Node, address: endpoint(0).address, boot: 1, up: true };
        router.handle_roster(now, Arc::new([member].into_iter().collect()));
        Self { router, now, node, messages: 0 }
    }

    fn hear(&mut self, held: impl IntoIterator<Item = (String, u16)>) {
        let holding = |(name, port): (String, u16)| Holding {
            app: name.parse().unwrap(),
            weight: 1.0,
            rate: None,
            cpu: Default::default(),
            expecting: false,
            endpoints: vec![endpoint(port)],
        };
        let holdings = held.into_iter().map(holding).collect();
        self.messages += 1;
        let message = Message::Holdings(Holdings { sequence: Sequence { boot: 1, count: self.messages }, holdings });
        self.router.handle_message(self.now, self.node, message);
    }

    /// One period of traffic for `shop`.
    fn count(&mut self, arrived: f64, refused: f64) -> Vec<RouterAction> {
        self.now = self.now + Router::PERIOD;
        let traffic = AppTraffic::unqueued("shop".parse().unwrap(), arrived, refused, Vec::new());
        self.router.handle_traffic(self.now, vec![traffic]);
        std::iter::from_fn(|| self.router.poll_action()).collect()
    }

    /// The ports that `shop` is routed to at any time in a while.
    fn ports_within(&mut self, time: Duration) -> Vec<u16> {
        let periods = time.div_duration_f64(Router::PERIOD) as usize;
        let routes = (0..periods).flat_map(|_| self.count(1.0, 0.0)).filter_map(|action| match action {
            RouterAction::SetRoute(route) if route.app.name.as_str() == "shop" => Some(route.targets),
            _ => None,
        });
        routes.flatten().map(|target| target.address.port()).collect()
    }

    fn shown(&self) -> f64 {
        self.router.report()[0].demand.0
    }
}

fn endpoint(port: u16) -> Endpoint {
    let (instance, address) = (InstanceId(port.into()), ([10, 0, 0, 1], port).into());
    Endpoint { instance, address, state: InstanceState::Ready, interface: None }
}

/// The rate of `shop` that the node is told.
fn told(actions: &[RouterAction]) -> Option<f64> {
    actions.iter().find_map(|action| match action {
        RouterAction::Send { message: Message::Demand(demand), .. } => Some(demand.apps.last()?.rate.0),
        _ => None,
    })
}

#[test]
fn a_saved_route_is_used_only_if_no_node_says_better() {
    let restarted = || Bench::new([("shop".into(), Some(1)), ("blog".into(), None)]);
    let (moment, long) = (Duration::from_secs(1), Duration::from_secs(10));
    assert_eq!(restarted().ports_within(long), [1]);

    // The port has gone to another application, and the node says so or, having been set up anew, its successor does.
    for successor in [None, Some(MemberId(7))] {
        let mut bench = restarted();
        assert!(bench.ports_within(moment).is_empty());
        bench.node = successor.unwrap_or(bench.node);
        bench.hear([("blog".into(), 1)]);
        assert!(bench.ports_within(long).is_empty());
    }
}

#[test]
fn new_holdings_set_only_the_routes_that_they_change() {
    let mut bench = Bench::new(["a", "b", "c", "d", "e"].map(|name| (name.into(), None)));
    bench.count(0.0, 0.0);
    let mut changes = |held: &[(&str, u16)]| {
        bench.hear(held.iter().map(|&(name, port)| (name.into(), port)));
        let routes = std::iter::from_fn(|| bench.router.poll_action()).map(|action| {
            let RouterAction::SetRoute(route) = action else { panic!("{action:?}") };
            format!("{}{:?}", route.app.name, route.targets.iter().map(|it| it.address.port()).collect::<Vec<_>>())
        });
        routes.collect::<Vec<_>>()
    };
    assert_eq!(changes(&[("e", 5), ("a", 1), ("c", 3), ("c", 3), ("d", 4)]), ["a[1]", "c[3]", "d[4]", "e[5]"]);
    assert_eq!(changes(&[("b", 2), ("c", 3), ("d", 6)]), ["a[]", "b[2]", "d[6]", "e[]"]);
}

#[test]
fn a_trickle_is_shown_as_it_is_and_a_surge_at_once() {
    let mut bench = Bench::new([("shop".into(), None)]);
    bench.hear([("shop".into(), 1)]);
    for period in 0..1000 {
        bench.count(f64::from(period % 17 == 0), 0.0);
        assert!((0.15..0.55).contains(&bench.shown()), "{} in period {period}", bench.shown());
    }
    assert_eq!(told(&bench.count(100.0, 0.0)), Some(500.0));
    assert_eq!(bench.shown(), 500.0);
    for arrived in [100.0, 0.0] {
        for _ in 0..10 {
            bench.count(arrived, 0.0);
        }
    }
    assert_eq!(bench.shown(), 0.0);
}

#[test]
fn with_many_holdings_news_waits_unless_requests_go_unserved() {
    let names = || (1..20_000).map(|app| format!("app{app}")).chain(["shop".into()]);
    let mut bench = Bench::new(names().map(|name| (name, None)));
    bench.hear(names().zip(1..));
    let sent = (1..=10).filter_map(|period| told(&bench.count(f64::from(period) * 100.0, 0.0))).count();
    assert_eq!(sent, 2);
    assert!((11..15).all(|period| told(&bench.count(f64::from(period) * 100.0, 1.0)).is_some()));
}
