//! An administrator's calls, by which certificates go into a backup and come back from one.

use std::io;
use std::time::Duration;

use bourse_mesh::{Channel, Mesh, within};
use bourse_protocol::{CERTIFICATES_SERVICE, CertificateDeposit, IssuedCertificate, Signed};
use futures::stream::{self, BoxStream, StreamExt};

use super::Acme;

const PATIENCE: Duration = Duration::from_secs(20);
const AT_ONCE: usize = 4;

pub struct Deposit {
    certificates: Vec<IssuedCertificate>,
    channel: Channel,
}

impl Deposit {
    /// The calls that an administrator has signed. Any other is hung up on.
    pub fn incoming(mesh: Mesh) -> BoxStream<'static, Self> {
        let mut calls = mesh.serve(CERTIFICATES_SERVICE);
        let read =
            stream::poll_fn(move |cx| calls.poll_recv(cx)).map(move |call| Self::read(mesh.clone(), call.channel));
        read.buffer_unordered(AT_ONCE).filter_map(std::future::ready).boxed()
    }

    async fn read(mesh: Mesh, mut channel: Channel) -> Option<Self> {
        let signed: Signed<CertificateDeposit> = within(PATIENCE, channel.receive()).await.ok()?;
        let by_admin = mesh.consult(|ledger| ledger.is_admin(signed.signer()));
        let deposit = signed.open().filter(|deposit| by_admin && deposit.to == mesh.member().id)?;
        Some(Self { certificates: deposit.certificates, channel })
    }

    /// Keeps those that are better than its own. The future sends back all that it then holds.
    pub fn settle(self, acme: Option<&mut Acme>) -> impl Future<Output = io::Result<()>> + use<> {
        let Self { certificates, mut channel } = self;
        let mut held = Vec::new();
        if let Some(acme) = acme {
            for issued in certificates {
                acme.keep(issued).unwrap_or_else(|error| tracing::warn!("a restored certificate: {error:#}"));
            }
            held.extend(acme.held.values().map(|(issued, _)| issued.clone()));
        }
        async move { within(PATIENCE, channel.send(&held)).await }
    }
}
