//! Stopping what is left of an instance once its first process has gone.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Stat;
use tokio::time::{Instant, sleep};

use super::{GRACE, tree};

const POLL: Duration = Duration::from_millis(50);

/// Signals each child of `reaper` once, and so each further process as its parent goes. Returns whether all ended within
/// the grace.
///
/// A process whose parent lives is left to that parent: Celery's workers, for one, drop their tasks if they are signalled.
pub async fn stop(reaper: Pid, signal: Signal) -> bool {
    let (began, mut told) = (Instant::now(), BTreeSet::new());
    while began.elapsed() < GRACE {
        let living: Vec<_> = tree::stats_beneath(reaper).into_iter().filter(is_alive).collect();
        if living.is_empty() {
            return true;
        }
        for orphan in living.iter().filter(|process| process.ppid == reaper.as_raw()) {
            if told.insert(orphan.pid) {
                let _ = kill(Pid::from_raw(orphan.pid), signal);
            }
        }
        sleep(POLL).await;
    }
    false
}

/// A process whose first thread has ended shows as a zombie while the others run.
fn is_alive(process: &Stat) -> bool {
    process.state != 'Z' || process.num_threads > 1
}
