//! Leaving copies with nodes that stay, before this one is switched off.

use bourse_protocol::{FEWEST_COPIES, MemberId, Roster};

use super::Depot;
use crate::copies::spread;
use crate::wire::Request;
use crate::{Error, Result};

impl Depot {
    /// Returns once enough of `heirs` have each parcel that is here and that the catalogue names.
    pub async fn bequeath(&self, heirs: &[MemberId]) -> Result<()> {
        let (roster, here) = (self.mesh.roster(), self.mesh.member().id);
        let heirs: Roster = heirs.iter().filter_map(|heir| roster.get(*heir).cloned()).collect();
        for &id in &self.wanted().await.kept {
            let Some(slot) = self.slot(id) else { continue };
            if !slot.is_whole().await {
                continue;
            }
            let request = Request::Keep { id, permit: None, from: Some(here) };
            let keep = async |node| self.request(node, &request).await?.ear.hear_done(drop).await;
            let copies = spread(&heirs, id, &keep).await;
            if copies.keepers.len() < FEWEST_COPIES {
                return Err(Error::TooFewCopies(copies.troubles));
            }
        }
        Ok(())
    }
}
