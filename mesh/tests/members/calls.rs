use bourse_mesh::{Call, Channel};
use bourse_protocol::MemberId;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Cluster, Peer, soon};

/// Tells each caller who it is, then echoes.
fn echo(peer: &Peer) {
    let mut calls = peer.mesh.serve("echo");
    tokio::spawn(async move {
        while let Some(Call { from, mut channel }) = calls.recv().await {
            tokio::spawn(async move {
                channel.send(&from).await?;
                let (mut reader, mut writer) = tokio::io::split(channel);
                tokio::io::copy(&mut reader, &mut writer).await?;
                writer.shutdown().await
            });
        }
    });
}

async fn converse(mut channel: Channel) -> Option<MemberId> {
    let from = channel.receive().await.unwrap();
    let (sent, mut echoed) = ((0..3_000_000).map(|n| (n % 251) as u8).collect::<Vec<_>>(), Vec::new());
    let (mut reader, mut writer) = tokio::io::split(channel);
    let write = async {
        writer.write_all(&sent).await?;
        writer.shutdown().await
    };
    soon(async { tokio::try_join!(write, reader.read_to_end(&mut echoed)) }).await.unwrap();
    assert!(echoed == sent);
    from
}

#[tokio::test]
async fn a_service_knows_which_member_called_and_that_a_relayed_client_is_none() {
    let cluster = Cluster::new();
    let [a, b] = cluster.members().await;
    echo(&b);
    assert_eq!(converse(a.mesh.call(b.id(), "echo").await.unwrap()).await, Some(a.id()));
    assert_eq!(converse(cluster.client(&a).await.call(b.id(), "echo").await.unwrap()).await, None);
    assert_eq!(converse(cluster.client(&b).await.call(b.id(), "echo").await.unwrap()).await, None);
    assert_eq!(converse(b.mesh.client().call(b.id(), "echo").await.unwrap()).await, None);
}

#[tokio::test]
async fn a_call_that_cannot_be_put_through_says_why() {
    let cluster = Cluster::new();
    let [a, b] = cluster.members().await;
    let client = cluster.client(&a).await;
    let refusal = async |to| client.call(to, "echo").await.err().unwrap().to_string();
    assert_eq!(refusal(b.id()).await, "n1 does not serve echo");
    assert!(refusal(MemberId(7)).await.ends_with("is not a member"));
}

#[tokio::test]
async fn evicting_a_member_cuts_its_calls() {
    let cluster = Cluster::new();
    let [a, b] = cluster.members().await;
    echo(&a);
    let mut channel = b.mesh.call(a.id(), "echo").await.unwrap();
    channel.receive::<Option<MemberId>>().await.unwrap();
    cluster.client(&a).await.evict(&cluster.key, b.id(), &a.mesh.roster()).await.unwrap();
    assert!(soon(channel.read_u8()).await.is_err());
}
