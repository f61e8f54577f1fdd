//! Requests that were prepared beforehand, so that two proxies can be given the same ones.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::Method;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::http::raise_descriptor_limit;
use crate::{Browser, Outcome};

/// A GET.
#[derive(Clone, Debug)]
pub struct Visit {
    /// From the start of the schedule.
    pub due: Duration,
    pub host: String,
    pub path: String,
}

/// Sends each visit when it is due, whatever became of the others, and returns their outcomes in the same order.
///
/// The visits must be sorted by time. Each goes to one of `proxies` at random, and its client hangs up `give_up` after
/// it was due.
pub async fn play(visits: Vec<Visit>, proxies: &[SocketAddr], give_up: Duration) -> Result<Vec<Outcome>> {
    raise_descriptor_limit();
    let browsers: Vec<Browser> = proxies.iter().copied().map(Browser::new).collect();
    let mut random = StdRng::seed_from_u64(0);
    let mut exchanges = Vec::with_capacity(visits.len());
    let began = Instant::now();
    for Visit { due, host, path } in visits {
        let browser = browsers.choose(&mut random).context("there is no proxy")?.clone();
        let due = began + due;
        sleep_until(due).await;
        let exchange = async move { browser.time(Method::GET, &host, &path, due, give_up).await };
        exchanges.push(AbortOnDropHandle::new(tokio::spawn(exchange)));
    }

    let mut outcomes = Vec::with_capacity(exchanges.len());
    for exchange in exchanges {
        outcomes.push(exchange.await?);
    }
    Ok(outcomes)
}
