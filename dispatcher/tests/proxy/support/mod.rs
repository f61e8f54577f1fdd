//! A proxy, instances and clients, all on loopback.

mod backend;
mod client;
pub mod raw;
mod tls;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bourse_dispatcher::{BalancerLimits, Limits, Proxy, ProxyConfig, Routes};
use bourse_protocol::{App, AppSpec, InstanceId, MemberId, Mib, ProcessSpec, Program, Revision, Route, Target};

pub use self::backend::*;
pub use self::client::*;
pub use self::tls::*;

pub const DEADLINE: Duration = Duration::from_secs(60);

pub struct Dispatcher {
    pub routes: Arc<Routes>,
    pub proxy: Proxy,
    pub address: SocketAddr,
}

impl Dispatcher {
    pub fn start(route: Route) -> Self {
        Self::with(route, Limits::default(), |_| {})
    }

    pub fn with(route: Route, limits: Limits, configure: impl FnOnce(&mut ProxyConfig)) -> Self {
        let routes = Routes::new(limits);
        let mut config = ProxyConfig {
            threads: NonZeroUsize::new(2).unwrap(),
            metrics: Some(any_port()),
            ..ProxyConfig::new(any_port())
        };
        configure(&mut config);
        let proxy = Proxy::start(config, routes.clone()).unwrap();
        let dispatcher = Self { routes, address: proxy.http, proxy };
        dispatcher.set(route);
        dispatcher
    }

    pub fn set(&self, route: Route) {
        self.routes.update([(route.app.name.clone(), Some(route))]);
    }

    pub async fn connect(&self) -> Client {
        Client::connect(self.address).await
    }

    /// Takes the counts, and says whether they keep `backend` running.
    pub fn uses(&self, backend: &Backend) -> bool {
        let traffic = self.routes.take_traffic();
        traffic.iter().flat_map(|app| &app.instances).any(|counted| counted.instance == backend.id() && counted.in_use)
    }

    /// The sum of the series whose lines begin with `prefix`.
    pub async fn metric(&self, prefix: &str) -> f64 {
        let text = Client::connect(self.proxy.metrics.unwrap()).await.get("/metrics").await.text;
        let lines = text.lines().filter(|line| line.starts_with(prefix));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.connect().await.get(path).await
    }
}

pub fn balancing(configure: impl FnOnce(&mut BalancerLimits)) -> Limits {
    let mut limits = Limits::default();
    configure(&mut limits.balancer);
    limits
}

pub fn any_port() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

/// The route of `shop`, at `shop.test`.
pub fn route(targets: impl IntoIterator<Item = Target>) -> Route {
    route_of("shop", targets, |_| {})
}

pub fn route_of(name: &str, targets: impl IntoIterator<Item = Target>, configure: impl FnOnce(&mut AppSpec)) -> Route {
    let mut spec = AppSpec::new(Mib(64), Program::Process(ProcessSpec::default()));
    spec.hosts = vec![format!("{name}.test")];
    configure(&mut spec);
    let app = Arc::new(App::new(name.parse().unwrap(), Revision(1), spec));
    Route { app, targets: targets.into_iter().collect(), expecting: false }
}

pub fn target(address: SocketAddr, share: f64) -> Target {
    let instance = InstanceId(address.port().into());
    Target {
        instance,
        node: MemberId(1),
        address,
        interface: None,
        share,
        rate: None,
        cpu: Default::default(),
        draining: false,
    }
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(DEADLINE, waiting).await.unwrap_or_else(|_| panic!("timed out waiting until {what}"));
}
