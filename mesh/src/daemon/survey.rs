//! Gathering every member's report.

use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{MemberId, Signed};
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::Daemon;
use crate::Event;
use crate::request::{Reply, Request, Testimony};

const DEADLINE: Duration = Duration::from_secs(1);
/// To find a relay, and for it to wait out `DEADLINE`.
const RELAYED_DEADLINE: Duration = Duration::from_millis(2_500);
/// A relay that has not answered a greeting by then may be hung, so the next is greeted too.
const NEXT_RELAY_AFTER: Duration = Duration::from_millis(100);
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
        let ask = async |relay, of| match self.ask(relay, Request::Reports { nonce, of }).await {
            Ok(Reply::Reports(reports)) => Some(reports),
            _ => None,
        };
        relayed(group, &ask).await.unwrap_or_default()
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

/// Has a member of `group` that is seen to answer `ask` the whole group. Asking for no reports is the greeting.
async fn relayed<T, F>(group: &[MemberId], ask: impl Fn(MemberId, Vec<MemberId>) -> F) -> Option<T>
where
    F: Future<Output = Option<T>>,
{
    let mut greetings = FuturesUnordered::new();
    for (&relay, turn) in group.iter().zip(0..) {
        let greeting = ask(relay, Vec::new());
        greetings.push(async move {
            sleep(NEXT_RELAY_AFTER * turn).await;
            greeting.await.map(|_| relay)
        });
    }
    let relay = loop {
        if let Some(relay) = greetings.next().await? {
            break relay;
        }
    };
    drop(greetings);
    ask(relay, group.to_vec()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_group_is_heard_though_its_first_members_hang_or_refuse() {
        let group = Vec::from_iter((0..GROUP as u128).map(MemberId));
        let ask = async |relay: MemberId, of: Vec<MemberId>| match relay.0 {
            0 | 2 => std::future::pending().await,
            1 => None,
            _ => Some(of),
        };
        let heard = timeout(Duration::from_secs(60), relayed(&group, &ask)).await;
        assert_eq!(heard, Ok(Some(group.clone())));
    }
}
