//! The certificates that dispatchers have obtained by ACME, which are no part of the catalogue.

use std::time::Duration;

use bourse_mesh::{Error as MeshError, within};
use bourse_protocol::{CERTIFICATES_SERVICE, CertificateDeposit, IssuedCertificate, MemberId, Roster};
use futures::future::join_all;
use tracing::warn;

use crate::{Connection, Error, Result};

/// A dispatcher syncs each certificate that it is given before it answers.
const PATIENCE: Duration = Duration::from_secs(60);

impl Connection {
    /// Offers `certificates` to every dispatcher, and returns all that they then hold. It warns of one that is silent.
    pub(crate) async fn deposit(
        &self,
        roster: &Roster,
        certificates: &[IssuedCertificate],
    ) -> Result<Vec<IssuedCertificate>> {
        let key = self.key.as_ref().ok_or(Error::ReadOnly)?;
        let ask = async |to: MemberId| {
            let mut channel = self.client.call(to, CERTIFICATES_SERVICE).await?;
            let exchange = async {
                channel.send(&key.sign(&CertificateDeposit { to, certificates: certificates.to_vec() })).await?;
                channel.receive::<Vec<IssuedCertificate>>().await
            };
            within(PATIENCE, exchange).await.map_err(MeshError::Connection)
        };
        let dispatchers = roster.dispatchers().iter().filter_map(|&id| roster.get(id));
        let answers = dispatchers.map(async |dispatcher| {
            let answer = ask(dispatcher.id).await;
            answer.inspect_err(|error| warn!("left out the certificates of {}: {error}", dispatcher.name))
        });
        let mut held: Vec<_> = join_all(answers).await.into_iter().flatten().flatten().collect();
        held.sort();
        held.dedup();
        Ok(held)
    }
}
