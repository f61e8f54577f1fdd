use std::fs;

use bourse_mesh::AdminKey;
use bourse_store::{Error, Parcel, Shipper};

use crate::harness::*;

#[tokio::test]
async fn only_what_changed_is_sent_again() {
    let cluster = Cluster::of(2).await;
    let large = noise(3 * MIB, 1);
    let first = cluster.parcel(&[("large", &large), ("small", b"one"), ("twin", b"one")]);
    let receipt = cluster.ship(&first).await.unwrap();
    assert_eq!((receipt.sent, receipt.copies), (first.size(), 2));
    assert_eq!(cluster.ship(&first).await.unwrap().sent, 0);
    assert_eq!(cluster.ship(&cluster.parcel(&[("moved", &large), ("small", b"other")])).await.unwrap().sent, 5);
}

#[tokio::test]
async fn a_transfer_that_broke_off_goes_on_from_there() {
    let cluster = Cluster::of(1).await;
    let (path, image) = (cluster.path("image"), noise(40 * MIB, 2));
    fs::write(&path, &image).unwrap();
    let parcel = Parcel::file(&path, |_, _| ()).unwrap();
    fs::write(&path, &image[..30 * MIB]).unwrap();
    assert!(matches!(cluster.ship(&parcel).await, Err(Error::Mismatch(_))));
    assert_eq!(cluster.copies(parcel.id()), 0);

    fs::write(&path, &image).unwrap();
    let sent = cluster.ship(&parcel).await.unwrap().sent as usize;
    assert!((10 * MIB..30 * MIB).contains(&sent), "{sent}");
    assert!(fs::read(cluster.nodes[0].depot.lease(parcel.id()).file()).unwrap() == image);
}

#[tokio::test]
async fn a_file_that_changes_on_its_way_is_refused_by_name() {
    let cluster = Cluster::of(1).await;
    let parcel = cluster.parcel(&[("a", b"before"), ("b", &noise(8 * MIB, 3))]);
    write(&cluster.path("source"), &[("a", b"after!")]);
    let error = cluster.ship(&parcel).await.unwrap_err().to_string();
    assert!(error.starts_with("`a` does not match its hash"), "{error}");
    assert_eq!(cluster.copies(parcel.id()), 0);
}

#[tokio::test]
async fn the_join_token_alone_adds_nothing() {
    let mut cluster = Cluster::of(2).await;
    cluster.key = AdminKey::create(&cluster.path("unknown.key")).unwrap();
    let parcel = cluster.parcel(&[("a", b"1")]);
    let error = cluster.ship(&parcel).await.unwrap_err().to_string();
    assert!(error.contains("only an administrator"), "{error}");
    assert!(cluster.nodes.iter().all(|node| !node.shelf(parcel.id()).exists()));
}

#[tokio::test]
async fn a_download_can_be_shipped_to_another_cluster() {
    let (old, new) = (Cluster::of(1).await, Cluster::of(1).await);
    let id = old.deploy(&old.parcel(&[("a/b", b"1")])).await;
    let (client, roster, folder) = (old.client().await, old.nodes[0].mesh.roster(), old.path("backup"));
    fs::create_dir(&folder).unwrap();
    Shipper { client: &client, key: &old.key, roster: &roster }.download(id, &folder).await.unwrap();
    new.ship(&Parcel::downloaded(&folder, id).unwrap()).await.unwrap();
    assert_eq!(new.copies(id), 1);
}
