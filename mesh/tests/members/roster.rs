use bourse_mesh::{Error, Mesh, MeshConfig};
use bourse_protocol::{Holdings, Message, Report, Sequence};

use crate::harness::{Cluster, Peer, soon, vacant_address};

#[tokio::test]
async fn a_member_joins_through_any_other_and_messages_flow() {
    let cluster = Cluster::new();
    let [first, second] = cluster.members().await;
    let third = cluster.join("third", &[second.address()]).await;
    third.sees_up(3).await;
    for to in [&first, &third] {
        third.mesh.send(to.id(), Message::Unknown);
        to.sees(|seen| seen.messages == [(third.id(), Message::Unknown)]).await;
    }
}

#[tokio::test]
async fn messages_arrive_in_order() {
    let cluster = Cluster::new();
    let [sender, receiver] = cluster.members().await;
    let numbered = |count| Message::Holdings(Holdings { sequence: Sequence { boot: 1, count }, holdings: Vec::new() });
    for count in 0..5_000 {
        sender.mesh.send(receiver.id(), numbered(count));
        if count % 7 == 0 {
            tokio::task::yield_now().await;
        }
    }
    receiver.sees(|seen| seen.messages.len() == 5_000).await;
    assert!(receiver.seen.borrow().messages.iter().zip(0..).all(|((_, message), count)| *message == numbered(count)));
}

#[tokio::test]
async fn a_member_waits_for_a_peer_that_is_not_up_yet() {
    let (cluster, listen) = (Cluster::new(), vacant_address());
    let early = cluster.join("early", &[listen]).await;
    early.sees_up(1).await;
    let _late = Peer::start(MeshConfig { listen, ..cluster.config("late", &[]) }).await.unwrap();
    early.sees_up(2).await;
}

#[tokio::test]
async fn a_restarted_member_keeps_its_id_and_finds_its_peers_unaided() {
    let cluster = Cluster::new();
    let [stayer, leaver] = cluster.members().await;
    let (id, boot) = (leaver.id(), leaver.mesh.member().boot);
    leaver.mesh.leave().await;
    stayer.sees_up(1).await;
    let back = cluster.join("n1", &[]).await;
    stayer.sees(|seen| seen.roster.get(id) == Some(back.mesh.member())).await;
    assert!(back.mesh.member().boot > boot);
}

#[tokio::test]
async fn a_crashed_member_goes_down_everywhere() {
    let cluster = Cluster::new();
    let [crashed, others @ ..] = cluster.members::<10>().await;
    let id = crashed.id();
    drop(crashed);
    for member in &others {
        member.sees(|seen| seen.roster.get(id).is_some_and(|it| !it.up) && seen.roster.nodes().len() == 9).await;
    }
}

#[tokio::test]
async fn a_survey_of_a_large_cluster_has_each_members_own_report() {
    let cluster = Cluster::new();
    let members = cluster.members::<40>().await;
    let client = cluster.client(&members[7]).await;
    let complete = async {
        loop {
            let survey = client.survey().await.unwrap();
            if survey.reports.len() == members.len() {
                return survey;
            }
        }
    };
    let survey = soon(complete).await;
    for (id, report) in &survey.reports {
        assert!(matches!(report, Report::Node(it) if it.labels["name"] == survey.roster.get(*id).unwrap().name));
    }
}

#[tokio::test]
async fn a_member_that_stops_reading_holds_up_no_other() {
    let cluster = Cluster::new();
    let [sender, reader] = cluster.members().await;
    let (deaf, unread) = Mesh::start(cluster.config("deaf", &[sender.address()])).await.unwrap();
    sender.sees_up(3).await;
    while unread.len() < unread.max_capacity() {
        (0..100_000).for_each(|_| sender.mesh.send(deaf.member().id, Message::Unknown));
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    sender.mesh.send(reader.id(), Message::Unknown);
    reader.sees(|seen| seen.messages.len() == 1).await;
    sender.sees_up(3).await;
    assert!(!sender.mesh.client().survey().await.unwrap().reports.contains_key(&deaf.member().id));
}

#[tokio::test]
async fn two_daemons_cannot_share_a_port_or_a_data_folder() {
    let cluster = Cluster::new();
    let [first] = cluster.members().await;
    let same_port = MeshConfig { listen: first.address(), ..cluster.config("other", &[]) };
    assert!(matches!(Peer::start(same_port).await, Err(Error::Listen { .. })));
    assert!(matches!(Peer::start(cluster.config("n0", &[])).await, Err(Error::DataDirInUse(_))));
}

#[tokio::test]
async fn addresses_that_cannot_work_are_refused() {
    let cluster = Cluster::new();
    let everywhere = MeshConfig { listen: "0.0.0.0:7400".parse().unwrap(), ..cluster.config("n", &[]) };
    assert!(matches!(Peer::start(everywhere).await, Err(Error::Unspecified(_))));
    let portless = MeshConfig { peers: vec!["127.0.0.1".to_owned()], ..cluster.config("n", &[]) };
    assert!(matches!(Peer::start(portless).await, Err(Error::BadAddress(_))));
}
