//! `export`, `backup` and `restore`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;
use crate::secrets::PASSWORD;

#[tokio::test]
async fn an_export_applies_unchanged_and_a_backup_fills_another_cluster() -> Result<()> {
    let (old, _) = Cluster::of(1, 1.0, "1GiB").await?;
    old.run_with(&["secret", "set", "db"], "hunter2").await?;
    old.apply(&old.site(&[("page", b"kept")], PASSWORD)?, &[]).await?;
    old.run(&["priority", "site", "7"]).await?;
    fs::remove_dir_all(old.dir().join("site"))?;
    let exported = old.run(&["export"]).await?;
    assert!(!exported.contains("hunter2"));
    assert!(old.apply(&exported, &[]).await?.starts_with("site: unchanged"));

    let place = tempfile::tempdir()?;
    let backup = place.path().join("backup");
    let folder = backup.to_str().unwrap();
    old.run(&["backup", folder]).await?;
    assert_eq!(fs::metadata(&backup)?.permissions().mode() & 0o077, 0);
    assert!(old.run(&["backup", folder]).await.unwrap_err().to_string().contains("not empty"));
    assert!(old.run(&["restore", folder]).await.unwrap_err().to_string().contains("has 1 application and 1 secret"));
    drop(old);

    let (new, dispatcher) = Cluster::of(2, 1.0, "1GiB").await?;
    let sound = fs::read(backup.join("catalogue"))?;
    fs::write(backup.join("catalogue"), [&sound[..sound.len() - 1], b"?"].concat())?;
    assert!(new.run(&["restore", folder]).await.unwrap_err().to_string().contains("is damaged"));
    fs::write(backup.join("catalogue"), sound)?;
    new.run(&["restore", folder]).await?;
    assert_eq!(wait_for("the page", async || page(dispatcher, "/page").await).await?, "kept");
    assert_eq!(page(dispatcher, "/env/PASSWORD").await?, "hunter2");
    assert_eq!(new.run(&["export"]).await?, exported);
    Ok(())
}
