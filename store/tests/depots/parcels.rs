use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;

use bourse_store::{Omission, Parcel};

use crate::harness::*;

fn left_out(parcel: &Parcel) -> Vec<(&str, Omission)> {
    parcel.left_out.iter().map(|left| (left.path.as_str(), left.why)).collect()
}

#[test]
fn private_files_stay_behind_unless_they_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let private = [".env", ".env.production", ".git", "api/.ENV", "keys/admin.key"];
    write(
        folder.path(),
        &[".git/HEAD", ".gitignore", "app.py", "api/.ENV", "keys/admin.key"].map(|it| (it, &b"x"[..])),
    );
    write(folder.path(), &[(".env", b"x"), (".env.production", b"x")]);
    assert_eq!(left_out(&read(folder.path())), private.map(|path| (path, Omission::Private)));
    assert_eq!(read(folder.path()).size(), 2);

    let asked = Parcel::folder(folder.path(), &[".env".into(), ".git".into()], |_, _| ()).unwrap();
    assert_eq!((asked.size(), asked.left_out.len()), (4, 3));
    let mistyped = Parcel::folder(folder.path(), &[".enw".into()], |_, _| ()).err().unwrap();
    assert!(mistyped.to_string().contains(".enw: No such file"), "{mistyped}");
}

#[test]
fn a_key_or_token_stays_behind_whatever_it_is_called() {
    let folder = tempfile::tempdir().unwrap();
    bourse_mesh::init(folder.path()).unwrap();
    for (made, renamed) in [("admin.key", "alice.key"), ("join.token", "join.token.new")] {
        fs::rename(folder.path().join(made), folder.path().join(renamed)).unwrap();
    }
    write(folder.path(), &[("tls.key", b"x")]);
    assert_eq!(left_out(&read(folder.path())), ["alice.key", "join.token.new"].map(|path| (path, Omission::Private)));
}

#[test]
fn the_id_follows_names_contents_and_modes_but_not_place_or_time() {
    let (one, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    write(one.path(), &[("a", b"1"), ("b/c", b"2")]);
    write(other.path(), &[("b/c", b"2"), ("a", b"1")]);
    let mut ids = vec![read(one.path()).id()];
    assert_eq!(read(other.path()).id(), ids[0]);
    let changes: [&dyn Fn(); 3] = [
        &|| write(one.path(), &[("a", b"3")]),
        &|| fs::set_permissions(one.path().join("a"), Permissions::from_mode(0o755)).unwrap(),
        &|| fs::rename(one.path().join("a"), one.path().join("d")).unwrap(),
    ];
    for change in changes {
        change();
        assert!(!ids.contains(&read(one.path()).id()));
        ids.push(read(one.path()).id());
    }
}

#[tokio::test]
async fn modes_folders_and_inward_links_survive_and_nothing_is_writable() {
    let cluster = Cluster::of(1).await;
    let source = cluster.path("source");
    write(&source, &[("bin/run", b"#!/bin/sh"), ("na\u{ef}ve name", b"text"), ("empty", b"")]);
    fs::create_dir(source.join("vacant")).unwrap();
    fs::set_permissions(source.join("bin/run"), Permissions::from_mode(0o4700)).unwrap();
    symlink("../empty", source.join("bin/inward")).unwrap();
    symlink("../../admin.key", source.join("bin/outward")).unwrap();
    UnixListener::bind(source.join("socket")).unwrap();
    let parcel = read(&source);
    assert_eq!(left_out(&parcel), [("bin/outward", Omission::OutwardLink), ("socket", Omission::Special)]);

    cluster.ship(&parcel).await.unwrap();
    let there = cluster.nodes[0].depot.lease(parcel.id()).folder();
    let mode = |path| fs::metadata(there.join(path)).unwrap().permissions().mode() & 0o7777;
    assert_eq!([mode("bin/run"), mode("empty"), mode("vacant")], [0o555, 0o444, 0o755]);
    assert_eq!(read(&there).id(), parcel.id());
}
