//! The node's jobs on disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bourse_market::{JobArchive, JobWrite};
use bourse_protocol::{JobId, JobOutcome, JobRecord, JobStage, MemberId, Sequence, cbor};
use jiff::Timestamp;
use parking_lot::Mutex;
use redb::{Database, ReadableTable, TableDefinition, WriteTransaction};

const FORMAT: &[u8] = b"1";
const CACHE_BYTES: usize = 1 << 20;
const NOTES: TableDefinition<&str, &[u8]> = TableDefinition::new("notes");
const HELD: Records = TableDefinition::new("held");
const WITNESSED: Records = TableDefinition::new("witnessed");

type Records = TableDefinition<'static, u64, &'static [u8]>;

pub struct Journal {
    path: PathBuf,
    /// After a failure it has to be opened anew.
    database: Mutex<Option<Database>>,
}

impl Journal {
    /// Returns what is in it too.
    pub fn open(path: &Path, member: MemberId, boot: u64) -> Result<(Self, JobArchive)> {
        let journal = Self { path: path.to_owned(), database: Mutex::default() };
        let read = journal.transact(|transaction| {
            let mut notes = transaction.open_table(NOTES)?;
            let readable = notes.insert("format", FORMAT)?.is_none_or(|found| found.value() == FORMAT);
            ensure!(readable, "it was written by a newer Bourse");
            let id = cbor::encode(&member);
            if notes.insert("member", &*id)?.is_some_and(|last| last.value() != id) {
                notes.remove("horizon")?;
                inherit(transaction, member)?;
            }
            // A new journal knows nothing of the tickets that earlier daemons gave out.
            let horizon = notes.get("horizon")?.map(|horizon| cbor::decode(horizon.value())).transpose()?;
            let horizon = horizon.unwrap_or(Sequence { boot, count: 0 });
            notes.insert("horizon", &*cbor::encode(&horizon))?;
            Ok(JobArchive { held: records(transaction, HELD)?, witnessed: records(transaction, WITNESSED)?, horizon })
        });
        Ok((journal, read.context("if it is damaged, remove it; the node's jobs are then forgotten")?))
    }

    /// Returns once all of them would survive a power cut.
    pub fn commit(&self, writes: &[JobWrite]) -> Result<()> {
        self.transact(|transaction| {
            let (mut held, mut witnessed) = (transaction.open_table(HELD)?, transaction.open_table(WITNESSED)?);
            for write in writes {
                match write {
                    JobWrite::Hold(record) => held.insert(record.job.id.0, &*cbor::encode(record))?,
                    JobWrite::Witness(record) => witnessed.insert(record.job.id.0, &*cbor::encode(record))?,
                    JobWrite::Unwitness(job) => witnessed.remove(job.0)?,
                    JobWrite::Forget { job, horizon } => {
                        transaction.open_table(NOTES)?.insert("horizon", &*cbor::encode(horizon))?;
                        held.remove(job.0)?
                    }
                };
            }
            Ok(())
        })
    }

    fn transact<T>(&self, work: impl FnOnce(&WriteTransaction) -> Result<T>) -> Result<T> {
        let mut slot = self.database.lock();
        let attempt = || {
            let open = || Database::builder().set_cache_size(CACHE_BYTES).create(&self.path);
            let database = slot.take().map_or_else(open, Ok)?;
            let transaction = database.begin_write()?;
            let outcome = work(&transaction)?;
            transaction.commit()?;
            *slot = Some(database);
            anyhow::Ok(outcome)
        };
        attempt().with_context(|| format!("cannot use {}", self.path.display()))
    }
}

/// Takes the jobs over from a lost identity. Its tickets and papers are void, so they stay on this node.
fn inherit(transaction: &WriteTransaction, member: MemberId) -> Result<()> {
    transaction.delete_table(WITNESSED)?;
    for (job, mut record) in records(transaction, HELD)? {
        let progress = &mut record.progress;
        (record.ticket, record.papers, progress.holder, progress.witness) = (None, None, member, None);
        progress.version += 1;
        if let JobStage::Passing { .. } = progress.stage {
            let why = "its node lost its identity while passing it on".to_owned();
            (progress.stage, progress.ended) =
                (JobStage::Ended { outcome: JobOutcome::Unknown { why } }, Some(Timestamp::now()));
        }
        transaction.open_table(HELD)?.insert(job.0, &*cbor::encode(&record))?;
    }
    Ok(())
}

fn records(transaction: &WriteTransaction, table: Records) -> Result<BTreeMap<JobId, JobRecord>> {
    let table = transaction.open_table(table)?;
    table
        .iter()?
        .map(|row| row.map_err(Into::into).and_then(|(id, it)| Ok((JobId(id.value()), cbor::decode(it.value())?))))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_horizon_lasts_as_long_as_the_identity() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let horizon = |member, boot| {
            Journal::open(&folder.path().join("journal"), MemberId(member), boot).map(|(_, it)| it.horizon.boot)
        };
        assert_eq!([horizon(1, 7)?, horizon(1, 8)?, horizon(2, 1)?, horizon(2, 2)?], [7, 7, 1, 1]);
        Ok(())
    }
}
