//! Roll-ups on disk.
//!
//! Rows are keyed by period first, so that a save appends, and one range removes all that has aged out.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::{Resolution, Topic};

const FORMAT: &[u8] = b"1";
const CACHE_BYTES: usize = 16 << 20;
const NOTES: TableDefinition<&str, &[u8]> = TableDefinition::new("notes");

/// The count, sum and peak of one figure's readings.
type Tally = (u32, f64, f32);
type Rows<'a> = TableDefinition<'a, (i64, &'static str), Vec<Tally>>;

/// A tally for each of a topic's figures.
#[derive(Clone, Debug, Default)]
pub struct Rollup(Vec<Tally>);

impl Rollup {
    pub fn of(readings: &[f32]) -> Self {
        Self(readings.iter().map(|&it| if it.is_finite() { (1, it.into(), it) } else { Tally::default() }).collect())
    }

    pub fn absorb(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), Tally::default());
        for (ours, theirs) in self.0.iter_mut().zip(&other.0) {
            *ours = (ours.0.saturating_add(theirs.0), ours.1 + theirs.1, ours.2.max(theirs.2));
        }
    }

    pub fn mean_and_peak(&self, figure: usize) -> Option<(f32, f32)> {
        self.0
            .get(figure)
            .filter(|(count, ..)| *count > 0)
            .map(|&(count, sum, peak)| ((sum / f64::from(count)) as f32, peak))
    }
}

/// Roll-ups by the number of their minute.
pub type Minutes = HashMap<(i64, Topic), Rollup>;

pub struct Store(Database);

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let store = Self(Database::builder().set_cache_size(CACHE_BYTES).create(path)?);
        let transaction = store.0.begin_write()?;
        {
            let mut notes = transaction.open_table(NOTES)?;
            let readable = notes.insert("format", FORMAT)?.is_none_or(|found| found.value() == FORMAT);
            ensure!(readable, "it was written by a newer Bourse");
        }
        for resolution in Resolution::STORED {
            transaction.open_table(Rows::new(&resolution.to_string()))?;
        }
        transaction.commit()?;
        Ok(store)
    }

    pub fn save(&self, minutes: &Minutes, journal: &[u8], now: Timestamp) -> Result<()> {
        let mut minutes: Vec<_> =
            minutes.iter().map(|((minute, topic), it)| (*minute, topic.to_string(), it)).collect();
        minutes.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));

        let transaction = self.0.begin_write()?;
        transaction.open_table(NOTES)?.insert("journal", journal)?;
        for resolution in Resolution::STORED {
            let mut rows = transaction.open_table(Rows::new(&resolution.to_string()))?;
            for (minute, topic, rollup) in &minutes {
                let key = (resolution.period(Resolution::Minute.start(*minute).unwrap_or(now)), topic.as_str());
                let mut row = rows.get(key)?.map(|row| Rollup(row.value())).unwrap_or_default();
                row.absorb(rollup);
                rows.insert(key, row.0)?;
            }
            rows.retain_in(..(resolution.period(now) - resolution.kept() + 1, ""), |_, _| false)?;
        }
        Ok(transaction.commit()?)
    }

    /// The oldest first, each with the number of its period.
    pub fn read(&self, topic: &Topic, resolution: Resolution, now: Timestamp) -> Result<Vec<(i64, Rollup)>> {
        let rows = self.0.begin_read()?.open_table(Rows::new(&resolution.to_string()))?;
        let (topic, latest) = (topic.to_string(), resolution.period(now));
        let mut found = Vec::new();
        for period in latest - resolution.kept() + 1..=latest {
            found.extend(rows.get((period, topic.as_str()))?.map(|row| (period, Rollup(row.value()))));
        }
        Ok(found)
    }

    pub fn journal(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.0.begin_read()?.open_table(NOTES)?.get("journal")?.map(|bytes| bytes.value().to_vec()))
    }
}

#[cfg(test)]
mod tests {
    use redb::ReadableTableMetadata;

    use super::*;

    fn save(store: &Store, at: &str, readings: &[f32]) -> Result<Timestamp> {
        let at = at.parse()?;
        store.save(&[((Resolution::Minute.period(at), Topic::Cluster), Rollup::of(readings))].into(), &[], at)?;
        Ok(at)
    }

    #[test]
    fn readings_roll_up_by_the_calendar_and_survive_a_restart() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let store = Store::open(&dir.path().join("history"))?;
        save(&store, "2026-12-31T23:59:00Z", &[9.0, 1.0])?;
        save(&store, "2027-01-31T10:00:00Z", &[1.0, f32::NAN])?;
        save(&store, "2027-01-31T23:59:59Z", &[3.0, 5.0])?;
        let now = save(&store, "2027-02-01T00:00:00Z", &[8.0, 5.0])?;
        drop(store);

        let store = Store::open(&dir.path().join("history"))?;
        let read = |resolution: Resolution, figure| {
            let rows = store.read(&Topic::Cluster, resolution, now).unwrap().into_iter();
            let show = |(period, row): (i64, Rollup)| {
                format!(
                    "{:.10} {:?}",
                    resolution.start(period).unwrap().to_string(),
                    row.mean_and_peak(figure).unwrap()
                )
            };
            rows.map(show).collect::<Vec<_>>()
        };
        assert_eq!(
            read(Resolution::Day, 0),
            ["2026-12-31 (9.0, 9.0)", "2027-01-31 (2.0, 3.0)", "2027-02-01 (8.0, 8.0)"]
        );
        assert_eq!(
            read(Resolution::Month, 1),
            ["2026-12-01 (1.0, 1.0)", "2027-01-01 (5.0, 5.0)", "2027-02-01 (5.0, 5.0)"]
        );
        assert_eq!(read(Resolution::Year, 0), ["2026-01-01 (9.0, 9.0)", "2027-01-01 (4.0, 8.0)"]);
        Ok(())
    }

    #[test]
    fn rows_that_have_aged_out_are_removed() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let store = Store::open(&dir.path().join("history"))?;
        save(&store, "2027-01-01T00:00:00Z", &[1.0])?;
        save(&store, "2027-03-01T00:00:00Z", &[1.0])?;
        let rows = |name| store.0.begin_read().unwrap().open_table(Rows::new(name)).unwrap().len().unwrap();
        assert_eq!(["minute", "hour", "day", "month", "year"].map(rows), [1, 1, 2, 2, 1]);
        Ok(())
    }
}
