//! Secrets reach instances, and nowhere else.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::harness::*;

pub const PASSWORD: &str = "process.env = { PASSWORD = { secret = 'db' } }";

/// The files beneath `folder` that hold `text`.
fn holding(folder: &Path, text: &str) -> Vec<PathBuf> {
    let search = |path: PathBuf| match fs::read(&path) {
        Ok(bytes) => Vec::from_iter(String::from_utf8_lossy(&bytes).contains(text).then_some(path)),
        Err(_) => holding(&path, text),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().flat_map(|item| search(item.path())).collect()
}

#[tokio::test]
async fn a_secret_reaches_its_users_and_changing_it_rolls_them() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(2, 1.0, "1GiB").await?;
    let manifest = cluster.site(&[], PASSWORD)?;
    let refusal = cluster.apply(&manifest, &[]).await.unwrap_err().to_string();
    assert!(refusal.contains("there is no secret `db`"), "{refusal}");

    cluster.run_with(&["secret", "set", "db"], "first value\r\n").await?;
    cluster.apply(&manifest, &[]).await?;
    assert_eq!(page(dispatcher, "/env/PASSWORD").await?, "first value");
    cluster.run_with(&["secret", "set", "db"], "two\nlines $HOST '\"").await?;
    assert_eq!(page(dispatcher, "/env/PASSWORD").await?, "two\nlines $HOST '\"");

    let refusal = cluster.run(&["secret", "remove", "db"]).await.unwrap_err().to_string();
    assert!(refusal.contains("is used by site"), "{refusal}");
    cluster.run(&["remove", "site", "--yes"]).await?;
    cluster.run(&["secret", "remove", "db"]).await?;
    assert_eq!(cluster.run(&["secret", "list", "--json"]).await?.trim(), "[]");
    Ok(())
}

#[tokio::test]
async fn a_secret_that_an_instance_prints_is_shown_nowhere() -> Result<()> {
    const VALUE: &str = "correct-horse-battery";
    let (mut cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    let manifest = cluster.site(&[], PASSWORD)?;
    let mut said = cluster.run_with(&["secret", "set", "db"], VALUE).await?;
    said += &cluster.run_with(&["apply", "-", "--dry-run"], &manifest).await?;
    said += &cluster.run_with(&["apply", "-"], &manifest).await?;
    assert_eq!(page(dispatcher, "/env/PASSWORD").await?, VALUE);
    assert_eq!(holding(&cluster.dir().join("n1/instances"), VALUE), [] as [PathBuf; 0]);
    _ = page(cluster.status().await?.ready("site")[0].address.unwrap(), "/crash").await;
    assert_eq!(cluster.daemon("n1").word_after("crashing with ").await?, "***");

    let verbs = ["status --json", "status site", "explain site", "logs site", "secret list", "secret list --json"];
    for verb in verbs {
        said += &cluster.run_with(&verb.split(' ').collect::<Vec<_>>(), "").await?;
    }
    said.extend(cluster.daemons().map(|(_, daemon)| daemon.log()));
    assert!(said.contains("| crashing with ***") && !said.contains(VALUE), "{said}");
    let stored = holding(&cluster.dir().join("n1"), VALUE);
    assert_eq!(stored, [cluster.dir().join("n1/mesh/catalogue")]);
    assert_eq!(fs::metadata(&stored[0])?.permissions().mode() & 0o077, 0);
    Ok(())
}

#[tokio::test]
async fn a_secret_that_makes_requests_fail_is_taken_back_and_the_old_instance_serves_on() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    let server = r#"
import http.server, os
class Shop(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if os.environ["PASSWORD"] == "right" or self.path == "/up" else 500)
        self.end_headers()
        self.wfile.write(os.environ["BOURSE_INSTANCE"].encode())
http.server.ThreadingHTTPServer((os.environ["HOST"], int(os.environ["PORT"])), Shop).serve_forever()"#;
    let manifest =
        cluster.site(&[("shop.py", server.as_bytes())], &format!("{PASSWORD}\nhealth = '/up'\ntrial = '1h'"))?;
    cluster.run_with(&["secret", "set", "db"], "right").await?;
    cluster.apply(&manifest.replace("server.py", "shop.py"), &[]).await?;
    let instance = page(dispatcher, "/").await?;

    let traffic = wait_for("the verdict", async || {
        _ = page(dispatcher, "/").await;
        Err::<(), _>(anyhow::anyhow!("requests go on"))
    });
    let failure = tokio::select! {
        set = cluster.run_with(&["secret", "set", "db"], "wrong") => set.unwrap_err().to_string(),
        gave_up = traffic => return gave_up,
    };
    assert!(failure.contains("requests failed"), "{failure}");
    assert_eq!(page(dispatcher, "/").await?, instance);
    Ok(())
}

/// The site, which does not start with the password `typo`, and a second user of that secret, which does not mind.
fn picky_and_tolerant(cluster: &Cluster) -> Result<String> {
    let site = cluster.site(&[], &format!("{PASSWORD}\ntrial = '0s'"))?;
    let check = r#"['sh', '-c', '[ "$PASSWORD" != typo ] && exec /usr/bin/python3 server.py']"#;
    let tolerant = site.replace("app.site", "app.other").replace("site.localhost", "other.localhost");
    Ok(site.replace("['/usr/bin/python3', 'server.py']", check) + &tolerant)
}

async fn history(cluster: &Cluster) -> Result<serde_json::Value> {
    Ok(serde_json::from_str(&cluster.run(&["history", "site", "--json"]).await?)?)
}

#[tokio::test]
async fn a_mistyped_secret_is_taken_back_from_all_its_users_and_a_good_one_can_be() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(2, 1.0, "1GiB").await?;
    cluster.run_with(&["secret", "set", "db"], "first").await?;
    let manifest = picky_and_tolerant(&cluster)?;
    cluster.apply(&manifest, &[]).await?;

    let failure = cluster.run_with(&["secret", "set", "db"], "typo").await.unwrap_err().to_string();
    assert!(
        failure.contains("db has its earlier value again") && failure.contains("site was rolled back"),
        "{failure}"
    );
    assert_eq!(page(dispatcher, "/env/PASSWORD").await?, "first");
    let versions = history(&cluster).await?;
    assert_eq!([&versions[0]["state"], &versions[1]["state"]], ["rolled_back", "live"]);
    assert_eq!(versions[0]["differences"][0], "secret db: new value");
    assert_eq!(cluster.run(&["run", "--secret", "P=db", "printenv", "P"]).await?, "first\n");
    cluster.apply(&manifest, &[]).await?;
    assert_eq!(Browser::new(dispatcher).get("other.localhost", "/env/PASSWORD").await?.body, "first");

    cluster.run_with(&["secret", "set", "db"], "second").await?;
    assert_eq!(page(dispatcher, "/env/PASSWORD").await?, "second");
    cluster.run(&["rollback", "site"]).await?;
    assert_eq!(page(dispatcher, "/env/PASSWORD").await?, "first");
    Ok(())
}

#[tokio::test]
async fn a_secret_that_only_a_schedule_uses_can_be_changed() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.run_with(&["secret", "set", "db"], "first").await?;
    let manifest = format!("[job.dump]\nschedule = '@yearly'\nmemory = '32MiB'\nprocess.command = 'true'\n{PASSWORD}");
    cluster.apply(&manifest, &[]).await?;
    assert!(cluster.run_with(&["secret", "set", "db"], "second").await?.contains("It is live in dump"));
    assert!(cluster.run(&["history", "dump"]).await?.contains("secret db: new value"));
    Ok(())
}

#[tokio::test]
async fn a_secret_is_taken_back_when_nobody_waits_for_it_unless_it_has_no_trial() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.run_with(&["secret", "set", "db"], "first").await?;
    let manifest = picky_and_tolerant(&cluster)?;
    cluster.apply(&manifest, &[]).await?;
    cluster.run_with(&["secret", "set", "db", "--detach"], "typo").await?;
    eventually("the verdict", async || history(&cluster).await.is_ok_and(|it| it[0]["state"] == "rolled_back")).await?;
    cluster.apply(&manifest, &[]).await?;
    assert_eq!(page(dispatcher, "/env/PASSWORD").await?, "first");

    cluster.run_with(&["secret", "set", "db", "--detach", "--no-trial"], "typo").await?;
    assert_eq!(history(&cluster).await?[0]["state"], "live");
    assert_eq!(cluster.run(&["run", "--secret", "P=db", "printenv", "P"]).await?, "typo\n");
    Ok(())
}
