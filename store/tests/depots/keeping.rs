use std::fs;

use bourse_market::ledger::HISTORY;
use bourse_protocol::Change;

use crate::harness::*;

#[tokio::test]
async fn three_copies_are_kept_as_holders_go_and_any_node_can_fetch() {
    let mut cluster = Cluster::of(7).await;
    let id = cluster.deploy(&cluster.parcel(&[("a", &noise(MIB, 1))])).await;
    assert!((3..=4).contains(&cluster.copies(id)));
    for _ in 0..3 {
        let holder = cluster.nodes.iter().position(|node| node.has(id)).unwrap();
        cluster.nodes.remove(holder).stop().await;
        until("repair", || cluster.copies(id) >= 3).await;
    }

    cluster.start("late").await;
    let depot = &cluster.nodes.last().unwrap().depot;
    let lease = depot.lease(id);
    depot.obtain(&lease).await.unwrap();
    assert_eq!(read(&lease.folder()).id(), id);
}

#[tokio::test]
async fn a_cluster_that_grows_gets_its_three_copies() {
    let mut cluster = Cluster::of(1).await;
    let id = cluster.deploy(&cluster.parcel(&[("a", b"1")])).await;
    cluster.start("second").await;
    cluster.start("third").await;
    until("copies", || cluster.copies(id) == 3).await;
}

#[tokio::test]
async fn a_damaged_file_is_kept_aside_and_fetched_again() {
    let mut cluster = Cluster::of(2).await;
    let id = cluster.deploy(&cluster.parcel(&[("a", b"sound")])).await;
    let shelf = cluster.nodes[1].shelf(id);
    cluster.nodes.remove(1).stop().await;
    fs::remove_file(shelf.join("files/a")).unwrap();
    fs::write(shelf.join("files/a"), "wrong").unwrap();

    cluster.start("n1").await;
    until("repair", || fs::read(shelf.join("files/a")).is_ok_and(|bytes| bytes == b"sound")).await;
    let aside =
        fs::read_dir(&shelf).unwrap().flatten().find(|file| file.path().extension() == Some("damaged".as_ref()));
    assert_eq!(fs::read(aside.unwrap().path()).unwrap(), b"wrong");
}

#[tokio::test]
async fn files_stay_while_history_or_an_instance_needs_them_and_no_longer() {
    let cluster = Cluster::of(1).await;
    let unnamed = cluster.parcel(&[("a", b"not published yet")]);
    cluster.ship(&unnamed).await.unwrap();
    let mut ids = Vec::new();
    for version in [b"1", b"2", b"3"] {
        ids.push(cluster.deploy(&cluster.parcel(&[("a", version), ("shared", b"same")])).await);
        cluster.stocked(ids[ids.len() - 1]).await;
    }
    let [used, oldest, remembered] = ids[..] else { unreachable!() };
    let lease = cluster.nodes[0].depot.lease(used);
    for _ in 1..HISTORY {
        cluster.apply(None).await;
    }
    until("collection", || cluster.copies(oldest) == 0).await;
    assert_eq!(read(&lease.folder()).id(), used);
    drop(lease);
    until("collection", || cluster.copies(used) == 0).await;
    assert_eq!(cluster.copies(remembered), 1);

    cluster.publish(Change::Remove { app: "shop".parse().unwrap() }).await;
    until("collection", || cluster.copies(remembered) == 0).await;
    assert_eq!(cluster.copies(unnamed.id()), 1);
}
