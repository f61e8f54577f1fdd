use std::fs;
use std::os::unix::fs::PermissionsExt;

use bourse_mesh::{AdminKey, Client, Error, JoinToken, MeshConfig};

use crate::harness::{Cluster, Peer, apply, soon, vacant_address};

#[tokio::test]
async fn a_wrong_token_is_named_as_the_cause() {
    let (ours, theirs) = (Cluster::new(), Cluster::new());
    let [member] = ours.members().await;
    let client = Client::connect(&member.address().to_string(), &theirs.token()).await;
    assert!(matches!(client, Err(Error::WrongToken(_))));
    assert!(matches!(Peer::start(theirs.config("n", &[member.address()])).await, Err(Error::WrongToken(_))));
    let corrected = MeshConfig { token: ours.token(), ..theirs.config("n", &[member.address()]) };
    Peer::start(corrected).await.unwrap().sees_up(2).await;
}

#[tokio::test]
async fn a_daemon_is_expelled_when_a_late_peer_refuses_its_token() {
    let (ours, theirs, listen) = (Cluster::new(), Cluster::new(), vacant_address());
    let stranger = theirs.join("stranger", &[listen]).await;
    let _member = Peer::start(MeshConfig { listen, ..ours.config("n", &[]) }).await.unwrap();
    stranger.sees(|seen| matches!(seen.expelled, Some(Error::WrongToken(_)))).await;
}

#[tokio::test]
async fn the_join_token_alone_changes_nothing() {
    let cluster = Cluster::new();
    let [member] = cluster.members().await;
    let client = cluster.client(&member).await;
    let refusal = client.publish(&Cluster::new().key, vec![apply("shop", "a")]).await.unwrap_err();
    assert!(refusal.to_string().contains("not one of the cluster's"), "{refusal}");
    assert!(client.survey().await.unwrap().catalogue.apps.is_empty());
}

#[tokio::test]
async fn eviction_replaces_the_token_for_all_who_remain() {
    let cluster = Cluster::new();
    let [gateway, witness, away, evicted] = cluster.members().await;
    let (old_token, evicted_id) = (cluster.token(), evicted.id());
    away.mesh.leave().await;
    let client = cluster.client(&gateway).await;
    let roster = client.roster().await.unwrap();
    assert!(client.evict(&cluster.key, gateway.id(), &roster).await.is_err());
    client.evict(&cluster.key, evicted_id, &roster).await.unwrap();

    evicted.sees(|seen| matches!(seen.expelled, Some(Error::Evicted))).await;
    witness.sees(|seen| seen.roster.get(evicted_id).is_none()).await;
    let with_old = Client::connect(&witness.address().to_string(), &old_token).await;
    assert!(matches!(with_old, Err(Error::ReplacedToken(_))));
    assert!(client.survey().await.is_err());

    let back = cluster.join("n2", &[]).await;
    let newcomer = cluster.join("newcomer", &[gateway.address()]).await;
    cluster.client(&gateway).await.publish(&cluster.key, vec![apply("shop", "a")]).await.unwrap();
    for member in [&witness, &back, &newcomer] {
        member.sees_up(4).await;
        member.sees_apps(&["shop"]).await;
    }
    let token_of = |home: &str| fs::read(cluster.path(home).join("join.token")).unwrap();
    soon(async {
        while ["n0", "n1", "n2"].iter().any(|home| token_of(home) != token_of("")) {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    })
    .await;
    assert_ne!(token_of("n3"), token_of(""));
    assert!(evicted.seen.borrow().catalogue.apps.is_empty());
}

#[tokio::test]
async fn secrets_are_private_and_never_overwritten() {
    let cluster = Cluster::new();
    let [_member] = cluster.members().await;
    for file in ["join.token", "admin.key", "n0/mesh/identity"] {
        assert_eq!(fs::metadata(cluster.path(file)).unwrap().permissions().mode() & 0o077, 0, "{file}");
    }
    assert!(matches!(bourse_mesh::init(&cluster.path("")), Err(Error::Exists(_))));
    assert!(matches!(AdminKey::create(&cluster.path("admin.key")), Err(Error::Exists(_))));
}

#[tokio::test]
async fn a_token_is_read_as_editors_save_it_but_not_once_it_is_altered() {
    let cluster = Cluster::new();
    let [member] = cluster.members().await;
    let text = fs::read_to_string(cluster.path("join.token")).unwrap();
    let text = text.trim();
    let utf16 = format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let wrapped = format!("\u{feff}  {}\r\n{} \r\n\r\n", &text[..60], &text[60..]);
    for saved in [wrapped.into_bytes(), text.to_uppercase().into_bytes(), utf16] {
        fs::write(cluster.path("join.token"), saved).unwrap();
        cluster.client(&member).await;
    }
    for altered in [&text[..text.len() - 8], "", &fs::read_to_string(cluster.path("admin.key")).unwrap()] {
        fs::write(cluster.path("join.token"), altered).unwrap();
        assert!(matches!(JoinToken::load(&cluster.path("")), Err(Error::BadCredential { .. })));
    }
}
