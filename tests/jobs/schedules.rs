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
