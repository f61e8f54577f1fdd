//! Services on demand, with real Redis.

use std::net::SocketAddr;
use std::path::Path;

use bourse_lab::Image;
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::harness::bench::BUSYBOX;
use crate::harness::*;

const EXAMPLE: &str = include_str!("../examples/services.toml");

fn cache(status: &Status) -> &serde_json::Value {
    &status.json["services"][0]["instances"][0]
}

async fn address_of_cache(cluster: &Cluster) -> Result<SocketAddr> {
    let status = cluster.until("the cache", |status| cache(status)["state"] == "ready").await?;
    Ok(serde_json::from_value(cache(&status)["address"].clone())?)
}

async fn visit(dispatcher: SocketAddr, app: &str) -> Result<u32> {
    Ok(Browser::new(dispatcher).get(&format!("{app}.localhost"), "/").await?.body.trim().parse()?)
}

#[tokio::test]
async fn redis_is_shared_adopted_restarted_and_stopped_after_its_last_user() -> Result<()> {
    let (mut cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.apply(EXAMPLE, &[]).await?;
    let second =
        EXAMPLE[EXAMPLE.find("[app.").unwrap()..].replace("app.visits", "app.other").replace("visits.", "other.");
    cluster.apply(&second, &[]).await?;
    assert_eq!([visit(dispatcher, "visits").await?, visit(dispatcher, "other").await?], [1, 2]);
    let (address, status) = (address_of_cache(&cluster).await?, cluster.status().await?);
    assert_eq!(cache(&status)["users"], json!(["other", "visits"]));
    assert_eq!(status.json["nodes"][0]["memory_granted_mib"], 3 * 64);
    assert!(cluster.run(&["status"]).await?.contains("other and visits"));

    cluster.daemon("n1").end(Signal::SIGKILL);
    assert_eq!(visit(dispatcher, "visits").await?, 3);
    cluster.daemon("n1").restart()?;
    assert_eq!(address_of_cache(&cluster).await?, address);
    assert_eq!(visit(dispatcher, "visits").await?, 4);

    TcpStream::connect(address).await?.write_all(b"SHUTDOWN NOSAVE\r\n").await?;
    cluster.until("word of the failure", |status| status.json["services"][0]["failures"] != json!([])).await?;
    assert_eq!(address_of_cache(&cluster).await?, address);
    assert_eq!(visit(dispatcher, "visits").await?, 1);
    assert!(cluster.run(&["logs", "cache"]).await?.contains("Ready to accept connections"));

    cluster.run(&["remove", "visits", "--yes"]).await?;
    let refusal = cluster.run(&["remove", "cache", "--yes"]).await.unwrap_err().to_string();
    assert!(refusal.contains("needed by other"), "{refusal}");
    assert_eq!(visit(dispatcher, "other").await?, 2);
    cluster.run(&["remove", "other", "--yes"]).await?;
    cluster.until("the cache to stop", |status| cache(status).is_null()).await?;
    assert!(TcpStream::connect(address).await.is_err());
    cluster.run(&["remove", "cache"]).await.map(drop)
}

#[tokio::test]
async fn redis_is_replaced_by_a_container_under_its_user_and_a_broken_replacement_is_undone() -> Result<()> {
    let image = Image::of(Path::new("/usr/bin/redis-server"), "").await?;
    let mut cluster = Cluster::empty().await?;
    cluster.use_engine(&engine_socket().await?);
    // An address of its own, to show that the service does not listen there.
    let listen = format!("127.0.0.2:{}", bourse_lab::lasting_address()?.port());
    cluster.node_with("n1", 1.0, "1GiB", &["--listen", &listen]).await?;
    let dispatcher = cluster.dispatcher("d1", "127.0.0.1:0").await?;
    cluster.apply(EXAMPLE, &[]).await?;
    let (address, user) = (address_of_cache(&cluster).await?, cluster.status().await?.ready("visits")[0].address);
    assert_eq!(address.ip().to_string(), "127.0.0.1");
    assert_eq!(visit(dispatcher, "visits").await?, 1);

    let command = json!(["/bin/redis-server", "--protected-mode", "no", "--save", ""]);
    let container = format!("container = {{ image = '{}', port = 6379, command = {command} }}", image.name);
    cluster.apply(&format!("[service.cache]\nmemory = '64MiB'\n{container}"), &[]).await?;
    assert_eq!(visit(dispatcher, "visits").await?, 1);

    let broken = "[service.cache]\nmemory = '64MiB'\nprocess.command = ['redis-server', '--no-such-option']";
    let failure = cluster.apply(broken, &[]).await.unwrap_err().to_string();
    assert!(failure.contains("no-such-option") && failure.contains("the revision before"), "{failure}");
    assert_eq!(address_of_cache(&cluster).await?, address);
    assert_eq!(visit(dispatcher, "visits").await?, 1);
    assert_eq!(cluster.status().await?.ready("visits")[0].address, user);
    Ok(())
}

#[tokio::test]
async fn a_container_reaches_redis_on_the_bridge() -> Result<()> {
    let image = Image::of(Path::new(BUSYBOX), "").await?;
    let (cluster, dispatcher) = Cluster::with_engine().await?;
    let manifest = |listen| {
        format!(
            r#"
            [app.ping]
            hosts = ["ping.localhost"]
            memory = "32MiB"
            needs = ["cache"]
            [app.ping.container]
            image = "{}"
            port = 8080
            command = ["/bin/busybox", "sh", "-c", """
                printf 'PING\\r\\nQUIT\\r\\n' | nc $BOURSE_SERVICE_CACHE_HOST $BOURSE_SERVICE_CACHE_PORT >/tmp/index.html
                trap exit TERM; httpd -f -p $PORT -h /tmp & wait"""]

            [service.cache]
            memory = "64MiB"
            listen = "{listen}"
            process.command = ["redis-server", "--bind", "$HOST", "--port", "$PORT", "--protected-mode", "no", "--save", ""]
            "#,
            image.name
        )
    };
    let refusal = cluster.apply(&manifest("loopback"), &[]).await.unwrap_err().to_string();
    assert!(refusal.contains("line 5") && refusal.contains("listen = \"bridge\""), "{refusal}");
    cluster.apply(&manifest("bridge"), &[]).await?;
    assert!(Browser::new(dispatcher).get("ping.localhost", "/").await?.body.starts_with("+PONG"));
    Ok(())
}
