use std::time::{Duration, Instant};

use bourse_control::{Cluster, Result, View, wait};
use indicatif::{ProgressBar, ProgressFinish};

use super::{note, plain};

/// The least time between two lines in a log.
const LOG_PAUSE: Duration = Duration::from_secs(1);

/// Waits until `pending` names nothing more to wait for, and says meanwhile what it names.
pub async fn wait_aloud(
    cluster: &dyn Cluster,
    deadline: Duration,
    pending: impl FnMut(&View) -> Result<Option<String>>,
) -> Result<View> {
    let mut progress = Progress::start();
    wait(cluster, deadline, pending, |what| progress.waiting_for(what)).await
}

/// Says what a command is waiting for: by a spinner on a terminal, and otherwise by a line now and then.
pub struct Progress {
    spinner: ProgressBar,
    logged: String,
    logged_at: Instant,
}

impl Progress {
    pub fn start() -> Self {
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        Self { spinner, logged: String::new(), logged_at: Instant::now() }
    }

    pub fn waiting_for(&mut self, what: &str) {
        let message = format!("waiting for {}", plain(what));
        if !self.spinner.is_hidden() {
            self.spinner.set_message(message);
            self.spinner.tick();
        } else if message != self.logged && self.logged_at.elapsed() >= LOG_PAUSE {
            note(&message);
            (self.logged, self.logged_at) = (message, Instant::now());
        }
    }
}
