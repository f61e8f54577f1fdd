//! The catalogue's merge: signed records in, a [`Catalogue`] out.
//!
//! Members that have been given the same records agree, in whatever order they came and whatever the clocks said.

mod authority;
mod contents;
mod copy;
mod disks;
mod presumed;
mod record;
mod revision;
mod secrets;
mod sleepers;
mod topic;
mod trials;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bourse_protocol::{
    App, AppName, Catalogue, Change, CharterId, Custody, Digest, DiskId, Edition, Eviction, Fate, MoveOrder, PublicKey,
    Rights, SecretName, Signed, Subject, Verdict, Version,
};

pub use self::authority::{ROOT_KEY_NAME, Refusal};
pub use self::contents::contents_in;
pub use self::presumed::Presumed;
use self::record::MILLENNIUM_MS;
pub use self::record::{Basis, Draft, Edit, Record};
pub use self::revision::{is_read_in_part, revision};
pub use self::secrets::users_of;
use self::secrets::{Secret, discreet};
pub use self::sleepers::MAX_SLEEPERS;
use self::sleepers::list_sleeper;
use self::topic::{InForce, Stamp, Topic};

/// How many versions of each subject are kept, unless it is a node's sleep.
pub const HISTORY: usize = 16;
pub const MAX_RECORD_BYTES: usize = 16 << 20;

pub struct Ledger {
    root: PublicKey,
    topics: BTreeMap<Subject, Topic>,
    listed: BTreeMap<Digest, Listed>,
    evictions: BTreeMap<Stamp, Eviction>,
    secrets: BTreeMap<SecretName, Secret>,
    /// Each sleep subject, after its latest version.
    sleeps: BTreeSet<(Stamp, Subject)>,
    refilling: bool,
    serial: u64,
    checksum: u64,
    catalogue: Arc<Catalogue>,
}

/// A record that is in the history of at least one subject.
struct Listed {
    record: Signed<Record>,
    subjects: usize,
}

#[derive(Default)]
pub struct Merged {
    /// The records that were news, and so are worth storing and passing on.
    pub fresh: Vec<Signed<Record>>,
    pub refused: Vec<Refusal>,
}

impl Ledger {
    /// An empty ledger, which obeys `root` and the keys that `root` names.
    pub fn new(root: PublicKey) -> Self {
        Self {
            root,
            topics: BTreeMap::new(),
            listed: BTreeMap::new(),
            evictions: BTreeMap::new(),
            secrets: BTreeMap::new(),
            sleeps: BTreeSet::new(),
            refilling: false,
            serial: 0,
            checksum: 0,
            catalogue: Arc::default(),
        }
    }

    pub fn merge(&mut self, mut records: Vec<Signed<Record>>) -> Merged {
        let (mut merged, mut touched) = (Merged::default(), BTreeSet::new());
        for turn in 0..=2 {
            let due: Vec<_> = records.extract_if(.., |record| self.precedence(record) <= turn).collect();
            for signed in due {
                if self.listed.contains_key(&signed.digest()) {
                    continue;
                }
                match self.authorise(&signed) {
                    Ok(record) => merged.fresh.extend(self.insert(&signed, record, &mut touched).then_some(signed)),
                    Err(refusal) => merged.refused.push(refusal),
                }
            }
        }
        self.judge_secrets(&mut touched);
        touched.into_iter().for_each(|app| self.compose(app));
        merged
    }

    /// It stays the same `Arc` until an application changes, as does each application in it.
    pub fn catalogue(&self) -> &Arc<Catalogue> {
        &self.catalogue
    }

    /// Equal on members that list the same records.
    pub fn checksum(&self) -> u64 {
        self.checksum
    }

    pub fn digests(&self) -> BTreeSet<Digest> {
        self.listed.keys().copied().collect()
    }

    /// All that it takes to rebuild this ledger, in an order in which it can be merged a part at a time.
    pub fn records(&self) -> Vec<Signed<Record>> {
        let in_force = self.topics.values().filter_map(|topic| Some(&topic.in_force.as_ref()?.record));
        let unlisted = in_force.filter(|record| !self.listed.contains_key(&record.digest()));
        let mut records: Vec<_> = self.listed.values().map(|listed| &listed.record).chain(unlisted).cloned().collect();
        records.sort_by_cached_key(|record| (self.precedence(record), record.digest()));
        records.dedup_by_key(|record| record.digest());
        records
    }

    pub fn basis(&self, subjects: Vec<Subject>) -> Basis {
        // A sleeper numbers its own records, so it is believed only as far as leaves plenty of numbers.
        const CREDIBLE: u64 = MILLENNIUM_MS / 2;
        let mut basis = Basis { serial: self.serial, latest: BTreeMap::new() };
        for subject in subjects {
            let Some(latest) = self.latest(&subject) else { continue };
            basis.serial = basis.serial.max(latest.serial.min(CREDIBLE));
            basis.latest.insert(subject, latest.record);
        }
        basis
    }

    /// Whether its records were lost or have yet to arrive, so that what it lacks may still exist.
    pub fn is_refilling(&self) -> bool {
        self.refilling
    }

    /// Makes a new catalogue, since this is news to a member that has [`Presumed`] anything.
    pub fn set_refilling(&mut self, refilling: bool) {
        self.refilling = refilling;
        Arc::make_mut(&mut self.catalogue);
    }

    /// Oldest first.
    pub fn evictions(&self) -> impl Iterator<Item = (&Eviction, &Signed<Record>)> {
        self.evictions.iter().filter_map(|(stamp, eviction)| Some((eviction, &self.listed.get(&stamp.record)?.record)))
    }

    /// Newest first, and without the values of secrets.
    pub fn history(&self, subject: &Subject) -> Vec<Version> {
        let Some(topic) = self.topics.get(subject) else { return Vec::new() };
        let mut seen = BTreeSet::new();
        let versions = topic.history.iter().filter_map(|stamp| {
            let signed = &self.listed.get(&stamp.record)?.record;
            let record = signed.open()?;
            let edit = record.edits.iter().find(|edit| edit.subject == *subject)?;
            let change = edit.read();
            let fate = match &topic.in_force {
                _ if change.is_none() => Fate::Unreadable,
                Some(current) if current.stamp == *stamp => Fate::InForce,
                _ if seen.contains(&stamp.record) => Fate::Superseded,
                _ => Fate::Lost,
            };
            seen.extend(edit.supersedes);
            let (author, change) = (self.author(signed.signer()).to_owned(), change.map_or(Change::Unknown, discreet));
            Some(Version { record: stamp.record, author, at: record.at, change, fate })
        });
        versions.collect()
    }

    /// The latest records on any subject, newest first, and without the values of secrets.
    pub fn editions(&self) -> Vec<Edition> {
        const RECORDS: usize = 500;
        const CHANGES: usize = 4;
        // Every night's sleeps would crowd out what administrators did.
        let topics = self.topics.iter().filter(|(subject, _)| !subject.is_sleep());
        let stamps: BTreeSet<_> = topics.flat_map(|(_, topic)| &topic.history).collect();
        let editions = stamps.into_iter().rev().take(RECORDS).filter_map(|stamp| {
            let signed = &self.listed.get(&stamp.record)?.record;
            let Record { at, edits, .. } = signed.open()?;
            let changes =
                edits.iter().take(CHANGES).map(|edit| edit.read().map_or(Change::Unknown, discreet)).collect();
            let author = self.author(signed.signer()).to_owned();
            Some(Edition { author, at, changes, more: edits.len().saturating_sub(CHANGES) })
        });
        editions.collect()
    }

    fn in_force(&self, subject: &Subject) -> Option<&Change> {
        Some(&self.current(subject)?.change)
    }

    fn latest(&self, subject: &Subject) -> Option<Stamp> {
        self.topics.get(subject)?.history.first().copied()
    }

    fn current(&self, subject: &Subject) -> Option<&InForce> {
        self.topics.get(subject)?.in_force.as_ref()
    }

    /// Returns whether the ledger kept any of the record, and adds the applications that it may have changed.
    fn insert(&mut self, signed: &Signed<Record>, record: Record, touched: &mut BTreeSet<AppName>) -> bool {
        let stamp = Stamp { serial: record.serial, record: signed.digest() };
        let (mut kept, mut revokes, mut evicted) = (false, false, Vec::new());
        let by_administrator = !record.is_verdict() && !record.is_own_sleep(signed.signer());
        self.note_secrets(stamp, &record.edits, touched);
        for edit in record.edits {
            if edit.subject.is_sleep() && !self.make_room_for_sleep(&edit.subject, stamp) {
                continue;
            }
            let topic = self.topics.entry(edit.subject.clone()).or_insert_with_key(Topic::new);
            if let Some(change) = topic.yields_to(stamp).then(|| edit.read()).flatten() {
                match &change {
                    Change::Apply { app, .. }
                    | Change::Remove { app }
                    | Change::SetFallback { app, .. }
                    | Change::Judge(Verdict { app, .. })
                    | Change::Confirm(Verdict { app, .. })
                    | Change::SetFrozen { app: Some(app), .. }
                    | Change::SetPriority { app, .. }
                    | Change::SetCharter { app, .. }
                    | Change::SetHome { app, .. }
                    | Change::MoveMachine(MoveOrder { disk: DiskId { machine: app, .. }, .. })
                    | Change::DeleteDisks { app, .. }
                    | Change::NoteBackup { app, .. }
                    | Change::SetReservations { app, .. } => _ = touched.insert(app.clone()),
                    Change::SetGoal { goal } => Arc::make_mut(&mut self.catalogue).goal = *goal,
                    Change::SetFrozen { app: None, frozen } => Arc::make_mut(&mut self.catalogue).frozen = *frozen,
                    Change::SetDrain { node, drain, .. } => {
                        let drains = &mut Arc::make_mut(&mut self.catalogue).drains;
                        drains.remove(node);
                        drains.extend(drain.map(|drain| (*node, drain)));
                    }
                    Change::SetKey(named) => revokes |= named.power == Rights::Revoked,
                    Change::SetSleep { node, sleeper } => list_sleeper(&mut self.catalogue, *node, sleeper.as_deref()),
                    Change::Evict(eviction) => {
                        self.evictions.insert(stamp, eviction.clone());
                        evicted.push(eviction.member);
                    }
                    Change::SetSecret { .. } | Change::Unknown => {}
                }
                topic.in_force = Some(InForce { stamp, change, revision: edit.revision, record: signed.clone() });
                kept = true;
            }
            if topic.has_room_for(stamp) {
                let displaced = topic.list(stamp);
                self.hold(signed);
                if let Some(oldest) = displaced {
                    self.release(oldest.record);
                    self.forget_trial(&edit.subject, oldest.record);
                }
                kept = true;
            }
        }
        evicted.into_iter().for_each(|member| self.forget_sleep(&Subject::sleep(member)));
        if by_administrator {
            self.serial = self.serial.max(record.serial);
        }
        if revokes {
            self.purge(touched);
        }
        kept
    }

    fn hold(&mut self, record: &Signed<Record>) {
        let listed = self.listed.entry(record.digest()).or_insert_with(|| {
            self.checksum ^= u64::from_be_bytes(record.digest().prefix());
            Listed { record: record.clone(), subjects: 0 }
        });
        listed.subjects += 1;
    }

    fn release(&mut self, record: Digest) {
        let listed = self.listed.get_mut(&record).expect("every version in a history is listed");
        listed.subjects -= 1;
        if listed.subjects == 0 {
            self.listed.remove(&record);
            self.checksum ^= u64::from_be_bytes(record.prefix());
        }
    }

    /// Undoes the records of revoked keys that their revocation does not honour.
    fn purge(&mut self, touched: &mut BTreeSet<AppName>) {
        // Even with nothing to undo here, it ends what was presumed.
        Arc::make_mut(&mut self.catalogue);
        let (valid, void): (Vec<_>, Vec<_>) = self
            .records()
            .into_iter()
            .partition(|record| record.signer() == self.root || self.authorise(record).is_ok());
        if !void.is_empty() {
            touched.extend(self.catalogue.all().map(|app| app.name.clone()));
            let Catalogue { apps, services, jobs, .. } = Catalogue::clone(&self.catalogue);
            *self = Self {
                catalogue: Arc::new(Catalogue { apps, services, jobs, ..Catalogue::default() }),
                refilling: self.refilling,
                ..Self::new(self.root)
            };
            self.merge(valid);
        }
    }

    /// Brings one application or service of the catalogue up to date.
    fn compose(&mut self, name: AppName) {
        self.compose_disk(&name);
        let manifest = self.current(&Subject::manifest(&name));
        let Some(InForce { change: Change::Apply { spec, .. }, revision, .. }) = manifest else {
            return self.unlist(&name);
        };
        let mut app = App::new(name.clone(), self.revision_of(spec, *revision, None), (**spec).clone());
        if let Some(Change::SetPriority { priority, .. }) = self.in_force(&Subject::priority(&name)) {
            app.priority = *priority;
        }
        if let Some(Change::SetReservations { reservations, .. }) = self.in_force(&Subject::reservations(&name)) {
            app.reservations.clone_from(reservations);
        }
        app.frozen =
            matches!(self.in_force(&Subject::freeze(Some(&name))), Some(Change::SetFrozen { frozen: true, .. }));
        app.custody = self.custody(&name);
        let app = self.judged(app);
        if self.catalogue.get(&name).is_none_or(|current| **current != app) {
            self.unlist(&name);
            Arc::make_mut(&mut self.catalogue).list_for(&app.spec).insert(name, Arc::new(app));
        }
    }

    /// Makes a new catalogue even if the last lacked it too, since that is news to a member that [`Presumed`] it.
    fn unlist(&mut self, name: &AppName) {
        let Catalogue { apps, services, jobs, .. } = Arc::make_mut(&mut self.catalogue);
        jobs.remove(name);
        apps.remove(name);
        services.remove(name);
    }

    fn custody(&self, app: &AppName) -> Option<Custody> {
        let InForce { stamp, change, .. } = self.topics.get(&Subject::charter(app))?.in_force.as_ref()?;
        let Change::SetCharter { charter, .. } = change else { return None };
        let home = match self.in_force(&Subject::home(app)) {
            Some(Change::SetHome { node, .. }) => *node,
            _ => charter.first,
        };
        let id = CharterId(stamp.serial, u64::from_be_bytes(stamp.record.prefix()));
        Some(Custody { id, charter: charter.clone(), home })
    }
}
