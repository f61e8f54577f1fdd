//! Who may change what.

use bourse_protocol::{Change, NamedKey, PublicKey, Rights, Signed, Statement, Subject};

use super::{Ledger, MAX_RECORD_BYTES, Record};

/// What history calls the key that `init` made.
pub const ROOT_KEY_NAME: &str = "root";
/// What it calls the nodes, which sign verdicts.
const NODES_NAME: &str = "the cluster";
const MAX_MEMBER_BYTES: usize = 16 << 10;
const MAX_SLEEP_BYTES: usize = 4 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the change is larger than {} MiB; make it in parts", MAX_RECORD_BYTES >> 20)]
    TooLarge,
    #[error("a sleeper's labels and runtimes take more than {} KiB", MAX_SLEEP_BYTES >> 10)]
    SleeperTooLarge,
    #[error("the change is damaged or forged")]
    Forged,
    #[error("this admin key is not one of the cluster's")]
    UnknownKey,
    #[error("the verdict is on no update that this member knows of")]
    NoSuchTrial,
    #[error("the admin key `{0}` has been revoked")]
    Revoked(String),
    #[error("the admin key `{0}` may change only priorities")]
    OnlyPriorities(String),
    #[error("the admin key `{0}` may change only priorities, drains, freezes, the goal and wakes")]
    OnlyOperations(String),
    #[error("only the key that `bourse init` made may add or revoke keys, and this is `{0}`")]
    NotRoot(String),
}

impl Ledger {
    pub(super) fn authorise(&self, signed: &Signed<Record>) -> Result<Record, Refusal> {
        if signed.size() > MAX_RECORD_BYTES {
            return Err(Refusal::TooLarge);
        }
        let open = || signed.open().ok_or(Refusal::Forged);
        if signed.signer() == self.root {
            return open();
        }
        let Some(key) = self.named_key(signed.signer()) else {
            // It takes the join token to hand in a record, and that is enough to judge a trial or list oneself as a sleeper.
            let record =
                (signed.size() <= MAX_MEMBER_BYTES).then(|| signed.open()).flatten().ok_or(Refusal::UnknownKey)?;
            return match record.is_own_sleep(signed.signer()) {
                true if signed.size() > MAX_SLEEP_BYTES => Err(Refusal::SleeperTooLarge),
                true => Ok(record),
                false => self.admit_verdict(record),
            };
        };
        let record = open()?;
        let mut subjects = record.edits.iter().map(|edit| &edit.subject);
        match key.power {
            _ if subjects.clone().any(Subject::is_key) => Err(Refusal::NotRoot(key.name.clone())),
            Rights::Admin => Ok(record),
            Rights::Operations if subjects.clone().all(Subject::is_operation) => Ok(record),
            Rights::Operations => Err(Refusal::OnlyOperations(key.name.clone())),
            Rights::Priorities if subjects.all(Subject::is_priority) => Ok(record),
            Rights::Priorities => Err(Refusal::OnlyPriorities(key.name.clone())),
            Rights::Revoked if key.honoured.contains(&signed.digest()) => Ok(record),
            Rights::Revoked => Err(Refusal::Revoked(key.name.clone())),
            Rights::Unknown => Err(Refusal::UnknownKey),
        }
    }

    /// Whether `key` may change applications, and so add content and read secrets.
    pub fn is_admin(&self, key: PublicKey) -> bool {
        key == self.root || self.named_key(key).is_some_and(|named| named.power == Rights::Admin)
    }

    /// The statement, if an administrator signed it.
    pub fn admin_statement<T: Statement>(&self, signed: &Signed<T>) -> Option<T> {
        if self.is_admin(signed.signer()) { signed.open() } else { None }
    }

    /// Puts records after those that they depend on: the root's name the other keys, and theirs open the trials.
    pub(super) fn precedence(&self, record: &Signed<Record>) -> u8 {
        if record.signer() == self.root { 0 } else { 1 + u8::from(self.named_key(record.signer()).is_none()) }
    }

    pub(super) fn has_revoked_a_key(&self) -> bool {
        let mut in_force = self.topics.values().filter_map(|topic| Some(&topic.in_force.as_ref()?.change));
        in_force.any(|change| matches!(change, Change::SetKey(named) if named.power == Rights::Revoked))
    }

    /// Whether `key` may say where and whether things run, as a console's may.
    pub fn may_operate(&self, key: PublicKey) -> bool {
        self.is_admin(key) || self.named_key(key).is_some_and(|named| named.power == Rights::Operations)
    }

    pub(super) fn author(&self, key: PublicKey) -> &str {
        self.named_key(key).map_or(if key == self.root { ROOT_KEY_NAME } else { NODES_NAME }, |named| &named.name)
    }

    fn named_key(&self, key: PublicKey) -> Option<&NamedKey> {
        match self.in_force(&Subject::key(key))? {
            Change::SetKey(named) => Some(named),
            _ => None,
        }
    }

    /// Every named key. Each lists as honoured the records that it has signed, which is what revoking it would keep.
    pub fn keys(&self) -> Vec<NamedKey> {
        let records = self.records();
        let signed_by = |key| records.iter().filter(|record| record.signer() == key).map(Signed::digest).collect();
        let keys = self.topics.values().filter_map(|topic| match &topic.in_force.as_ref()?.change {
            Change::SetKey(named) => Some(NamedKey { honoured: signed_by(named.key), ..named.clone() }),
            _ => None,
        });
        keys.collect()
    }
}
