//! `bourse logs`.

use std::collections::BTreeSet;
use std::fs::{self, File};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

async fn lines(cluster: &Cluster, args: &[&str]) -> Result<Vec<Value>> {
    let printed = cluster.run(&[&["logs", "site", "--json"], args].concat()).await?;
    printed.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

#[tokio::test]
async fn every_instance_is_heard_and_a_crash_can_be_read_after_a_restart() -> Result<()> {
    let (mut cluster, _) = Cluster::of(2, 1.0, "1GiB").await?;
    cluster.apply(&cluster.site(&[], "min_instances = 2\nmax_instances = 2")?, &[]).await?;
    let status = cluster.status().await?;
    for instance in status.instances("site") {
        page(instance.address.unwrap(), &format!("/say/on-{}", instance.node)).await?;
    }
    wait_for("the last line of each", async || {
        let last = lines(&cluster, &["--tail", "1"]).await?;
        let said: BTreeSet<_> = last.iter().map(|line| format!("{} {}", line["node"], line["text"])).collect();
        ensure!(last.len() == 2 && said == [r#""n1" "on-n1""#, r#""n2" "on-n2""#].map(String::from).into(), "{said:?}");
        Ok(())
    })
    .await?;

    let on_n2 = status.instances("site").iter().find(|instance| instance.node == "n2").unwrap();
    _ = page(on_n2.address.unwrap(), "/crash").await;
    cluster.daemon("n2").word_after("failed: ").await?;
    cluster.daemon("n2").end(Signal::SIGKILL);
    cluster.daemon("n2").restart()?;
    wait_for("the crash", async || {
        let all = lines(&cluster, &[]).await?;
        ensure!(all.iter().any(|line| line["text"] == "crashing with None" && line["ended"] == true), "{all:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn following_goes_on_into_the_next_version_and_repeats_nothing() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.apply(&cluster.site(&[], "")?, &[]).await?;
    let output = cluster.dir().join("followed");
    let mut follow = tokio::process::Command::from(cluster.command(&[]));
    let _follower = follow.args(["logs", "site", "-f"]).stdout(File::create(&output)?).kill_on_drop(true).spawn()?;
    let heard = async |word: &str| {
        wait_for(word, async || {
            let printed = fs::read_to_string(&output)?;
            ensure!(printed.contains(word), "{printed}");
            Ok(printed)
        })
        .await
    };
    heard("the site is up").await?;
    page(dispatcher, "/say/before").await?;
    cluster.apply(&cluster.site(&[("new", b"")], "")?, &[]).await?;
    page(dispatcher, "/say/after").await?;
    let printed = heard("after").await?;
    assert_eq!(["before", "after"].map(|word| printed.matches(word).count()), [1, 1], "{printed}");
    Ok(())
}

#[tokio::test]
async fn a_long_line_stays_one_line() -> Result<()> {
    let image = bourse_lab::Image::of(bench::BUSYBOX.as_ref(), "").await?;
    let (cluster, _) = Cluster::with_engine().await?;
    let script = r#"printf '{"message": "%0200000d"}\n' 7; trap exit TERM; httpd -f -p $HOST:$PORT & wait"#;
    let command = serde_json::json!([bench::BUSYBOX, "sh", "-c", script]);
    let container = format!("container = {{ image = '{}', port = 80, command = {command} }}", image.name);
    for (app, program) in [("shop", format!("process.command = {command}")), ("blog", container)] {
        cluster.apply(&format!("[app.{app}]\nhosts = ['{app}']\nmemory = '64MiB'\n{program}"), &[]).await?;
        let log = wait_for("the line's end", async || {
            let log = cluster.run(&["logs", app]).await?;
            ensure!(log.contains("7\"}"));
            Ok(log)
        })
        .await?;
        assert!(log.lines().count() == 1 && log.len() > 200_000, "{app} has {} lines", log.lines().count());
    }
    Ok(())
}
