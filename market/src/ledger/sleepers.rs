//! The list of sleepers, on which each node enters and removes itself.

use std::sync::Arc;

use bourse_protocol::{Catalogue, Change, MemberId, Sleeper, Subject};
use jiff::Timestamp;

use super::{Basis, Draft, Ledger, Record};

impl Ledger {
    /// The record for `node` to sign.
    pub fn sleep_record(&self, node: MemberId, sleeper: Option<Sleeper>, at: Timestamp) -> Record {
        let latest = self.topics.get(&Subject::sleep(node)).and_then(|topic| topic.history.first());
        let basis = Basis { serial: latest.map_or(0, |stamp| stamp.serial), ..self.basis(vec![Subject::sleep(node)]) };
        Draft::new([Change::SetSleep { node, sleeper: sleeper.map(Box::new) }]).record(&basis, at)
    }
}

pub(super) fn list_sleeper(catalogue: &mut Arc<Catalogue>, node: MemberId, sleeper: Option<&Sleeper>) {
    if catalogue.sleepers.get(&node) != sleeper {
        let sleepers = &mut Arc::make_mut(catalogue).sleepers;
        sleepers.remove(&node);
        sleepers.extend(sleeper.map(|sleeper| (node, sleeper.clone())));
    }
}
