//! The node's jobs on disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bourse_market::{JobArchive, JobWrite};
use bourse_protocol::{JobId, JobRecord, Sequence, cbor};
use parking_lot::Mutex;
use redb::{Database, ReadableTable, TableDefinition, WriteTransaction};

const FORMAT: &[u8] = b"1";
const CACHE_BYTES: usize = 1 << 20;
const NOTES: TableDefinition<&str, &[u8]> = TableDefinition::new("notes");
const HELD: Records = TableDefinition::new("held");
const WITNESSED: Records = TableDefinition::new("witnessed");
const MACHINE_BOOT: &str = "/proc/sys/kernel/random/boot_id";

type Records = TableDefinition<'static, u64, &'static [u8]>;

pub struct Journal {
    path: PathBuf,
    /// After a failure it has to be opened anew.
    database: Mutex<Option<Database>>,
}

impl Journal {
    /// Returns what is in it too, and whether the machine has restarted since it was last opened.
    pub fn open(path: &Path, boot: u64) -> Result<(Self, JobArchive, bool)> {
        let journal = Self { path: path.to_owned(), database: Mutex::default() };
        let read = journal.transact(|transaction| {
            let mut notes = transaction.open_table(NOTES)?;
            let readable = notes.insert("format", FORMAT)?.is_none_or(|found| found.value() == FORMAT);
            ensure!(readable, "it was written by a newer Bourse");
            let machine = std::fs::read(MACHINE_BOOT).unwrap_or_default();
            let same = notes.insert("machine", &*machine)?.is_some_and(|last| last.value() == machine);
            // A new journal knows nothing of the tickets that earlier daemons gave out.
            let horizon = notes.get("horizon")?.map(|horizon| cbor::decode(horizon.value())).transpose()?;
            let horizon = horizon.unwrap_or(Sequence { boot, count: 0 });
            notes.insert("horizon", &*cbor::encode(&horizon))?;
            let (held, witnessed) = (records(transaction, HELD)?, records(transaction, WITNESSED)?);
            Ok((JobArchive { held, witnessed, horizon }, !same || machine.is_empty()))
        });
        let (archive, rebooted) = read.context("if it is damaged, remove it; the node's jobs are then forgotten")?;
        Ok((journal, archive, rebooted))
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

fn records(transaction: &WriteTransaction, table: Records) -> Result<BTreeMap<JobId, JobRecord>> {
    let table = transaction.open_table(table)?;
    table
        .iter()?
        .map(|row| row.map_err(Into::into).and_then(|(id, it)| Ok((JobId(id.value()), cbor::decode(it.value())?))))
        .collect()
}
