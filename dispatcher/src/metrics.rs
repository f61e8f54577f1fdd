//! Metrics for Prometheus, on an address of their own.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bourse_protocol::Shortage;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::Routes;
use crate::routing::{Histogram, Totals};

/// What workers count that belongs to no application.
#[derive(Default)]
pub struct Metrics {
    pub connections: Gauge,
    pub own_replies: Family<[(&'static str, &'static str); 1], Counter>,
    pub dropped_log_lines: Arc<AtomicU64>,
}

impl Metrics {
    pub fn registry(&self, routes: Arc<Routes>) -> Registry {
        let mut registry = Registry::with_prefix("bourse");
        registry.register("connections", "Open connections from clients", self.connections.clone());
        registry.register("own_replies", "Errors that the dispatcher gave by itself", self.own_replies.clone());
        registry.register_collector(Box::new(Gathered { routes, dropped_log_lines: self.dropped_log_lines.clone() }));
        registry
    }
}

struct Gathered {
    routes: Arc<Routes>,
    dropped_log_lines: Arc<AtomicU64>,
}

impl fmt::Debug for Gathered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Gathered")
    }
}

impl Collector for Gathered {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let dropped = ConstCounter::new(self.dropped_log_lines.load(Ordering::Relaxed));
        let help = "Lines that the access log could not take";
        dropped.encode(encoder.encode_descriptor("dropped_log_lines", help, None, MetricType::Counter)?)?;

        let apps = self.routes.totals();
        let counter = |read: fn(&Totals) -> u64| move |app: &Totals| ConstCounter::new(read(app));
        let gauge = |read: fn(&Totals) -> usize| move |app: &Totals| ConstGauge::new(read(app) as i64);
        let out = &mut encoder;
        family(out, &apps, "requests", "Requests that arrived, served or not", counter(|app| app.counts.arrived))?;
        family(out, &apps, "refused", "Requests that found no capacity", counter(|app| app.counts.refused))?;
        family(out, &apps, "gave_up", "Requests whose clients left first", counter(|app| app.counts.abandoned))?;
        family(out, &apps, "errors", "Admitted requests that got a 5xx reply", counter(|app| app.replies.errors))?;
        family(out, &apps, "waiting", "Requests that wait for an instance", gauge(|app| app.waiting))?;
        family(out, &apps, "instances", "Instances in the route", gauge(|app| app.instances))?;
        family(out, &apps, "ejected_instances", "Instances that failed a check", gauge(|app| app.ejected))?;

        let help = "Time from a request's arrival to the head of its reply";
        histograms(out, &apps, "reply_seconds", help, |app| &app.replies.times)?;
        histograms(out, &apps, "queue_seconds", "Time in the queue, of requests that queued", |app| &app.queue.times)?;

        let help = "Time that all requests together spent in the queue, by what they waited for";
        let mut waited = encoder.encode_descriptor("waited_seconds", help, None, MetricType::Counter)?;
        for app in &apps {
            for (cause, time) in Shortage::ALL.iter().zip(app.queue.by_cause).filter(|(_, time)| !time.is_zero()) {
                let cause = format!("{cause:?}").to_lowercase();
                let labels = [("app", app.app.as_str()), ("cause", &cause)];
                ConstCounter::new(time.as_secs_f64()).encode(waited.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

fn histograms(
    encoder: &mut DescriptorEncoder,
    apps: &[Totals],
    name: &str,
    help: &str,
    read: fn(&Totals) -> &Histogram,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
    for (app, times) in apps.iter().map(|app| (&app.app, read(app))).filter(|(_, times)| times.count() > 0) {
        let (sum, labels) = (times.sum.as_secs_f64(), [("app", app.as_str())]);
        family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(sum, times.count(), &times.octaves(), None)?;
    }
    Ok(())
}

fn family<M: EncodeMetric + prometheus_client::metrics::TypedMetric>(
    encoder: &mut DescriptorEncoder,
    apps: &[Totals],
    name: &str,
    help: &str,
    metric: impl Fn(&Totals) -> M,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, M::TYPE)?;
    apps.iter().try_for_each(|app| metric(app).encode(family.encode_family(&[("app", app.app.as_str())])?))
}
