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
