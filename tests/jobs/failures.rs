//! Jobs through restarts, drains and the loss of a node.

use nix::sys::signal::Signal;

use super::*;

#[tokio::test]
async fn jobs_outlive_their_daemon_and_none_runs_twice() -> Result<()> {
    let mut cluster = nodes(1).await?;
    let script = format!("{GATED}; touch ended-$BOURSE_JOB; exit 5");
    let client = start(&cluster, &["--mount", "shared"], &script)?;
    let first = until_runs(&cluster, 1).await?.remove(0);
    let second = detach(&cluster, &[], GATED).await?;

    cluster.daemon("n1").end(Signal::SIGKILL);
    cluster.daemon("n1").restart()?;
    until_state(&cluster, &first, "running").await?;
    cluster.daemon("n1").end(Signal::SIGKILL);
    open_gate(&cluster)?;
    eventually("its end", async || cluster.dir().join(format!("shared/ended-{first}")).exists()).await?;
    cluster.daemon("n1").restart()?;

    assert_eq!(finish(client).await?, (5, "before\nafter\n".into(), String::new()));
    assert_eq!(cluster.run(&["job", "logs", "--follow", &second]).await?, "before\nafter\n");
    assert_eq!(runs(&cluster), [first, second]);
    Ok(())
}

#[tokio::test]
async fn a_drain_waits_for_a_running_job_and_passes_a_queued_one_on() -> Result<()> {
    let cluster = nodes(2).await?;
    for _ in 0..2 {
        detach(&cluster, &[], GATED).await?;
    }
    let running = until_runs(&cluster, 2).await?;
    let queued = detach(&cluster, &[], GATED).await?;
    let node = until_state(&cluster, &queued, "queued").await?["node"].as_str().context("no node")?.to_owned();

    let mut drain = spawn(&cluster, &["drain", &node])?;
    eventually("the queued job to move", async || {
        jobs(&cluster).await.is_ok_and(|jobs| jobs.iter().any(|job| job["id"] == *queued && job["node"] != *node))
    })
    .await?;
    assert!(drain.try_wait()?.is_none());
    open_gate(&cluster)?;
    assert_eq!(finish(drain).await?.0, 0);
    for job in running.iter().chain([&queued]) {
        until_state(&cluster, job, "succeeded").await?;
    }
    assert_eq!(runs(&cluster).len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_job_on_a_dead_node_has_an_unknown_outcome_unless_it_asked_for_retries() -> Result<()> {
    let mut cluster = nodes(2).await?;
    cluster.run(&["drain", "n1"]).await?;
    let options = ["--mount", "shared", "--cpu", "0.1", "--memory", "64MiB"];
    let once = start(&cluster, &options, GATED)?;
    let unknown = until_runs(&cluster, 1).await?.remove(0);
    let again = start(&cluster, &[&options[..], &["--retries", "1"]].concat(), GATED)?;
    let retried = until_runs(&cluster, 2).await?.remove(1);
    cluster.run(&["undrain", "n1"]).await?;

    cluster.daemon("n2").end(Signal::SIGKILL);
    until_state(&cluster, &unknown, "unknown").await?;
    let (code, output, complaint) = finish(once).await?;
    assert!(code == 125 && output == "before\n" && complaint.contains("unknown outcome"), "{complaint}");
    until_runs(&cluster, 3).await?;
    open_gate(&cluster)?;
    let (code, output, _) = finish(again).await?;
    assert_eq!((code, &*output), (0, "before\nbefore\nafter\n"));

    cluster.daemon("n2").restart()?;
    until_state(&cluster, &unknown, "succeeded").await?;
    assert_eq!(runs(&cluster), [unknown, retried.clone(), retried]);
    Ok(())
}
