//! `export`, `backup` and `restore`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use bourse_mesh::{AdminKey, Client, JoinToken};
use bourse_protocol::{AppSpec, Change, Mib, ProcessSpec, Program};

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

#[tokio::test]
async fn singletons_schedules_and_the_goal_are_restored_and_run_on_the_new_nodes() -> Result<()> {
    let (old, _) = Cluster::of(1, 1.0, "1GiB").await?;
    let command = serde_json::json!([old.binary(), "sample", "--cpu-ms", "1"]);
    let manifest = format!(
        "[cluster]\ngoal = 'pack'\n\
         [app.bank]\nhosts = ['bank.localhost']\nmemory = '64MiB'\nsingleton = true\nprocess = {{ command = {command} }}\n\
         [job.tick]\nschedule = '* * * * * *'\nmemory = '32MiB'\ncpu = 0.1\nprocess = {{ command = ['true'] }}"
    );
    old.apply(&manifest, &[]).await?;
    let backup = old.dir().join("backup").display().to_string();
    old.run(&["backup", &backup]).await?;

    let (new, _) = Cluster::of(1, 1.0, "1GiB").await?;
    new.run(&["restore", &backup]).await?;
    new.until("the singleton", |status| status.share("bank", "n1") == 1.0).await?;
    wait_for("a run", async || {
        ensure!(new.run(&["job", "list", "--json"]).await?.contains("succeeded"));
        Ok(())
    })
    .await?;
    assert!(new.run(&["export"]).await?.starts_with("[cluster]\ngoal = \"pack\""));
    Ok(())
}

#[tokio::test]
async fn a_catalogue_too_large_for_one_change_is_restored_and_a_restoration_that_was_cut_short_goes_on() -> Result<()> {
    let program = Program::Process(ProcessSpec { command: vec!["x".repeat(1 << 20)], ..ProcessSpec::default() });
    let spec = Box::new(AppSpec { min_instances: 0, ..AppSpec::new(Mib(64), program) });
    let with_applications = async |count| -> Result<_> {
        let mut cluster = Cluster::empty().await?;
        cluster.node("n1", 1.0, "1GiB").await?;
        let client = Client::connect(&cluster.entry().unwrap().to_string(), &JoinToken::load(&cluster.home())?).await?;
        for number in 0..count {
            let change = Change::Apply { app: format!("app{number}").parse()?, spec: spec.clone() };
            client.publish(&AdminKey::load(&cluster.home())?, vec![change]).await?;
        }
        Ok((cluster, client))
    };
    let ((old, original), (new, restored)) = (with_applications(18).await?, with_applications(1).await?);
    let backup = old.dir().join("backup").display().to_string();
    old.run(&["backup", &backup]).await?;
    assert!(new.run(&["restore", &backup]).await?.contains("18 applications"));
    assert!(restored.changes().await? == original.changes().await?);
    Ok(())
}
