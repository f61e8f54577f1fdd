//! One task for each instance, which sees it from its start to its end. A slow runtime holds up nothing else.

mod diagnosis;
mod job;
mod vigil;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bourse_market::{InstanceEvent, SignOfLife};
use bourse_protocol::{Grant, InstanceId, RuntimeKind, Usage};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tracing::{info, warn};

use self::vigil::Vitals;
use crate::health::{self, Health};
use crate::launches;
use crate::logs::Logs;
use crate::machines::{Guests, Reception};
use crate::runtime::{Ending, Instance, Launch, Observation, Runtime};
use crate::supplies::Supplies;

const MEASURE_EVERY: Duration = Duration::from_millis(250);
const QUICKEST_CHECK: Duration = Duration::from_millis(10);
const CHECK_EVERY: Duration = Duration::from_secs(2);

fn start_deadline(runtime: RuntimeKind) -> Duration {
    match runtime {
        RuntimeKind::Process => Duration::from_secs(60),
        RuntimeKind::Container => Duration::from_secs(120),
        RuntimeKind::Vm | RuntimeKind::Unknown => Duration::from_secs(600),
    }
}

pub enum Origin {
    New,
    /// A machine that is on its way from another node.
    Arriving(oneshot::Receiver<Reception>),
    /// Left running by an earlier daemon.
    Inherited,
}

/// What the trader last asked for.
#[derive(Clone, Copy)]
pub enum Order {
    Run(Grant),
    Stop,
}

pub struct Keeper {
    pub launch: Launch,
    pub runtime: Arc<dyn Runtime>,
    pub supplies: Supplies,
    pub logs: Arc<Logs>,
    pub guests: Guests,
    pub sign_of_life: watch::Receiver<SignOfLife>,
    pub events: mpsc::Sender<(InstanceId, InstanceEvent)>,
}

impl Keeper {
    /// Its last event is `Ended`, once the instance holds nothing.
    pub async fn run(self, origin: Origin, orders: watch::Receiver<Order>) {
        let (app, id) = (&self.launch.app.name, self.launch.id);
        self.logs.begin(&self.launch, self.supplies.mask.clone());
        let outcome = self.keep(origin, orders).await;
        if self.launch.app.spec.singleton {
            self.make_sure_it_is_gone().await;
        }
        let last_words = self.logs.end(id).await;
        let detail = match outcome {
            Ok(()) => {
                info!(%app, instance = %id, "stopped");
                "it was stopped".to_owned()
            }
            Err(_) if self.guests.is_leaving(id) => {
                info!(%app, instance = %id, "ended here, in a move");
                "it ended in a move".to_owned()
            }
            Err(error) => {
                if let Some(&Ending::OutOfMemory { limit }) = error.downcast_ref() {
                    self.tell(InstanceEvent::OutOfMemory { limit }).await;
                }
                let detail = self.supplies.mask.text(&format!("{error:#}")) + &last_words;
                warn!(%app, instance = %id, "failed: {detail}");
                detail
            }
        };
        self.remove_folder().await;
        self.tell(InstanceEvent::Ended { detail }).await;
    }

    async fn remove_folder(&self) {
        if let Err(error) = tokio::fs::remove_dir_all(&self.launch.dir).await {
            warn!("cannot remove {}: {error}", self.launch.dir.display());
        }
    }

    async fn record(&self) -> Result<()> {
        let record = self.launch.clone();
        tokio::task::spawn_blocking(move || launches::save(&record)).await?
    }

    /// `None` if it was told to stop first.
    async fn start(&self, launch: &Launch, orders: watch::Receiver<Order>) -> Result<Option<Box<dyn Instance>>> {
        self.record().await?;
        let Some(()) = unless_stopped(&orders, self.supplies.deliver(launch)).await? else { return Ok(None) };
        self.runtime.start(launch).await.map(Some)
    }

    async fn keep(&self, origin: Origin, orders: watch::Receiver<Order>) -> Result<()> {
        let launch = self.supplies.locate(&self.launch);
        let mut instance = match origin {
            Origin::New => match self.start(&launch, orders.clone()).await? {
                Some(instance) => instance,
                None => return Ok(()),
            },
            Origin::Arriving(reception) => {
                self.record().await?;
                let arrive = async { reception.await?.complete(&launch, self.supplies.deliver(&launch)).await };
                let Some(()) = unless_stopped(&orders, arrive).await? else { return Ok(()) };
                self.runtime.adopt(&launch).await?.context("it ended as it arrived")?
            }
            Origin::Inherited => self.runtime.adopt(&launch).await?.context("it ended while the daemon was down")?,
        };
        let cpu_time = watch::Sender::new(Duration::ZERO);
        let outcome = tokio::select! {
            outcome = self.follow(instance.as_mut(), orders, &cpu_time) => outcome,
            outcome = self.watch_health(cpu_time.subscribe()) => outcome,
        };
        let outcome = outcome.map_err(|failure| diagnosis::explain(failure, &*instance, &launch));
        if let Err(error) = instance.stop().await {
            warn!(instance = %self.launch.id, "cannot stop it cleanly: {error:#}");
        }
        outcome
    }

    /// A start or a stop that failed may have left it running. Only the runtime's word that it has not will do.
    async fn make_sure_it_is_gone(&self) {
        let launch = self.supplies.locate(&self.launch);
        let remove = async || match self.runtime.adopt(&launch).await? {
            Some(left) => left.stop().await,
            None => Ok(()),
        };
        while let Err(error) = remove().await {
            warn!(instance = %launch.id, "this singleton may still be running: {error:#}");
            sleep(CHECK_EVERY).await;
        }
    }

    /// Resizes and measures the instance until it is told to stop or ends by itself.
    async fn follow(
        &self,
        instance: &mut dyn Instance,
        mut orders: watch::Receiver<Order>,
        cpu_time: &watch::Sender<Duration>,
    ) -> Result<()> {
        let mut measure = interval(MEASURE_EVERY);
        measure.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (began, mut troubled) = (Instant::now(), false);
        let mut read = began;
        loop {
            let step = tokio::select! {
                Ok(()) = orders.changed() => {
                    let Order::Run(grant) = *orders.borrow_and_update() else { return Ok(()) };
                    instance.resize(grant).await.context("cannot resize it")
                }
                _ = measure.tick() => match instance.observe().await.context("cannot measure it") {
                    Ok(Observation::Running(usage)) => {
                        // Someone waits for a job's end, and should hear of it in a twentieth of its time.
                        let soon = (began.elapsed() / 20).clamp(QUICKEST_CHECK / 4, MEASURE_EVERY);
                        // From now, since the next reading after a slow one would span too little to give a rate.
                        measure.reset_after(if self.launch.output.is_some() { soon } else { MEASURE_EVERY });
                        cpu_time.send_replace(usage.cpu_time);
                        let span = Some(std::mem::replace(&mut read, Instant::now()).elapsed());
                        self.tell(InstanceEvent::Measured(Usage { span, ..usage })).await;
                        Ok(())
                    }
                    Ok(Observation::Ended(how)) => bail!(how),
                    Err(error) => Err(error),
                },
            };
            // Trouble with the runtime is no reason to stop an instance that may be serving well.
            if let Err(error) = &step
                && !troubled
            {
                warn!(instance = %self.launch.id, "{error:#}");
            }
            troubled = step.is_err();
        }
    }

    /// Announces the instance once it is healthy, and returns only when it should be given up.
    async fn watch_health(&self, cpu_time: watch::Receiver<Duration>) -> Result<()> {
        let Launch { address, app, id, .. } = &self.launch;
        let began = Instant::now();
        let deadline = app.spec.start_timeout.unwrap_or_else(|| start_deadline(app.spec.program.runtime()));
        loop {
            let patience = match app.spec.program.runtime() {
                // While a guest boots, its port takes connections that will never be answered.
                RuntimeKind::Vm => health::PATIENCE,
                // It grows, so that an application whose every reply is slow can start too.
                _ => began.elapsed().min(deadline.saturating_sub(began.elapsed())).max(health::PATIENCE),
            };
            let why = match health::check(*address, &app.spec, patience).await {
                Health::Fit => break,
                Health::Silent => format!("{address} does not answer"),
                Health::Unfit(why) => why,
            };
            // A machine may be repairing its disk, and ending it would only make that longer.
            if began.elapsed() > deadline && app.spec.machine.is_none() {
                bail!("it was not healthy within {deadline:?}: {why}");
            }
            // Polling adds at most a twentieth to the start time.
            sleep((began.elapsed() / 20).clamp(QUICKEST_CHECK, MEASURE_EVERY)).await;
        }
        info!(app = %app.name, instance = %id, %address, "ready after {:.2?}", began.elapsed());
        self.tell(InstanceEvent::Ready { address: *address }).await;

        let vitals = || Vitals { cpu_time: *cpu_time.borrow(), sign: *self.sign_of_life.borrow() };
        vigil::keep(*address, &app.spec, CHECK_EVERY, vitals).await
    }

    async fn tell(&self, event: InstanceEvent) {
        // The daemon is gone only when the process is about to be.
        let _ = self.events.send((self.launch.id, event)).await;
    }
}

async fn unless_stopped(orders: &watch::Receiver<Order>, work: impl Future<Output = Result<()>>) -> Result<Option<()>> {
    let mut orders = orders.clone();
    tokio::select! {
        biased;
        outcome = work => outcome.map(Some),
        _ = orders.wait_for(|order| matches!(order, Order::Stop)) => Ok(None),
    }
}
