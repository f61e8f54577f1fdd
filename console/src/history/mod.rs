//! Figures over time: the last minutes in memory, and roll-ups in an embedded store.

mod resolution;
mod series;
mod store;
mod topic;

use std::collections::{HashMap, VecDeque};
use std::path::Path;

use anyhow::{Context, Result};
use bourse_control::Status;
use bourse_protocol::cbor;
use jiff::Timestamp;
use parking_lot::Mutex;

pub use self::resolution::Resolution;
pub use self::series::Series;
use self::store::{Minutes, Rollup, Store};
pub use self::topic::Topic;
use crate::journal::Journal;

pub struct History {
    store: Store,
    recent: Mutex<Recent>,
}

#[derive(Default)]
struct Recent {
    /// Each topic's readings by the number of their period, the oldest first.
    live: HashMap<Topic, VecDeque<(i64, Vec<f32>)>>,
    unsaved: Minutes,
    period: i64,
}

impl History {
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = || format!("cannot use {}; move it aside to start a new history", path.display());
        Ok(Self { store: Store::open(path).with_context(unusable)?, recent: Mutex::default() })
    }

    pub fn record(&self, status: &Status) {
        let (period, minute) = (Resolution::Live.period(status.at), Resolution::Minute.period(status.at));
        let mut recent = self.recent.lock();
        if std::mem::replace(&mut recent.period, period) == period {
            return;
        }
        for (topic, readings) in topic::readings(status) {
            recent.unsaved.entry((minute, topic.clone())).or_default().absorb(&Rollup::of(&readings));
            recent.live.entry(topic).or_default().push_back((period, readings));
        }
        let kept = period - Resolution::Live.kept() + 1..=period;
        recent.live.retain(|_, readings| {
            while readings.pop_front_if(|(at, _)| !kept.contains(at)).is_some() {}
            !readings.is_empty()
        });
    }

    /// If the disk fails, the readings since the last save are dropped rather than left to pile up.
    pub fn save(&self, journal: &Journal, now: Timestamp) -> Result<()> {
        let unsaved = std::mem::take(&mut self.recent.lock().unsaved);
        self.store.save(&unsaved, &cbor::encode(journal), now)
    }

    pub fn journal(&self) -> Result<Journal> {
        Ok(self.store.journal()?.map(|bytes| cbor::decode(&bytes)).transpose()?.unwrap_or_default())
    }

    pub fn series(&self, topic: &Topic, resolution: Resolution, now: Timestamp) -> Result<Series> {
        let rows = if resolution == Resolution::Live {
            let recent = self.recent.lock();
            let readings = recent.live.get(topic).into_iter().flatten();
            readings.map(|(period, readings)| (*period, Rollup::of(readings))).collect()
        } else {
            self.store.read(topic, resolution, now)?
        };
        Ok(Series::new(topic, resolution, now, &rows))
    }
}
