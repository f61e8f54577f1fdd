//! Gathering an application's output from every node.

use std::collections::BTreeSet;
use std::time::Duration;

use bourse_mesh::{Client, Error as MeshError, Survey, within};
use bourse_protocol::{AppName, InstanceId, LOGS_SERVICE, LogQuery, LogReply, Member, MemberId, Report};
use futures::stream::{self, FuturesUnordered, StreamExt};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::Result;

/// The most nodes that are asked at once. In a larger cluster, only those that have the application are followed.
const BREADTH: usize = 32;
const LOOK_FOR_NODES_EVERY: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(20);
/// For a page, which one hung node must not hold up.
const SHORT_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Serialize, JsonSchema)]
pub struct LogLine {
    pub node: String,
    pub instance: InstanceId,
    /// Whether the instance had ended by the time that it was asked for.
    pub ended: bool,
    /// As the application wrote it, less secrets: it may hold control characters.
    pub text: String,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct LastLines {
    pub lines: Vec<LogLine>,
    /// The nodes that did not answer in time, whose lines are missing.
    pub unheard: Vec<String>,
}

#[derive(Debug)]
pub enum LogEvent {
    /// Of one instance, in order.
    Lines(Vec<LogLine>),
    /// A node's lines may be missing.
    Unheard { node: String, why: String },
}

/// Sends `events` the last `tail` lines of each of `app`'s instances. If it is to `follow`, it never returns: drop it.
pub async fn logs(
    client: &Client,
    app: &AppName,
    tail: Option<usize>,
    follow: bool,
    events: mpsc::Sender<LogEvent>,
) -> Result<()> {
    let survey = client.survey().await?;
    let mut wanted = if follow { likely_hosts(&survey, app) } else { Vec::new() };
    let others = nodes(&survey).filter(|node| !wanted.contains(node)).collect();
    let mut seen = read_once(client, app, others, tail, &events).await;
    if !follow {
        return Ok(());
    }

    let (mut followed, mut readers) = (BTreeSet::new(), FuturesUnordered::new());
    let mut tail = tail;
    loop {
        let fresh = wanted.drain(..).filter(|node| followed.insert(node.id));
        let query = || LogQuery { app: app.clone(), tail, follow, seen: seen.clone() };
        readers.extend(fresh.map(|node| read(client, node, query(), &events)));
        tail = None;
        let mut look = std::pin::pin!(async {
            sleep(LOOK_FOR_NODES_EVERY).await;
            client.survey().await
        });
        wanted = loop {
            tokio::select! {
                Some((node, instances)) = readers.next() => {
                    followed.remove(&node);
                    seen.extend(instances);
                }
                survey = &mut look => break survey.as_ref().map(|survey| likely_hosts(survey, app)).unwrap_or_default(),
            }
        };
    }
}

fn nodes(survey: &Survey) -> impl Iterator<Item = Member> {
    survey.roster.nodes().iter().filter_map(|&node| survey.roster.get(node).cloned())
}

/// Every node of a small cluster, and those of a large one that run `app` or have failed to.
pub fn likely_hosts(survey: &Survey, app: &AppName) -> Vec<Member> {
    let small = survey.roster.nodes().len() <= BREADTH;
    nodes(survey).filter(|node| small || is_involved(survey, node.id, app)).collect()
}

pub(crate) async fn last_lines(client: &Client, app: &AppName, nodes: Vec<Member>, tail: usize) -> LastLines {
    let ask = async |node: Member| {
        let (events, mut heard) = mpsc::channel(1);
        let (name, mut lines) = (node.name.clone(), Some(Vec::new()));
        let gather = async {
            while let Some(event) = heard.recv().await {
                match event {
                    LogEvent::Lines(more) => lines.get_or_insert_default().extend(more),
                    LogEvent::Unheard { .. } => lines = None,
                }
            }
        };
        let read =
            async move { timeout(SHORT_PATIENCE, read_once(client, app, vec![node], Some(tail), &events)).await };
        let (answer, ()) = tokio::join!(read, gather);
        answer.ok().and(lines).ok_or(name)
    };
    let mut last = LastLines::default();
    for answer in stream::iter(nodes).map(ask).buffer_unordered(BREADTH).collect::<Vec<_>>().await {
        match answer {
            Ok(lines) => last.lines.extend(lines),
            Err(node) => last.unheard.push(node),
        }
    }
    last
}

/// Returns the instances whose lines it passed on.
async fn read_once(
    client: &Client,
    app: &AppName,
    nodes: Vec<Member>,
    tail: Option<usize>,
    events: &mpsc::Sender<LogEvent>,
) -> BTreeSet<InstanceId> {
    let query = || LogQuery { app: app.clone(), tail, follow: false, seen: BTreeSet::new() };
    let readers = stream::iter(nodes).map(|node| read(client, node, query(), events));
    readers.buffer_unordered(BREADTH).flat_map(|(_, instances)| stream::iter(instances)).collect().await
}

fn is_involved(survey: &Survey, node: MemberId, app: &AppName) -> bool {
    let Some(Report::Node(report)) = survey.reports.get(&node) else { return false };
    report.instances.iter().any(|instance| instance.app == *app) || report.obstacles.iter().any(|it| it.app == *app)
}

/// Returns the instances whose lines it passed on.
async fn read(
    client: &Client,
    node: Member,
    query: LogQuery,
    events: &mpsc::Sender<LogEvent>,
) -> (MemberId, BTreeSet<InstanceId>) {
    let mut shown = BTreeSet::new();
    let relay = async {
        let mut channel = client.call(node.id, LOGS_SERVICE).await?;
        channel.send(&query).await.map_err(MeshError::Connection)?;
        loop {
            match within(PATIENCE, channel.receive()).await.map_err(MeshError::Connection)? {
                LogReply::Lines { instance, ended, lines } => {
                    shown.insert(instance);
                    let line = |text| LogLine { node: node.name.clone(), instance, ended, text };
                    _ = events.send(LogEvent::Lines(lines.into_iter().map(line).collect())).await;
                }
                LogReply::CaughtUp if query.follow => {}
                LogReply::CaughtUp => return Ok::<_, MeshError>(()),
            }
        }
    };
    if let Err(error) = relay.await {
        _ = events.send(LogEvent::Unheard { node: node.name, why: error.to_string() }).await;
    }
    (node.id, shown)
}
