//! Listing this node as a sleeper, and remembering those that are listed.

use std::sync::Arc;

use bourse_protocol::{FEWEST_COPIES, Member, MemberId, Sleeper};
use jiff::Timestamp;
use tracing::debug;

use super::Daemon;
use crate::Error;
use crate::request::Batch;

impl Daemon {
    /// `None` takes it off the list.
    pub(crate) async fn list_as(self: &Arc<Self>, sleeper: Option<Sleeper>) -> Result<(), Error> {
        let (id, sleeps) = (self.member.id, sleeper.is_some());
        let record = self.replica.ledger.lock().sleep_record(id, sleeper, Timestamp::now());
        match self.merge(Batch { records: vec![self.key.sign(&record)], token: None }, &self.neighbours()) {
            Some(refusal) => Err(Error::Refused(refusal.to_string())),
            None if sleeps && !self.replica.catalogue.borrow().sleepers.contains_key(&id) => {
                Err(Error::Refused("the catalogue's list of sleepers is full".to_owned()))
            }
            None => self.persist().await,
        }
    }

    pub(crate) async fn bequeath(self: &Arc<Self>, heirs: &[MemberId]) -> Result<(), Error> {
        let mut copies = 0;
        for &heir in heirs {
            copies += usize::from(self.push_all(heir).await.inspect_err(|error| debug!("{heir}: {error}")).is_ok());
            if copies == FEWEST_COPIES {
                return Ok(());
            }
        }
        Err(Error::Refused(format!("only {copies} of the nodes that stay could store the catalogue")))
    }

    /// The roster, with the sleepers that it has forgotten or, since a restart, never knew.
    pub(super) fn known_members(&self) -> Vec<Member> {
        let (roster, catalogue) = (self.roster.borrow().clone(), self.replica.catalogue.borrow().clone());
        let forgotten = catalogue.sleepers.iter().filter(|(node, _)| roster.get(**node).is_none());
        roster.members().cloned().chain(forgotten.map(|(node, sleeper)| sleeper.member(*node))).collect()
    }
}
