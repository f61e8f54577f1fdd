//! The administrator's way in.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bourse_market::ledger::{Draft, Ledger};
use bourse_protocol::{
    Catalogue, Change, Edition, Eviction, FEWEST_COPIES, MemberId, NamedKey, Report, Roster, SecretInfo, SecretKey,
    Signed, Subject, Version,
};
use futures::future::join_all;
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tracing::warn;

use crate::call::Dialled;
use crate::credentials::Secret;
use crate::gate::Gate;
use crate::namesakes::told_apart;
use crate::net::{Endpoint, Link, resolve, within};
use crate::request::{Batch, Reply, Request, Testimony};
use crate::{AdminKey, Channel, Error, JoinToken, Mesh, disk};

const TIMEOUT: Duration = Duration::from_secs(20);
/// Not worth a thread.
const FEW_REPORTS: usize = 32;

/// The cluster as one member sees it, with what each member that answered in time says of itself.
pub struct Survey {
    pub roster: Arc<Roster>,
    pub catalogue: Arc<Catalogue>,
    pub reports: BTreeMap<MemberId, Report>,
}

/// Reaches the cluster through one member, without joining it. It connects again whenever it has to.
#[derive(Clone)]
pub struct Client(Way);

#[derive(Clone)]
enum Way {
    Local(Mesh),
    Remote(Arc<Remote>),
}

struct Remote {
    peer: String,
    token: JoinToken,
    endpoint: Endpoint,
    link: Mutex<Option<Link>>,
}

impl Remote {
    async fn link(&self) -> Result<Link, Error> {
        let mut link = self.link.lock().await;
        if let Some(open) = link.as_ref().filter(|link| !link.is_closed()) {
            return Ok(open.clone());
        }
        let (address, dialled) = self.endpoint.dial_any(&resolve(&self.peer).await?).await;
        let (dialled, _) = dialled.map_err(|rejection| rejection.into_error(address))?;
        Ok(link.insert(dialled).clone())
    }
}

impl Client {
    pub async fn connect(peer: &str, token: &JoinToken) -> Result<Self, Error> {
        let endpoint = Endpoint::new(&SecretKey::from_seed(rand::random()), Gate::new([token.secret]), false);
        let remote = Remote { peer: peer.to_owned(), token: token.clone(), endpoint, link: Mutex::default() };
        remote.link().await?;
        Ok(Self(Way::Remote(Arc::new(remote))))
    }

    pub(crate) fn local(mesh: Mesh) -> Self {
        Self(Way::Local(mesh))
    }

    /// Unlike a survey, this troubles no other member.
    pub async fn roster(&self) -> Result<Roster, Error> {
        let Reply::Roster(members) = self.ask(Request::Roster).await? else { return Err(irrelevant()) };
        Ok(told_apart(members))
    }

    pub async fn survey(&self) -> Result<Survey, Error> {
        let nonce = rand::random();
        let Reply::Survey { members, catalogue, reports } = self.ask(Request::Survey { nonce }).await? else {
            return Err(irrelevant());
        };
        Ok(Survey { roster: Arc::new(told_apart(members)), catalogue, reports: open(reports, nonce).await })
    }

    /// Makes all the changes or none, and returns how many hosts have stored them durably: two, unless no second
    /// host answered in time, which it warns of.
    pub async fn publish(&self, key: &AdminKey, changes: Vec<Change>) -> Result<usize, Error> {
        self.publish_with(key, changes, None).await
    }

    /// The latest versions of `subject`, newest first, with those that lost to a concurrent change.
    pub async fn history(&self, subject: Subject) -> Result<Vec<Version>, Error> {
        let Reply::History(versions) = self.ask(Request::History { subject }).await? else { return Err(irrelevant()) };
        Ok(versions)
    }

    /// The latest changes to any subject, newest first.
    pub async fn editions(&self) -> Result<Vec<Edition>, Error> {
        let Reply::Editions(editions) = self.ask(Request::Editions).await? else { return Err(irrelevant()) };
        Ok(editions)
    }

    /// Every named key, revoked or not. Publishing one with `Rights::Revoked` keeps the changes that it has made so far.
    pub async fn keys(&self) -> Result<Vec<NamedKey>, Error> {
        let Reply::Keys(keys) = self.ask(Request::Keys).await? else { return Err(irrelevant()) };
        Ok(keys)
    }

    /// The names of the secrets that are set.
    pub async fn secrets(&self) -> Result<Vec<SecretInfo>, Error> {
        let Reply::Secrets(secrets) = self.ask(Request::Secrets).await? else { return Err(irrelevant()) };
        Ok(secrets)
    }

    /// As [`Ledger::changes`], and so with the values of secrets. It fails rather than leave anything out.
    pub async fn changes(&self) -> Result<Vec<Change>, Error> {
        let in_full = |ledger: &Ledger| match ledger.unreadable() {
            Some(subject) => Err(Error::NewerChange(subject)),
            None => Ok(ledger.changes()),
        };
        self.consult(in_full).await?
    }

    /// Reads the whole ledger, which has to be fetched first.
    pub async fn consult<T>(&self, read: impl FnOnce(&Ledger) -> T) -> Result<T, Error> {
        let mut ledger = match &self.0 {
            Way::Local(mesh) => return Ok(mesh.consult(read)),
            Way::Remote(remote) => Ledger::new(remote.token.root),
        };
        loop {
            let Reply::Records(page) = self.ask(Request::Pull { have: ledger.digests() }).await? else {
                return Err(irrelevant());
            };
            if ledger.merge(page.records).fresh.is_empty() {
                return Ok(read(&ledger));
            }
        }
    }

    /// The member that this client goes through.
    pub async fn entry(&self) -> Result<MemberId, Error> {
        Ok(match &self.0 {
            Way::Local(mesh) => mesh.member().id,
            Way::Remote(remote) => remote.link().await?.peer.id,
        })
    }

    /// Opens a channel to any member's service. The entry member relays it, so only that one need be reachable.
    pub async fn call(&self, to: MemberId, service: &str) -> Result<Channel, Error> {
        let dialled = Dialled { to, service: service.to_owned(), for_client: true };
        match &self.0 {
            Way::Local(mesh) => mesh.daemon().call(&dialled).await,
            Way::Remote(remote) => {
                let link = remote.link().await?;
                dialled.place(&remote.endpoint, link.peer.id, link.there).await
            }
        }
    }

    /// Shuts `member` out, and replaces the join token: for the rest of `roster`, and in the file that this client's came
    /// from. Returns as [`Self::publish`] does.
    pub async fn evict(&self, key: &AdminKey, member: MemberId, roster: &Roster) -> Result<usize, Error> {
        let (through, old) = match &self.0 {
            Way::Local(mesh) => (mesh.member().id, mesh.daemon().token()),
            Way::Remote(remote) => (remote.link().await?.peer.id, remote.token.clone()),
        };
        if through == member {
            let why = "the new join token must not pass through the member to be evicted; name another with --peer";
            return Err(Error::Refused(why.to_owned()));
        }
        let new = old.with_secret(Secret::random());
        let eviction = Eviction {
            member,
            old_token: old.secret.fingerprint(),
            new_token: new.secret.fingerprint(),
            remaining: roster.members().map(|other| other.id).filter(|&id| id != member).collect(),
        };
        // If the reply is lost, this copy is what lets the administrator back in.
        let spare = new.path.with_extension("token.new");
        disk::replace(&spare, &new.text())?;
        let outcome = self.publish_with(key, vec![Change::Evict(eviction)], Some(new.secret)).await;
        if outcome.is_ok() {
            new.save()?;
        }
        if !matches!(outcome, Err(Error::Connection(_))) {
            std::fs::remove_file(&spare).map_err(Error::file(&spare))?;
        }
        outcome
    }

    async fn publish_with(&self, key: &AdminKey, changes: Vec<Change>, token: Option<Secret>) -> Result<usize, Error> {
        let draft = Draft::new(changes);
        let Reply::Basis(basis) = self.ask(Request::Basis { subjects: draft.subjects() }).await? else {
            return Err(irrelevant());
        };
        let records = vec![key.0.sign(&draft.record(&basis, Timestamp::now()))];
        let Reply::Stored { copies } = self.ask(Request::Publish(Batch { records, token })).await? else {
            return Err(irrelevant());
        };
        if copies < FEWEST_COPIES {
            warn!("there is only one copy of this change, as no member on a second host has stored it");
        }
        Ok(copies)
    }

    async fn ask(&self, request: Request) -> Result<Reply, Error> {
        let reply = match &self.0 {
            Way::Local(mesh) => mesh.daemon().answer(request).await,
            Way::Remote(remote) => {
                let link = remote.link().await?;
                within(TIMEOUT, request.send(&link)).await.inspect_err(|_| link.close()).map_err(Error::Connection)?
            }
        };
        match reply {
            Reply::Refused(why) => Err(Error::Refused(why)),
            reply => Ok(reply),
        }
    }
}

/// Checking and decoding reports is most of a large survey's cost, so every core takes a part.
async fn open(reports: Vec<Signed<Testimony>>, nonce: u64) -> BTreeMap<MemberId, Report> {
    let open_one = move |signed: Signed<Testimony>| {
        let testimony = signed.open().filter(|testimony| testimony.nonce == nonce)?;
        Some((signed.signer().member_id(), testimony.report))
    };
    if reports.len() <= FEW_REPORTS {
        return reports.into_iter().filter_map(open_one).collect();
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let parts = reports.chunks(reports.len().div_ceil(cores).max(FEW_REPORTS)).map(<[_]>::to_vec);
    let parts = parts.map(|part| spawn_blocking(move || Vec::from_iter(part.into_iter().filter_map(open_one))));
    join_all(parts).await.into_iter().flatten().flatten().collect()
}

fn irrelevant() -> Error {
    Error::Connection(io::Error::other("the member answered another question"))
}
