//! Jobs on real nodes.

mod failures;
mod output;
mod running;
mod schedules;

use std::os::unix::fs::PermissionsExt;
use std::process::{Output, Stdio};

use anyhow::Context;
use serde_json::Value;
use tokio::process::{Child, Command};

use crate::harness::*;

/// Notes that it ran in the shared file `runs`, and then waits for the file `go`.
const GATED: &str = r#"cd "$BOURSE_MOUNT_SHARED"; echo "$BOURSE_JOB" >>runs; echo before
until [ -e go ]; do sleep 0.05; done; echo after"#;

/// Nodes of one core and no dispatcher, which share the storage `shared`. Each has its name as the label `name`.
async fn nodes(count: usize) -> Result<Cluster> {
    let mut cluster = Cluster::empty().await?;
    let shared = cluster.dir().join("shared");
    std::fs::create_dir(&shared)?;
    std::fs::set_permissions(&shared, PermissionsExt::from_mode(0o777))?;
    std::fs::write(shared.join("runs"), "")?;
    std::fs::set_permissions(shared.join("runs"), PermissionsExt::from_mode(0o666))?;
    for name in (1..=count).map(|number| format!("n{number}")) {
        let (mount, label) = (format!("shared={}", shared.display()), format!("name={name}"));
        cluster.node_with(&name, 1.0, "512MiB", &["--mount", &mount, "--label", &label]).await?;
    }
    Ok(cluster)
}

pub fn spawn(cluster: &Cluster, args: &[&str]) -> Result<Child> {
    let mut command = Command::from(cluster.command(&[]));
    Ok(command.args(args).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?)
}

/// `bourse run` of a script.
pub fn start(cluster: &Cluster, options: &[&str], script: &str) -> Result<Child> {
    spawn(cluster, &[&["run"], options, &["--", "sh", "-c", script]].concat())
}

/// Its exit code, standard output and standard error.
pub async fn finish(child: Child) -> Result<(i32, String, String)> {
    let Output { status, stdout, stderr } = child.wait_with_output().await?;
    Ok((status.code().context("it was killed")?, String::from_utf8(stdout)?, String::from_utf8(stderr)?))
}

async fn detach(cluster: &Cluster, options: &[&str], script: &str) -> Result<String> {
    let (code, id, complaint) =
        finish(start(cluster, &[options, &["--detach", "--mount", "shared"]].concat(), script)?).await?;
    ensure!(code == 0, "{complaint}");
    Ok(id.trim().to_owned())
}

async fn jobs(cluster: &Cluster) -> Result<Vec<Value>> {
    Ok(serde_json::from_str(&cluster.run(&["job", "list", "--json"]).await?)?)
}

async fn until_state(cluster: &Cluster, id: &str, state: &str) -> Result<Value> {
    wait_for(&format!("a job to be {state}"), async || {
        let job = jobs(cluster).await?.into_iter().find(|job| job["id"] == id).context("it is not listed")?;
        ensure!(job["state"] == state, "{job}");
        Ok(job)
    })
    .await
}

fn runs(cluster: &Cluster) -> Vec<String> {
    let text = std::fs::read_to_string(cluster.dir().join("shared/runs")).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

async fn until_runs(cluster: &Cluster, count: usize) -> Result<Vec<String>> {
    eventually(&format!("{count} runs"), async || runs(cluster).len() >= count).await?;
    Ok(runs(cluster))
}

fn open_gate(cluster: &Cluster) -> Result<()> {
    Ok(std::fs::write(cluster.dir().join("shared/go"), "")?)
}
