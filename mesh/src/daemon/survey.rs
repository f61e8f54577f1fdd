//! Gathering every member's report.

use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{MemberId, Signed};
use futures::future::join_all;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Daemon;
use crate::Event;
use crate::request::{Reply, Request, Testimony};

const DEADLINE: Duration = Duration::from_secs(1);
const RELAYED_DEADLINE: Duration = Duration::from_millis(1_500);
/// A larger cluster is asked in groups of this size, each through one of its members, so that no member has to connect
/// to all the others.
const GROUP: usize = 32;

impl Daemon {
    pub(super) async fn survey(self: &Arc<Self>, nonce: u64) -> Reply {
        let roster = self.roster.borrow().clone();
        let up: Vec<_> = roster.members().filter(|member| member.up).map(|member| member.id).collect();
        let reports = if up.len() <= GROUP {
            self.gather(nonce, &up).await
        } else {
            let groups = up.chunks(GROUP).map(|group| timeout(RELAYED_DEADLINE, self.gather_through(nonce, group)));
            join_all(groups).await.into_iter().flatten().flatten().collect()
        };
        let catalogue = self.replica.catalogue.borrow().clone();
        Reply::Survey { members: self.known_members(), catalogue, reports }
    }

    /// The reports of those of `group` that answer in time.
    pub(super) async fn gather(self: &Arc<Self>, nonce: u64, group: &[MemberId]) -> Vec<Signed<Testimony>> {
        let reports = group.iter().take(GROUP).map(|&member| timeout(DEADLINE, self.report_of(nonce, member)));
        join_all(reports).await.into_iter().flatten().flatten().collect()
    }

    async fn gather_through(self: &Arc<Self>, nonce: u64, group: &[MemberId]) -> Vec<Signed<Testimony>> {
        if group.contains(&self.member.id) {
            return self.gather(nonce, group).await;
        }
        for &relay in group {
            if let Ok(Reply::Reports(reports)) = self.ask(relay, Request::Reports { nonce, of: group.to_vec() }).await {
                return reports;
            }
        }
        Vec::new()
    }

    async fn report_of(self: &Arc<Self>, nonce: u64, member: MemberId) -> Option<Signed<Testimony>> {
        if member == self.member.id {
            let (wanted, report) = oneshot::channel();
            self.emit(Event::ReportWanted(wanted)).await;
            return Some(self.key.sign(&Testimony { nonce, report: report.await.ok()? }));
        }
        match self.ask(member, Request::Reports { nonce, of: vec![member] }).await {
            Ok(Reply::Reports(mut reports)) => reports.pop(),
            _ => None,
        }
    }
}
