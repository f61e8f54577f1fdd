//! Waiting on a condition.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};

/// Long enough for a machine that is busy with much else.
const DEADLINE: Duration = Duration::from_secs(120);

/// Tries `attempt` until it succeeds. Past the deadline, the error says `what` was awaited and what was last seen.
pub async fn wait_for<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < DEADLINE => {
                sleep((began.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(500))).await;
            }
            outcome => return outcome.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}
