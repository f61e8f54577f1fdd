//! What is said of an instance that fails.

use std::path::Path;

use bourse_lab::Image;

use crate::harness::bench::BUSYBOX;
use crate::harness::*;

/// A node whose address is not `localhost`.
async fn node(mut cluster: Cluster) -> Result<Cluster> {
    let listen = format!("127.0.0.2:{}", bourse_lab::lasting_address()?.port());
    cluster.node_with("n1", 1.0, "1GiB", &["--listen", &listen]).await?;
    Ok(cluster)
}

/// Applies `script` until the failure has `words` in it: on a busy machine it may not have got far by its deadline.
async fn complaint(cluster: &Cluster, table: &str, script: &str, words: &str) -> Result<String> {
    let command = serde_json::json!([BUSYBOX, "sh", "-c", script]);
    let mut seconds = 0;
    wait_for(words, async || {
        seconds += 1;
        let settings = format!("hosts = ['shop']\nmemory = '64MiB'\nstart_timeout = '{seconds}s'");
        let outcome = cluster.apply(&format!("[app.shop]\n{settings}\n{table}\ncommand = {command}"), &[]).await;
        let complaint = outcome.unwrap_or_else(|error| error.to_string());
        cluster.run(&["remove", "shop", "--yes"]).await?;
        ensure!(complaint.contains(words), "{complaint}");
        Ok(complaint)
    })
    .await
}

#[tokio::test]
async fn a_process_that_listens_elsewhere_or_goes_into_the_background_is_told_so() -> Result<()> {
    let cluster = node(Cluster::empty().await?).await?;
    let own = format!("127.0.0.2:{}", bourse_lab::lasting_address()?.port());
    for (script, words) in [
        ("httpd -f -p 127.0.0.1:$PORT", "it listens on 127.0.0.1:"),
        (&format!("httpd -f -p {own}"), &format!("it listens on {own}, not on 127.0.0.2:")),
        ("sleep 600", "it listens on no port"),
        ("httpd -p $HOST:$PORT", "it went into the background, where it listened on 127.0.0.2:"),
    ] {
        let complaint = complaint(&cluster, "[app.shop.process]", script, words).await?;
        assert!(!complaint.contains("files"), "{complaint}");
    }
    Ok(())
}

#[tokio::test]
async fn a_container_that_listens_elsewhere_or_goes_into_the_background_is_told_so() -> Result<()> {
    let image = Image::of(Path::new(BUSYBOX), "").await?;
    let (cluster, _) = Cluster::with_engine().await?;
    let table = format!("[app.shop.container]\nimage = '{}'\nport = 8080", image.name);
    for (script, words) in [
        ("trap exit TERM; httpd -f -p 127.0.0.1:8080 & wait", "it listens on 127.0.0.1:8080, not on 0.0.0.0:8080"),
        ("trap exit TERM; httpd -f -p 0.0.0.0:3000 & wait", "it listens on 0.0.0.0:3000, not on 0.0.0.0:8080"),
        ("httpd -p 8080", "foreground"),
    ] {
        complaint(&cluster, &table, script, words).await?;
    }
    Ok(())
}

#[tokio::test]
async fn status_gives_the_reason_for_a_failure_and_says_where_the_log_is() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    let failing = "memory = '64MiB'\nprocess.command = ['sh', '-c', 'echo Traceback; echo no database; exit 3']";
    let manifest = format!(
        "[app.shop]\nhosts = ['shop']\n{failing}\n[service.cache]\n{failing}\n{}",
        cluster.sample("blog", 1.0, "memory = '64MiB'\nneeds = ['cache']")
    );
    cluster.apply(&manifest, &["--detach"]).await?;
    wait_for("both failures", async || {
        let status = cluster.run(&["status"]).await?;
        for name in ["shop", "cache"] {
            ensure!(status.contains(&format!("(it exited with status 3; see `bourse logs {name}`)")), "{status}");
        }
        ensure!(!status.contains("Traceback"), "{status}");
        Ok(())
    })
    .await
}
