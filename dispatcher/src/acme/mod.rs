//! Automatic certificates, among dispatchers of which none is special.
//!
//! Each dispatcher that lacks a fresh certificate asks the others for it, and orders one itself when its turn comes.
//! Turns are by rendezvous hashing, so there is usually one order, and any dispatcher can stand in for another.

mod deposit;
mod order;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bourse_mesh::Mesh;
use bourse_protocol::{AcmeMessage, Catalogue, Digest, IssuedCertificate, MemberId, Message, Roster};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

pub use self::deposit::Deposit;
pub use self::order::AcmeConfig;
use crate::saved;
use crate::tls::{Certificate, Certificates};

/// For a dispatcher that has just started to learn of the others.
const FIRST_TURN: Duration = Duration::from_secs(2);
const TURN: Duration = Duration::from_secs(90);
/// How long a dispatcher asks the others before it orders without an answer from all, and how often it asks afterwards.
const ASKING: Duration = Duration::from_secs(30);
const ASK_GAP: Duration = Duration::from_secs(1);
const MAX_ASKS_AT_ONCE: usize = 16;
/// Doubling from here stays within the five failures an hour that Let's Encrypt allows.
const FIRST_BACKOFF: Duration = Duration::from_secs(120);
const MAX_BACKOFF: Duration = Duration::from_secs(6 * 3600);
const ORDER_DEADLINE: Duration = Duration::from_secs(180);
/// For every dispatcher to confirm a challenge. One that stays silent is probably not serving either.
const PUBLISH_DEADLINE: Duration = Duration::from_secs(20);
const MAX_CHALLENGES: usize = 1024;
const ACCOUNT_FILE: &str = "_account.json";

pub struct Acme {
    config: AcmeConfig,
    folder: PathBuf,
    mesh: Mesh,
    certificates: Arc<Certificates>,
    roster: Arc<Roster>,
    hosts: BTreeSet<String>,
    held: BTreeMap<String, (IssuedCertificate, Timestamp)>,
    needs: BTreeMap<String, Need>,
    /// When each challenge that this dispatcher can answer was set.
    challenges: BTreeMap<String, Instant>,
    /// At most one order, which ends with its host and its result.
    ordering: JoinSet<(String, Result<IssuedCertificate>)>,
    to_publish: (mpsc::Sender<Publication>, mpsc::Receiver<Publication>),
    publishing: Option<Publication>,
}

struct Need {
    asked: Option<Instant>,
    /// The dispatchers that have said they have nothing better.
    lacking: BTreeSet<MemberId>,
    /// When the first in line may order. Each later one waits a turn more.
    order_at: Option<Instant>,
    backoff: Duration,
}

struct Publication {
    token: String,
    answer: String,
    began: Instant,
    heard: BTreeSet<MemberId>,
    /// Dropped to let the order go on.
    _done: oneshot::Sender<()>,
}

impl Acme {
    pub fn new(config: AcmeConfig, data_dir: &Path, mesh: Mesh, certificates: Arc<Certificates>) -> Result<Self> {
        ensure!(config.directory.starts_with("https://"), "`{}` is not an https:// URL", config.directory);
        let folder = data_dir.join("acme");
        bourse_mesh::disk::create_dir(&folder)?;
        let files: Vec<_> = std::fs::read_dir(&folder)?.flatten().map(|entry| entry.path()).collect();
        let mut acme = Self {
            config,
            folder,
            mesh,
            certificates,
            roster: Arc::default(),
            hosts: BTreeSet::new(),
            held: BTreeMap::new(),
            needs: BTreeMap::new(),
            challenges: BTreeMap::new(),
            ordering: JoinSet::new(),
            to_publish: mpsc::channel(1),
            publishing: None,
        };
        for file in files.iter().filter(|file| !file.ends_with(ACCOUNT_FILE)) {
            if let Some(Err(error)) = saved::load(file).map(|issued| acme.adopt(issued)) {
                tracing::warn!("ignoring {}: {error:#}", file.display());
            }
        }
        Ok(acme)
    }

    pub fn handle_roster(&mut self, roster: Arc<Roster>) {
        self.roster = roster;
    }

    pub fn handle_catalogue(&mut self, catalogue: &Catalogue) {
        let hosts = catalogue.apps.values().flat_map(|app| &app.spec.hosts);
        self.hosts = hosts.filter(|host| can_be_certified(host)).cloned().collect();
        self.needs.retain(|host, _| self.hosts.contains(host));
    }

    pub fn handle_message(&mut self, from: MemberId, message: AcmeMessage) {
        // A private key goes to dispatchers only.
        if !self.roster.dispatchers().contains(&from) {
            return;
        }
        match message {
            AcmeMessage::Challenge { token, answer } if self.challenges.len() < MAX_CHALLENGES => {
                self.set_challenge(&token, &answer);
                self.send(from, AcmeMessage::Heard { token });
            }
            AcmeMessage::Heard { token } => {
                if let Some(publication) = self.publishing.as_mut().filter(|publication| publication.token == token) {
                    publication.heard.insert(from);
                }
            }
            AcmeMessage::Wanted { host, renew_at } => match self.held.get(&host) {
                Some((issued, ours)) if Some(*ours) > renew_at => self.send(from, AcmeMessage::Issued(issued.clone())),
                _ => self.send(from, AcmeMessage::Lacking { host }),
            },
            AcmeMessage::Lacking { host } => {
                if let Some(need) = self.needs.get_mut(&host) {
                    need.lacking.insert(from);
                }
            }
            // No peer can displace a certificate that is not yet due for renewal.
            AcmeMessage::Issued(issued) if self.needs.contains_key(&issued.host) => {
                self.keep(issued).unwrap_or_else(|error| tracing::warn!("a shared certificate: {error:#}"));
            }
            AcmeMessage::Challenge { .. } | AcmeMessage::Issued(_) | AcmeMessage::Unknown => {}
        }
    }

    pub fn tick(&mut self, now: Instant) {
        self.publish(now);
        if let Some(Ok((host, result))) = self.ordering.try_join_next() {
            self.finish_order(&host, result, now);
        }
        self.find_needs();
        let others: BTreeSet<_> = self.others().collect();
        let all_lack = |need: &Need| need.lacking.is_superset(&others);
        let gap = |need: &Need| if all_lack(need) { ASKING } else { ASK_GAP };
        let due = self.needs.iter_mut().filter(|(_, need)| need.asked.is_none_or(|asked| asked + gap(need) <= now));
        let asks = due.take(MAX_ASKS_AT_ONCE).map(|(host, need)| {
            need.asked = Some(now);
            need.order_at.get_or_insert(now + FIRST_TURN);
            AcmeMessage::Wanted { host: host.clone(), renew_at: self.held.get(host).map(|(_, renew_at)| *renew_at) }
        });
        asks.collect::<Vec<_>>().into_iter().for_each(|ask| self.send_to_all(&ask));
        let is_due = |host: &str, need: &Need| {
            let asking = if all_lack(need) { Duration::ZERO } else { ASKING };
            need.order_at.is_some_and(|at| at + asking + TURN * self.place(host) <= now)
        };
        if self.ordering.is_empty()
            && let Some((host, _)) = self.needs.iter().find(|(host, need)| is_due(host, need))
        {
            self.begin_order(host.clone());
        }
    }

    fn find_needs(&mut self) {
        let today = Timestamp::now();
        for host in &self.hosts {
            let fresh = self.held.get(host).is_some_and(|(_, renew_at)| today < *renew_at);
            if fresh || self.certificates.file_for(host).is_some() {
                self.needs.remove(host);
            } else if !self.needs.contains_key(host) {
                self.needs.insert(
                    host.clone(),
                    Need { asked: None, lacking: BTreeSet::new(), order_at: None, backoff: FIRST_BACKOFF },
                );
            }
        }
    }

    /// How many dispatchers come before this one for a host.
    fn place(&self, host: &str) -> u32 {
        let rank = |id: MemberId| Digest::of(&[&id.0.to_be_bytes(), host.as_bytes()]);
        let ours = rank(self.mesh.member().id);
        self.others().filter(|&other| rank(other) < ours).count() as u32
    }

    fn begin_order(&mut self, host: String) {
        tracing::info!("ordering a certificate for {host}");
        let (config, account, queue) = (self.config.clone(), self.folder.join(ACCOUNT_FILE), self.to_publish.0.clone());
        let publish = move |token, answer| {
            let (_done, done) = oneshot::channel();
            drop(queue.try_send(Publication { token, answer, began: Instant::now(), heard: BTreeSet::new(), _done }));
            async { drop(done.await) }
        };
        self.ordering.spawn(async move {
            let result = tokio::time::timeout(ORDER_DEADLINE, config.order(&account, &host, publish)).await;
            (host, result.context("the authority took too long").flatten())
        });
    }

    fn finish_order(&mut self, host: &str, result: Result<IssuedCertificate>, now: Instant) {
        let kept = result.and_then(|issued| {
            self.send_to_all(&AcmeMessage::Issued(issued.clone()));
            self.keep(issued)
        });
        // Also after a success, so that a clock which makes every certificate look old cannot order without end.
        if let Some(need) = self.needs.get_mut(host) {
            need.order_at = Some(now + need.backoff);
            need.backoff = MAX_BACKOFF.min(2 * need.backoff);
        }
        kept.unwrap_or_else(|error| tracing::warn!("no certificate for {host}: {error:#}"));
    }

    fn publish(&mut self, now: Instant) {
        for (token, _) in self.challenges.extract_if(.., |_, set| now - *set > ORDER_DEADLINE) {
            self.certificates.remove_challenge(&token);
        }
        let Some(publication) = self.publishing.take().or_else(|| self.to_publish.1.try_recv().ok()) else { return };
        let Publication { token, answer, began, heard, .. } = &publication;
        self.set_challenge(token, answer);
        let unheard: Vec<_> = self.others().filter(|other| !heard.contains(other)).collect();
        for &other in &unheard {
            self.send(other, AcmeMessage::Challenge { token: token.clone(), answer: answer.clone() });
        }
        if !unheard.is_empty() && now - *began < PUBLISH_DEADLINE {
            self.publishing = Some(publication);
        }
    }

    fn set_challenge(&mut self, token: &str, answer: &str) {
        self.challenges.insert(token.to_owned(), Instant::now());
        self.certificates.set_challenge(token.to_owned(), answer.to_owned());
    }

    fn keep(&mut self, issued: IssuedCertificate) -> Result<()> {
        if self.adopt(issued.clone())? {
            tracing::info!("has a new certificate for {}", issued.host);
            saved::save(&self.folder.join(format!("{}.json", Digest::of(&[issued.host.as_bytes()]))), &issued)?;
        }
        Ok(())
    }

    /// Serves a certificate if it is better than the one held, and returns whether it was.
    fn adopt(&mut self, issued: IssuedCertificate) -> Result<bool> {
        let certificate = Certificate::parse(&issued.pem)?;
        ensure!(certificate.names.contains(&issued.host), "it is not for {}", issued.host);
        let renew_at = certificate.renew_at();
        let better = issued.directory == self.config.directory
            && self.held.get(&issued.host).is_none_or(|(_, held)| *held < renew_at);
        if better {
            self.certificates.set_issued(&issued.host, &certificate);
            self.held.insert(issued.host.clone(), (issued, renew_at));
        }
        Ok(better)
    }

    fn others(&self) -> impl Iterator<Item = MemberId> {
        self.roster.dispatchers().iter().copied().filter(|&id| id != self.mesh.member().id)
    }

    fn send(&self, to: MemberId, message: AcmeMessage) {
        self.mesh.send(to, Message::Acme(message));
    }

    fn send_to_all(&self, message: &AcmeMessage) {
        self.others().for_each(|other| self.send(other, message.clone()));
    }
}

/// The HTTP challenge proves neither a wildcard nor a name that only this network knows.
fn can_be_certified(host: &str) -> bool {
    host.contains('.') && !host.contains('*') && !host.ends_with(".localhost") && host.parse::<IpAddr>().is_err()
}
