//! `bourse run`, as a local command would behave.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;

use super::*;

#[tokio::test]
async fn a_job_has_its_output_its_code_and_its_cause_of_death() -> Result<()> {
    let cluster = nodes(1).await?;
    let run = async |options, script| finish(start(&cluster, options, script)?).await;
    assert_eq!(run(&[], "echo out; printf err >/dev/stderr; exit 7").await?, (7, "out\n".into(), "err".into()));
    assert_eq!(
        run(&["-e", "A=b $BOURSE_APP"], r#"echo "$A" >here; cat here"#).await?,
        (0, "b $BOURSE_APP\n".into(), String::new())
    );
    assert_eq!(finish(spawn(&cluster, &["run", "echo", "$BOURSE_APP", "--cpu"])?).await?.1, "$BOURSE_APP --cpu\n");
    assert_eq!(finish(spawn(&cluster, &["run", "--", "no-such-program"])?).await?.0, 127);

    let deaths: [(&[&str], _, _, _); 3] = [
        (&[], "kill -SEGV $$", 139, "killed by SIGSEGV"),
        (&["--memory", "32MiB"], "exec tail /dev/zero", 137, "ran out of memory (its limit is 32 MiB)"),
        (&["--timeout", "1s"], "sleep 600", 124, "timed out"),
    ];
    for (options, script, code, cause) in deaths {
        let ended = run(options, script).await?;
        assert!(ended.0 == code && ended.2.contains(cause), "{ended:?}");
    }
    let retried = run(&["--retries", "5"], "echo $BOURSE_JOB_ATTEMPT; [ $BOURSE_JOB_ATTEMPT = 2 ]").await?;
    assert_eq!((retried.0, &*retried.1), (0, "1\n2\n"));

    for options in [&["--cpu", "2"], &["--memory", "1GiB"], &["--require", "name=n9"]] {
        let refused = run(options, "true").await?;
        assert!(refused.0 == 3 && refused.2.contains("no node can run the job"), "{refused:?}");
    }
    assert_eq!(jobs(&cluster).await?.len(), 8);
    Ok(())
}

#[tokio::test]
async fn a_job_can_use_the_memory_that_it_has_by_default_and_no_more() -> Result<()> {
    let cluster = nodes(1).await?;
    let fill = async |mib| finish(start(&cluster, &[], &format!("exec python3 -c 'b\"x\" * ({mib} << 20)'"))?).await;
    assert_eq!(fill(200).await?, (0, String::new(), String::new()));
    let (code, _, cause) = fill(300).await?;
    assert!(code == 137 && cause.contains("its limit is 256 MiB"), "{cause}");
    let job = &jobs(&cluster).await?[0];
    assert_eq!([&job["cpu"], &job["priority"], &job["retries"]].map(Value::as_f64), [1.0, 0.01, 0.0].map(Some));
    Ok(())
}

#[tokio::test]
async fn a_job_is_sized_to_what_minimums_leave_or_is_refused() -> Result<()> {
    let cluster = nodes(1).await?;
    let server = format!("['{}', 'httpd', '-f', '-p', '$HOST:$PORT']", bench::BUSYBOX);
    let manifest = format!(
        "[app.shop]\nhosts = ['shop.localhost']\nmemory = '320MiB'\nsingleton = true\nprocess.command = {server}"
    );
    cluster.apply(&manifest, &["--detach"]).await?;
    eventually("the minimum to be booked", async || {
        cluster.status().await.is_ok_and(|status| status.json["nodes"][0]["instances"] == 1)
    })
    .await?;
    assert_eq!(finish(start(&cluster, &[], "true")?).await?.0, 0);
    let refused = finish(start(&cluster, &["--memory", "256MiB"], "true")?).await?;
    assert!(refused.0 == 3 && refused.2.contains("beside the minimums"), "{refused:?}");
    Ok(())
}

#[tokio::test]
async fn files_go_in_and_come_out_byte_for_byte() -> Result<()> {
    let cluster = nodes(2).await?;
    let data: Vec<u8> = std::iter::repeat_with(rand::random).take(1 << 20).collect();
    std::fs::create_dir(cluster.dir().join("work"))?;
    std::fs::write(cluster.dir().join("work/data"), &data)?;
    let script = "for i in 1 2 3 4 5 6 7 8 9; do cat data; done; cat data >&2";
    let output = start(&cluster, &["--files", "work", "--require", "name=n2"], script)?.wait_with_output().await?;
    assert!(output.status.success() && output.stdout == data.repeat(9) && output.stderr == data);
    Ok(())
}

#[tokio::test]
async fn a_job_is_cancelled_by_ctrl_c_by_a_reader_that_goes_and_by_name() -> Result<()> {
    let cluster = nodes(1).await?;
    let client = start(&cluster, &["--mount", "shared"], GATED)?;
    let running = until_runs(&cluster, 1).await?.remove(0);
    let queued = detach(&cluster, &[], GATED).await?;
    until_state(&cluster, &queued, "queued").await?;
    assert!(cluster.run(&["job", "cancel", &queued[..8]]).await?.contains("cancelled"));

    kill(Pid::from_raw(client.id().context("it has ended")?.cast_signed()), Signal::SIGINT)?;
    assert_eq!(finish(client).await?.0, 130);
    until_state(&cluster, &running, "cancelled").await?;

    let mut client = start(&cluster, &[], "while sleep 0.05; do echo y; done")?;
    client.stdout.take().context("no pipe")?.read_u8().await?;
    assert_eq!(finish(client).await?.0, 141);
    assert!(jobs(&cluster).await?.iter().all(|job| job["state"] == "cancelled"));
    assert_eq!(runs(&cluster), [running]);
    Ok(())
}

#[tokio::test]
async fn a_group_is_spread_and_each_is_told_its_index() -> Result<()> {
    let cluster = nodes(2).await?;
    let script =
        r#"printf "$BOURSE_JOB_INDEX"; sleep 0.1; echo "/$BOURSE_JOB_COUNT"; [ $BOURSE_JOB_INDEX != 3 ] || exit 9"#;
    let (code, output, complaint) =
        finish(start(&cluster, &["--count", "8", "--cpu", "0.5", "--memory", "64MiB"], script)?).await?;
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, Vec::from_iter((0..8).map(|index| format!("{index}/8"))));
    assert!(code == 9 && complaint.contains("(index 3) exited with code 9"), "{complaint}");
    let jobs = jobs(&cluster).await?;
    assert!(["n1", "n2"].iter().all(|node| jobs.iter().any(|job| job["node"] == *node)));
    Ok(())
}

#[tokio::test]
async fn only_an_administrator_submits_and_cancels() -> Result<()> {
    let cluster = nodes(1).await?;
    let job = detach(&cluster, &[], GATED).await?;
    let other = Cluster::empty().await?;
    std::fs::copy(other.home().join("admin.key"), cluster.home().join("admin.key"))?;
    for args in [&["run", "true"][..], &["job", "cancel", &job]] {
        let (code, _, complaint) = finish(spawn(&cluster, args)?).await?;
        assert!(code == 3 && complaint.contains("only an administrator"), "{complaint}");
    }
    until_state(&cluster, &job, "running").await?;
    assert_eq!(jobs(&cluster).await?.len(), 1);
    Ok(())
}
