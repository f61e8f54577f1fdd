//! What the trader has measured of its applications, on disk for the next daemon.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bourse_market::Measurements;
use bourse_mesh::versioned;
use bourse_protocol::{AppName, Moment};
use tokio::task::{JoinHandle, spawn_blocking};
use tracing::warn;

const FILE: &str = "measurements.json";
/// The figures drift all the time, and old ones are nearly as good.
const SAVE_EVERY: Duration = Duration::from_secs(300);

type ByApp = BTreeMap<AppName, Measurements>;

pub struct MeasurementsFile {
    path: PathBuf,
    saved: ByApp,
    saved_at: Moment,
    writing: Option<JoinHandle<()>>,
}

impl MeasurementsFile {
    /// What cannot be read is measured again.
    pub fn open(data_dir: &Path) -> Self {
        let path = data_dir.join(FILE);
        let saved = versioned::load(&path).unwrap_or_else(|error| {
            warn!("measuring the applications afresh: {:#}", anyhow::Error::from(error));
            None
        });
        Self { path, saved: saved.unwrap_or_default(), saved_at: Moment::default(), writing: None }
    }

    pub fn saved(&self) -> &ByApp {
        &self.saved
    }

    /// Saves them in the background, if an application is new to the file or the file is old.
    pub fn update(&mut self, now: Moment, latest: ByApp) {
        let is_due = now - self.saved_at >= SAVE_EVERY || latest.keys().any(|app| !self.saved.contains_key(app));
        if is_due && latest != self.saved && self.writing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.saved_at = now;
            self.write(latest);
        }
    }

    /// Saves them, and returns once they are on disk.
    pub async fn close(mut self, latest: ByApp) {
        self.finish_writing().await;
        self.write(latest);
        self.finish_writing().await;
    }

    fn write(&mut self, latest: ByApp) {
        self.saved = latest.clone();
        let path = self.path.clone();
        self.writing = Some(spawn_blocking(move || {
            if let Err(error) = versioned::save(&path, &latest) {
                warn!("the next daemon will measure the applications afresh: {:#}", anyhow::Error::from(error));
            }
        }));
    }

    async fn finish_writing(&mut self) {
        if let Some(writing) = self.writing.take() {
            _ = writing.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later version must read this.
    const FORMAT_1: &str = r#"{"version":1,"contents":{"shop":{"cost":0.002,"latency":0.25,"ceiling":1.0}}}"#;

    fn shop(cost: f64) -> ByApp {
        ByApp::from([("shop".parse().unwrap(), Measurements { cost, latency: 0.25, ceiling: Some(1.0) })])
    }

    #[test]
    fn the_first_format_is_read_and_a_missing_or_damaged_file_is_as_good_as_empty() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(MeasurementsFile::open(folder.path()).saved, ByApp::new());
        for (text, read) in [(FORMAT_1, shop(0.002)), (&FORMAT_1[..40], ByApp::new())] {
            std::fs::write(folder.path().join(FILE), text).unwrap();
            assert_eq!(MeasurementsFile::open(folder.path()).saved, read);
        }
    }

    #[tokio::test]
    async fn a_new_application_is_saved_at_once_and_a_drift_rarely_or_at_the_end() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = MeasurementsFile::open(folder.path());
        for (second, latest, on_disk) in [(10, 1.0, 1.0), (300, 2.0, 1.0), (310, 3.0, 3.0)] {
            file.update(Moment(Duration::from_secs(second)), shop(latest));
            file.finish_writing().await;
            assert_eq!(MeasurementsFile::open(folder.path()).saved, shop(on_disk));
        }
        file.close(shop(4.0)).await;
        assert_eq!(MeasurementsFile::open(folder.path()).saved, shop(4.0));
    }
}
