//! `[job.NAME]`.

use serde_json::json;

use super::*;

#[tokio::test]
async fn the_runs_of_a_schedule_never_overlap_and_it_moves_with_a_drain() -> Result<()> {
    let cluster = nodes(2).await?;
    let script =
        r#"cd "$BOURSE_MOUNT_SHARED"; exec 9>lock; flock -n 9 || touch twice; echo $BOURSE_JOB >>runs; sleep 1.5"#;
    let command = json!(["sh", "-c", script]);
    let manifest = format!(
        "[job.tick]\nschedule = '* * * * * *'\nmemory = '32MiB'\ncpu = 0.1\n\
                            process = {{ command = {command}, mounts = ['shared'] }}"
    );
    assert!(cluster.apply(&manifest, &[]).await?.contains("tick next runs at"));
    assert!(cluster.run(&["export"]).await?.contains("[job.tick]"));
    until_runs(&cluster, 2).await?;

    let home = cluster.status().await?.json["schedules"][0]["home"].as_str().context("no home")?.to_owned();
    cluster.run(&["drain", &home]).await?;
    let latest = until_runs(&cluster, runs(&cluster).len() + 1).await?.pop().context("no run")?;
    assert_ne!(until_state(&cluster, &latest, "succeeded").await?["node"], home);

    cluster.run(&["remove", "tick", "--yes"]).await?;
    assert!(jobs(&cluster).await?.iter().all(|job| job["ended"].is_string()));
    assert!(!cluster.dir().join("shared/twice").exists());
    Ok(())
}

#[tokio::test]
async fn the_job_example_reports() -> Result<()> {
    let cluster = nodes(1).await?;
    cluster.apply(&include_str!("../../examples/job.toml").replace("*/10", "*"), &[]).await?;
    let report = wait_for("a report", async || cluster.run(&["job", "logs", "report", "--follow"]).await).await?;
    assert!(report.starts_with("Report of "), "{report}");
    Ok(())
}

#[tokio::test]
async fn a_schedule_has_a_history_and_can_be_rolled_back() -> Result<()> {
    let cluster = nodes(1).await?;
    let manifest = |time| format!("[job.tick]\nschedule = '{time}'\nmemory = '32MiB'\nprocess.command = 'true'");
    cluster.apply(&manifest("@yearly"), &[]).await?;
    cluster.apply(&manifest("@monthly"), &[]).await?;
    let history: Value = serde_json::from_str(&cluster.run(&["history", "tick", "--json"]).await?)?;
    assert_eq!([&history[0]["state"], &history[1]["state"]], ["live", "replaced"]);
    cluster.run(&["rollback", "tick"]).await?;
    assert_eq!(cluster.status().await?.json["schedules"][0]["schedule"], "@yearly");
    Ok(())
}

#[tokio::test]
async fn with_its_home_down_a_schedule_is_said_to_miss_runs_unless_it_may_overlap() -> Result<()> {
    let mut cluster = nodes(2).await?;
    let table = |name, settings| {
        format!(
            "[job.{name}]\nschedule = '* * * * * *'\nmemory = '32MiB'\ncpu = 0.1\nprocess.command = 'true'\n{settings}\n"
        )
    };
    cluster.run(&["drain", "n1"]).await?;
    cluster.apply(&(table("strict", "") + &table("loose", "may_overlap = true")), &[]).await?;
    cluster.run(&["undrain", "n1"]).await?;
    cluster.daemon("n2").end(nix::sys::signal::Signal::SIGKILL);

    let status = cluster
        .until("a missed run, and one on n1", |status| {
            let [loose, strict] = [0, 1].map(|at| &status.json["schedules"][at]);
            loose["latest"]["node"] == "n1" && loose["waiting"].is_null() && strict["missed"].is_object()
        })
        .await?;
    assert!(status.json["problems"].to_string().contains("Job strict missed its run"), "{}", status.json);
    assert!(jobs(&cluster).await?.iter().all(|job| job["name"] == "loose" || job["node"] == "n2"));

    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'"), &[]).await?;
    let console = crate::console::Console::start(&mut cluster, &[]).await?;
    let metric = r#"bourse_cluster_schedule_missed{schedule="strict"} 1"#;
    eventually("the metric", async || console.get("/metrics").await.is_ok_and(|all| all.contains(metric))).await
}
