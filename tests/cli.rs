//! The administrative verbs.

use std::fs;
use std::net::TcpListener;
use std::process::Output;

use serde_json::Value;

use crate::harness::*;

const SMALL: &str = "memory = '64MiB'";

async fn attempt(cluster: &Cluster, args: &[&str]) -> Result<Output> {
    Ok(tokio::process::Command::from(cluster.command(&[])).args(args).output().await?)
}

/// The exit code, and what it complained of.
async fn refusal(cluster: &Cluster, args: &[&str]) -> Result<(i32, String)> {
    let output = attempt(cluster, args).await?;
    Ok((output.status.code().unwrap(), String::from_utf8(output.stderr)?))
}

#[tokio::test]
async fn an_application_answers_once_apply_returns_and_is_gone_once_remove_does() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(2, 1.0, "1GiB").await?;
    let manifest = cluster.sample("shop", 1.0, "memory = '64MiB'\nmin_instances = 2");
    assert!(cluster.apply(&manifest, &["--dry-run"]).await?.starts_with("shop: new"));
    assert!(cluster.status().await?.apps.is_empty());

    cluster.apply(&manifest, &[]).await?;
    assert!(Browser::new(dispatcher).get("shop.localhost", "/").await?.status.is_success());
    assert_eq!(cluster.status().await?.instances("shop").len(), 2);
    assert!(cluster.run(&["explain", "shop"]).await?.contains("below its minimum"));

    cluster.apply(&manifest.replace("shop.localhost", "store.localhost"), &[]).await?;
    assert!(Browser::new(dispatcher).get("store.localhost", "/").await?.status.is_success());

    let (code, said) = refusal(&cluster, &["remove", "shop"]).await?;
    assert!(code == 3 && said.contains("--yes"), "{code}: {said}");
    cluster.run(&["remove", "shop", "--yes"]).await?;
    assert_eq!(Browser::new(dispatcher).get("store.localhost", "/").await?.status, 404);
    assert!(cluster.status().await?.json["nodes"].as_array().unwrap().iter().all(|node| node["instances"] == 0));
    Ok(())
}

#[tokio::test]
async fn a_refused_manifest_changes_nothing_and_each_failure_has_its_code() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, SMALL), &[]).await?;
    let good = cluster.sample("blog", 1.0, SMALL);
    for (bad, complaint) in [
        (cluster.sample("wiki", 1.0, "memroy = '64MiB'"), "bad.toml: line 10: `wiki` has no setting `memroy`"),
        (cluster.sample("wiki", 1.0, SMALL).replace("wiki.local", "shop.local"), "`shop` already serves"),
        (cluster.sample("wiki", 1.0, "memory = '2GiB'"), "too little memory"),
    ] {
        fs::write(cluster.dir().join("bad.toml"), good.clone() + &bad)?;
        let (code, said) = refusal(&cluster, &["apply", "bad.toml"]).await?;
        assert!(code == 3 && said.contains(complaint), "{code}: {said}");
    }
    assert_eq!(cluster.status().await?.apps.len(), 1);

    fs::write(
        cluster.dir().join("deaf.toml"),
        "[app.deaf]\nhosts='deaf'\nmemory='64M'\nprocess.command=['sleep','600']",
    )?;
    let (code, said) = refusal(&cluster, &["apply", "deaf.toml", "--deadline", "1s"]).await?;
    assert!(code == 5 && said.contains("waiting for deaf to have 1 healthy instance"), "{code}: {said}");

    assert_eq!(refusal(&cluster, &["priority", "shop", "-1"]).await?.0, 2);
    let bound_but_deaf = tokio::net::TcpSocket::new_v4()?;
    bound_but_deaf.bind(([127, 0, 0, 1], 0).into())?;
    assert_eq!(refusal(&cluster, &["status", "--peer", &bound_but_deaf.local_addr()?.to_string()]).await?.0, 4);
    assert_eq!(refusal(&cluster, &["apply", "missing.toml"]).await?.0, 3);
    fs::remove_file(cluster.home().join("admin.key"))?;
    assert_eq!(refusal(&cluster, &["priority", "shop", "2"]).await?.0, 4);
    Ok(())
}

#[tokio::test]
async fn a_newcomers_mistakes_name_their_fix_and_every_read_has_json() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, SMALL), &[]).await?;
    for (command, code, fix) in [
        ("status --peer http://127.0.0.1:1", 2, "host:port"),
        ("console --http 8081 --data-dir console", 2, "host:port"),
        ("init", 3, "already exists"),
        ("secret set db hunter2", 3, "asks for the value"),
        ("secret set db", 3, "the value is empty"),
        ("secret remove db", 3, "bourse secret list"),
        ("key revoke bob", 3, "bourse key list"),
        ("evict n9", 3, "bourse status"),
        ("reserve shop --for 1d --rps 5 --from noon", 3, "like 09:00"),
        ("reserve shop --cancel", 3, "no such reservation"),
        ("simulate load.csv", 3, "--trace"),
        ("forecast apps.toml", 3, "found no table"),
    ] {
        let (given, said) = refusal(&cluster, &Vec::from_iter(command.split(' '))).await?;
        assert!(given == code && said.contains(fix) && !said.contains("hunter2"), "{command}: {given} {said}");
    }
    assert!(cluster.run(&["undrain", "N1"]).await?.contains("was not drained"));

    for command in ["status shop", "explain shop", "history shop", "priority shop 5 --dry-run", "key list", "export"] {
        let printed = cluster.run(&Vec::from_iter(command.split(' ').chain(["--json"]))).await?;
        assert!(serde_json::from_str::<Value>(&printed).is_ok(), "{command}: {printed}");
    }
    Ok(())
}

#[tokio::test]
async fn a_process_that_fails_without_files_is_told_of_them() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    let manifest = "[app.shop]\nhosts = 'shop'\nmemory = '64M'\nprocess.command = ['sh', 'serve.sh']";
    let said = cluster.apply(manifest, &[]).await.unwrap_err().to_string();
    assert!(said.contains("files = "), "{said}");
    Ok(())
}

#[tokio::test]
async fn an_application_whose_every_reply_is_slow_goes_live() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    let server = "import http.server as h, os, time
class Slow(h.BaseHTTPRequestHandler):
    def do_GET(self): time.sleep(2.5); self.send_error(404)
h.ThreadingHTTPServer((os.environ['HOST'], int(os.environ['PORT'])), Slow).serve_forever()";
    let manifest =
        format!("[app.slow]\nhosts = 'slow'\nmemory = '64M'\nprocess.command = ['python3', '-c', {server:?}]");
    cluster.apply(&manifest, &[]).await.map(drop)
}

#[tokio::test]
async fn a_priority_outlasts_an_apply_until_it_is_reset() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    let manifest = cluster.sample("shop", 1.0, "memory = '64MiB'\npriority = 2");
    let priority = async || anyhow::Ok(cluster.status().await?.apps[0].priority.unwrap());
    cluster.apply(&manifest, &["--detach"]).await?;
    cluster.run(&["priority", "shop", "50"]).await?;
    assert!(cluster.apply(&format!("{manifest}sticky = true"), &["--detach"]).await?.contains("keeps priority 50"));
    assert_eq!(priority().await?, 50.0);
    cluster.run(&["priority", "shop", "--reset"]).await?;
    assert_eq!(priority().await?, 2.0);
    Ok(())
}

#[tokio::test]
async fn a_reservation_warms_instances_and_one_too_large_is_refused() -> Result<()> {
    let (cluster, _) = Cluster::of(2, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("exam", 1.0, "memory = '64MiB'\nmin_instances = 0"), &[]).await?;
    let (code, said) = refusal(&cluster, &["reserve", "exam", "--for", "1h", "--cpu", "3"]).await?;
    assert!(code == 3 && said.contains("room for only 2 cores"), "{code}: {said}");

    cluster.run(&["reserve", "exam", "--for", "1h", "--instances", "2"]).await?;
    cluster.until("two warm instances", |status| status.instances("exam").len() == 2).await?;
    assert!(cluster.run(&["status", "exam"]).await?.contains("2 instances, from"));
    cluster.run(&["reserve", "exam", "--cancel"]).await?;
    assert!(!cluster.run(&["status", "exam"]).await?.contains("Reservations"));
    Ok(())
}

#[tokio::test]
async fn nodes_with_one_name_are_told_apart_and_drained_one_by_one() -> Result<()> {
    let (mut cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    let renamed = ["sh", "-c", r#"shift 3; exec "$0" node --name n1 "$@""#];
    cluster.start(&renamed, "node", "twin", &["--cpu", "1", "--memory", "1GiB"]).await?;
    let status = cluster.until("both", |status| status.nodes.iter().filter(|it| it.state == "up").count() == 2).await?;
    let [first, second] = [0, 1].map(|index| status.nodes[index].name.as_str());
    assert!(first.starts_with("n1@") && second.starts_with("n1@") && first != second);

    let (code, said) = refusal(&cluster, &["drain", "n1"]).await?;
    assert!(code == 3 && said.contains(first) && said.contains(second), "{code}: {said}");
    cluster.run(&["drain", second]).await?;
    let nodes = &cluster.status().await?.json["nodes"];
    assert!(nodes[0]["drain"].is_null() && nodes[1]["drain"] == "drained", "{nodes:#}");
    Ok(())
}

#[tokio::test]
async fn the_doctor_names_the_fix_for_each_finding() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    let taken = TcpListener::bind("127.0.0.1:0")?;
    let examine = async || {
        let output = tokio::process::Command::from(cluster.command(&[]))
            .args(["doctor", "--json", "--listen", &taken.local_addr()?.to_string()])
            .output()
            .await?;
        anyhow::Ok((output.status.success(), serde_json::from_slice::<Vec<Value>>(&output.stdout)?))
    };
    let outcome =
        |checks: &[Value], name: &str| checks.iter().find(|it| it["check"] == name).unwrap()["outcome"].clone();

    let (healthy, checks) = examine().await?;
    assert!(healthy, "{checks:#?}");
    let outcomes = ["cluster", "Docker", "libvirt", "port"].map(|name| outcome(&checks, name));
    assert_eq!(outcomes, ["ok", "warning", "warning", "warning"]);
    assert!(checks.iter().all(|check| (check["outcome"] == "ok") == check["fix"].is_null()));

    fs::write(cluster.home().join("join.token"), "cut short")?;
    let (healthy, checks) = examine().await?;
    assert!(!healthy && outcome(&checks, "join.token") == "fault");
    Ok(())
}

#[tokio::test]
async fn completions_and_man_pages_cover_the_verbs() -> Result<()> {
    let cluster = Cluster::empty().await?;
    assert!(cluster.run(&["completions", "bash"]).await?.contains("--dry-run"));
    cluster.run(&["man", "man1"]).await?;
    assert!(fs::read_to_string(cluster.dir().join("man1/bourse-apply.1"))?.contains("deadline"));
    Ok(())
}
