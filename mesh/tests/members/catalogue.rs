use std::fs;

use bourse_mesh::{Error, MeshConfig};
use bourse_protocol::{Change, Fate, Subject};

use crate::harness::{Cluster, Peer, apply, soon};

#[tokio::test]
async fn a_change_reaches_every_member_and_survives_a_restart_of_all() {
    let cluster = Cluster::new();
    let members = cluster.members::<10>().await;
    cluster.client(&members[3]).await.publish(&cluster.key, vec![apply("shop", "a")]).await.unwrap();
    for member in &members {
        member.sees_apps(&["shop"]).await;
    }
    for member in members {
        member.mesh.leave().await;
    }
    cluster.join("n9", &[]).await.sees_apps(&["shop"]).await;
}

#[tokio::test]
async fn publishing_counts_the_durable_copies() {
    let cluster = Cluster::new();
    let [first] = cluster.members().await;
    let client = cluster.client(&first).await;
    assert_eq!(client.publish(&cluster.key, vec![apply("shop", "a")]).await.unwrap(), 1);
    let _second = cluster.join("second", &[first.address()]).await;
    first.sees_up(2).await;
    let before = fs::read(cluster.path("second/mesh/catalogue")).unwrap();
    assert_eq!(client.publish(&cluster.key, vec![apply("wiki", "a")]).await.unwrap(), 2);
    assert!(fs::read(cluster.path("second/mesh/catalogue")).unwrap().len() > before.len());
}

#[tokio::test]
async fn a_member_that_was_away_catches_up_and_brings_nothing_back() {
    let cluster = Cluster::new();
    let [stayer, leaver] = cluster.members().await;
    let client = stayer.mesh.client();
    client.publish(&cluster.key, vec![apply("old", "a")]).await.unwrap();
    leaver.sees_apps(&["old"]).await;
    leaver.mesh.leave().await;
    let old = "old".parse().unwrap();
    let subject = Subject::manifest(&old);
    client.publish(&cluster.key, vec![Change::Remove { app: old }, apply("new", "a")]).await.unwrap();
    let back = cluster.join("n1", &[]).await;
    back.sees_apps(&["new"]).await;
    let history = cluster.client(&back).await.history(subject).await.unwrap();
    let fates: Vec<_> = history.iter().map(|version| (version.author.as_str(), version.fate)).collect();
    assert_eq!(fates, [("root", Fate::InForce), ("root", Fate::Superseded)]);
}

#[tokio::test]
async fn a_damaged_store_is_kept_aside_and_refilled() {
    let cluster = Cluster::new();
    let [stayer, leaver] = cluster.members().await;
    leaver.mesh.client().publish(&cluster.key, vec![apply("shop", "a")]).await.unwrap();
    stayer.sees_apps(&["shop"]).await;
    leaver.mesh.leave().await;
    let file = cluster.path("n1/mesh/catalogue");
    let mut damaged = fs::read(&file).unwrap();
    damaged[100] ^= 1;
    fs::write(&file, &damaged).unwrap();
    cluster.join("n1", &[]).await.sees_apps(&["shop"]).await;
    let mut files = fs::read_dir(cluster.path("n1/mesh")).unwrap().map(|file| file.unwrap().path());
    let aside = files.find(|path| path.to_string_lossy().contains("catalogue.damaged")).unwrap();
    assert_eq!(fs::read(aside).unwrap(), damaged);
}

#[tokio::test]
async fn a_lost_ledger_is_not_whole_until_its_peers_have_been_asked_however_often_it_restarts() {
    let cluster = Cluster::new();
    let is_refilling = |peer: &Peer| peer.mesh.consult(|ledger| ledger.is_refilling());
    let [keeper, loser] = cluster.members().await;
    keeper.mesh.client().publish(&cluster.key, vec![apply("shop", "a")]).await.unwrap();
    keeper.mesh.leave().await;
    loser.mesh.leave().await;
    fs::remove_file(cluster.path("n1/mesh/catalogue")).unwrap();

    let loser = cluster.join("n1", &[]).await;
    loser.mesh.client().publish(&cluster.key, vec![apply("wiki", "a")]).await.unwrap();
    loser.mesh.leave().await;
    let loser = cluster.join("n1", &[]).await;
    assert!(is_refilling(&loser));

    let _keeper = cluster.join("n0", &[loser.address()]).await;
    soon(async {
        while is_refilling(&loser) {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    })
    .await;
    assert_eq!(loser.mesh.consult(|ledger| ledger.catalogue().apps.len()), 2);
}

#[tokio::test]
async fn another_clusters_data_folder_is_left_alone() {
    let cluster = Cluster::new();
    let [member] = cluster.members().await;
    member.mesh.client().publish(&cluster.key, vec![apply("shop", "a")]).await.unwrap();
    member.mesh.leave().await;
    let mistaken = MeshConfig { token: Cluster::new().token(), ..cluster.config("n0", &[]) };
    assert!(matches!(Peer::start(mistaken).await, Err(Error::OtherCluster(_))));
    cluster.join("n0", &[]).await.sees_apps(&["shop"]).await;
}

#[tokio::test]
async fn five_thousand_applications_reach_members_old_and_new() {
    let cluster = Cluster::new();
    let [first, second] = cluster.members().await;
    let client = cluster.client(&first).await;
    // Commands long enough that a newcomer needs several pages.
    let command = "x".repeat(1_000);
    for batch in 0..5 {
        let changes = (0..1_000).map(|number| apply(&format!("app{batch}-{number}"), &command)).collect();
        client.publish(&cluster.key, changes).await.unwrap();
    }
    let newcomer = cluster.join("newcomer", &[second.address()]).await;
    for member in [&second, &newcomer] {
        member.sees(|seen| seen.catalogue.apps.len() == 5_000).await;
    }
    assert_eq!(client.survey().await.unwrap().catalogue, newcomer.seen.borrow().catalogue);
}
