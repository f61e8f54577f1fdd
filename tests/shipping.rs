//! Files, from the administrator's folder to the instances.

use std::fs;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::signal::Signal;

use crate::harness::*;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn a_folder_is_served_and_updated_without_its_private_files() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(2, 1.0, "1GiB").await?;
    let files: &[(_, &[u8])] = &[("page", b"one"), ("large", &[7; MIB]), (".env", b"key"), (".git/HEAD", b"main")];
    let manifest = cluster.site(files, "min_instances = 2")?;
    let said = cluster.run_with(&["apply", "-"], &manifest).await?;
    assert!(said.contains("left out .env and .git") && said.contains("kept on 2 nodes"), "{said}");
    assert_eq!(page(dispatcher, "/page").await?, "one");
    assert!(page(dispatcher, "/.env").await.is_err());
    assert!(cluster.apply(&manifest, &[]).await?.starts_with("site: unchanged"));

    let manifest = cluster.site(&[("page", b"two")], "min_instances = 2\nprocess.include = ['.env']")?;
    assert!(cluster.apply(&manifest, &["--dry-run"]).await?.contains("files: new content"));
    let said = cluster.apply(&manifest, &[]).await?;
    assert!(said.contains("sent 6 B of 1.0 MiB"), "{said}");
    assert_eq!(page(dispatcher, "/page").await? + &page(dispatcher, "/.env").await?, "twokey");
    Ok(())
}

#[tokio::test]
async fn a_newcomer_takes_over_after_the_folder_and_the_first_node_are_gone() -> Result<()> {
    let (mut cluster, dispatcher) = Cluster::of(2, 1.0, "1GiB").await?;
    let manifest = cluster.site(&[("page", b"kept")], "requires = { kind = 'new' }")?;
    cluster.apply(&manifest, &["--detach"]).await?;
    fs::remove_dir_all(cluster.dir().join("site"))?;
    let survivor = cluster.daemon("n2").mesh_address().await?;
    cluster.daemon("n1").end(Signal::SIGKILL);
    cluster.enter_by(survivor);

    cluster.start(&[], "node", "n3", &["--cpu", "1", "--memory", "1GiB", "--label", "kind=new"]).await?;
    assert_eq!(wait_for("the page", async || page(dispatcher, "/page").await).await?, "kept");
    Ok(())
}

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(folder: &Path) -> Result<Self> {
        fs::create_dir(folder)?;
        mount(Some("small"), folder, Some("tmpfs"), MsFlags::empty(), Some("size=16m"))?;
        Ok(Self(folder.to_owned()))
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        _ = umount2(&self.0, MntFlags::MNT_DETACH);
    }
}

#[tokio::test]
async fn a_full_disk_is_named_and_loses_nothing() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    let _disk = SmallDisk::mount(&cluster.dir().join("n1"))?;
    cluster.node("n1", 1.0, "1GiB").await?;
    let dispatcher = cluster.dispatcher("d1", "127.0.0.1:0").await?;
    cluster.apply(&cluster.site(&[("page", b"one")], "")?, &[]).await?;

    let manifest = cluster.site(&[("page", b"two"), ("large", &vec![1; 20 * MIB])], "")?;
    let error = cluster.apply(&manifest, &[]).await.unwrap_err().to_string();
    assert!(error.contains("nothing was changed") && error.contains("n1: the disk is full"), "{error}");
    assert_eq!(page(dispatcher, "/page").await?, "one");

    cluster.apply(&cluster.site(&[("large", &vec![1; 12 * MIB])], "")?, &[]).await?;
    assert_eq!(page(dispatcher, "/page").await?, "two");
    cluster.run(&["remove", "site", "--yes"]).await?;
    cluster.daemon("n1").word_after("collected ").await?;
    cluster.daemon("n1").end(Signal::SIGINT);
    Ok(())
}

#[tokio::test]
async fn files_that_are_not_there_are_refused_before_anything_changes() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    let manifest = cluster.site(&[], "")?;
    let unknown = format!("sha256:{}", "ab".repeat(32));
    for (files, cause) in [("./sight", "sight: No such"), ("site/server.py", "is not one"), (&unknown, "no node that")]
    {
        let error = cluster.apply(&manifest.replace("./site", files), &[]).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(cluster.status().await?.apps.is_empty());
    Ok(())
}
