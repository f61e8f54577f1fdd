//! Joins the proxy to the market.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bourse_market::ledger::Presumed;
use bourse_market::{Router, RouterAction};
use bourse_mesh::{Event, Mesh, MeshConfig};
use bourse_protocol::{DispatcherReport, Message, Moment, Report, Route};
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;
use tokio_util::task::AbortOnDropHandle;

use crate::acme::{Acme, Deposit};
use crate::{AcmeConfig, CertificateFolders, Limits, Proxy, ProxyConfig, Routes, saved, sharing};

const ROUTES_FILE: &str = "routes.json";
/// The least time between two saves of the routes, and what each route adds to it, so that saving stays a small cost.
const SAVE_GAP: Duration = Duration::from_millis(500);
const SAVE_GAP_PER_ROUTE: Duration = Duration::from_millis(3);
/// Saved routes that are older lead nowhere, since their ports may have gone to other applications.
const SAVED_LIFE: Duration = Duration::from_secs(600);
/// How often routes are saved although they have not changed, to show that they still hold.
const SAVE_REFRESH: Duration = Duration::from_secs(60);

pub struct Config {
    pub mesh: MeshConfig,
    pub proxy: ProxyConfig,
    pub limits: Limits,
    pub certificate_folders: Vec<PathBuf>,
    pub acme: Option<AcmeConfig>,
}

/// Serves until `stop`, then drains and leaves the cluster.
pub async fn run(config: Config, stop: impl Future<Output = ()>) -> Result<()> {
    let certificates = config.proxy.certificates.clone();
    let _reloading = match config.certificate_folders {
        folders if folders.is_empty() => None,
        folders => Some(CertificateFolders::load(folders, certificates.clone())?.watch()),
    }
    .map(|watching| AbortOnDropHandle::new(tokio::spawn(watching)));

    let data_dir = config.mesh.data_dir.clone();
    let (mesh, events) = Mesh::start(config.mesh).await?;
    let acme = config.acme.map(|acme| Acme::new(acme, &data_dir, mesh.clone(), certificates)).transpose()?;
    let routes_file = data_dir.join(ROUTES_FILE);
    let last_routes = last_routes(&routes_file);
    let presumed = Presumed::new(last_routes.iter().map(|route| route.app.clone()));
    let mut router = Router::new(Moment::default(), mesh.member().id, mesh.member().boot, last_routes);
    let routes = Routes::new(config.limits);
    act(&mut router, &mesh, &routes);

    let proxy = match Proxy::start(config.proxy, routes.clone()) {
        Ok(proxy) => proxy,
        Err(error) => {
            mesh.leave().await;
            return Err(error);
        }
    };
    for (what, address) in [("metrics", proxy.metrics), ("HTTPS", proxy.https), ("HTTP", Some(proxy.http))] {
        address.inspect(|address| tracing::info!("serving {what} on {address}"));
    }

    let _sharing = AbortOnDropHandle::new(tokio::spawn(sharing::share(mesh.clone(), routes.clone())));
    let mut daemon = Daemon {
        presumed,
        router,
        acme,
        began: Instant::now(),
        http: proxy.http,
        mesh,
        events,
        routes,
        routes_file,
        unsaved: true,
        next_save: Instant::now(),
        saving: None,
    };
    // The instances must go on hearing that they are in use until the last request has ended.
    let drained = async {
        stop.await;
        tracing::info!("draining");
        proxy.drain().await;
    };
    daemon.serve_until(drained).await?;
    daemon.finish().await
}

fn last_routes(file: &Path) -> Vec<Route> {
    let mut routes: Vec<Route> = saved::load(file).unwrap_or_default();
    let age = file.metadata().and_then(|file| file.modified()).ok().and_then(|saved| saved.elapsed().ok());
    if age.is_none_or(|age| age > SAVED_LIFE) {
        routes.iter_mut().for_each(|route| route.targets.clear());
    }
    routes
}

/// Does what the router asks, and returns whether a route changed.
fn act(router: &mut Router, mesh: &Mesh, routes: &Routes) -> bool {
    let mut changes = Vec::new();
    while let Some(action) = router.poll_action() {
        match action {
            RouterAction::Send { to, message } => mesh.send(to, message),
            RouterAction::SetRoute(route) => changes.push((route.app.name.clone(), Some(route))),
            RouterAction::RemoveRoute(app) => changes.push((app, None)),
        }
    }
    let changed = !changes.is_empty();
    routes.update(changes);
    changed
}

struct Daemon {
    presumed: Presumed,
    router: Router,
    acme: Option<Acme>,
    began: Instant,
    http: std::net::SocketAddr,
    mesh: Mesh,
    events: mpsc::Receiver<Event>,
    routes: Arc<Routes>,
    routes_file: PathBuf,
    unsaved: bool,
    next_save: Instant,
    saving: Option<JoinHandle<()>>,
}

impl Daemon {
    async fn serve_until(&mut self, end: impl Future<Output = ()>) -> Result<()> {
        let mut end = std::pin::pin!(end);
        let mut deposits = Deposit::incoming(self.mesh.clone());
        let mut ticks = tokio::time::interval(Router::PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = &mut end => return Ok(()),
                Some(event) = self.events.recv() => self.handle(event)?,
                Some(deposit) = deposits.next() => drop(tokio::spawn(deposit.settle(self.acme.as_mut()))),
                _ = ticks.tick() => {
                    self.router.handle_traffic(self.now(), self.routes.take_traffic());
                    self.unsaved |= act(&mut self.router, &self.mesh, &self.routes);
                    self.with_acme(|acme| acme.tick(Instant::now()));
                    if Instant::now() >= self.next_save && self.saving.as_ref().is_none_or(JoinHandle::is_finished) {
                        self.save();
                    }
                }
            }
            self.unsaved |= act(&mut self.router, &self.mesh, &self.routes);
        }
    }

    fn now(&self) -> Moment {
        Moment(self.began.elapsed())
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        let now = self.now();
        match event {
            Event::Roster(roster) => {
                if !roster.nodes().is_empty() {
                    self.routes.set_known();
                }
                self.with_acme(|acme| acme.handle_roster(roster.clone()));
                self.router.handle_roster(now, roster);
            }
            Event::Catalogue(_) => {
                let catalogue = self.mesh.consult(|ledger| self.presumed.complete(ledger));
                self.with_acme(|acme| acme.handle_catalogue(&catalogue));
                self.router.handle_catalogue(now, catalogue);
            }
            Event::Message { from, message: Message::Acme(message) } => {
                self.with_acme(|acme| acme.handle_message(from, message))
            }
            Event::Message { from, message: Message::InFlight(in_flight) } => {
                if self.mesh.roster().dispatchers().contains(&from) {
                    self.routes.handle_in_flight(from, &in_flight);
                }
            }
            Event::Message { from, message } => self.router.handle_message(now, from, message),
            Event::ReportWanted(answer) => drop(answer.send(self.report())),
            Event::Expelled(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn with_acme(&mut self, act: impl FnOnce(&mut Acme)) {
        self.acme.as_mut().map(act);
    }

    fn report(&self) -> Report {
        let mut apps = self.router.report();
        for demand in &mut apps {
            (demand.replies, demand.waiting) = self.routes.recent(&demand.app);
        }
        Report::Dispatcher(DispatcherReport { http: Some(self.http), apps, unreachable: self.router.unreachable() })
    }

    fn save(&mut self) {
        if !self.router.is_holding_back() && (self.unsaved || self.next_save.elapsed() > SAVE_REFRESH) {
            self.unsaved = false;
            let (file, routes) = (self.routes_file.clone(), self.routes.snapshot());
            self.next_save = Instant::now() + SAVE_GAP + SAVE_GAP_PER_ROUTE * routes.len() as u32;
            self.saving = Some(tokio::task::spawn_blocking(move || {
                saved::save(&file, &routes).unwrap_or_else(|error| tracing::warn!("{error:#}"));
            }));
        }
    }

    async fn finish(mut self) -> Result<()> {
        if let Some(saving) = self.saving.take() {
            saving.await.context("saving the routes")?;
        }
        self.mesh.leave().await;
        if self.router.is_holding_back() { Ok(()) } else { saved::save(&self.routes_file, &self.routes.snapshot()) }
    }
}
