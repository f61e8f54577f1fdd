//! Running an operator's command.

use std::io::{Read, Seek, SeekFrom};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(60);
/// How much of the end of its output is searched for a last line.
const TAIL_BYTES: u64 = 300;

/// `variables` reach it through its environment alone, and are never pasted into its text.
pub async fn run(what: &str, script: &str, variables: &[(&str, String)]) -> Result<()> {
    // A pipe would break when this daemon ends, which a power-off command may have to outlive.
    let mut output = tempfile::tempfile().context("cannot make a temporary file")?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).envs(variables.iter().cloned()).process_group(0);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    let mut child = command.spawn().with_context(|| format!("cannot run the {what} command"))?;
    let Ok(status) = timeout(PATIENCE, child.wait()).await else {
        if let Some(group) = child.id() {
            _ = killpg(Pid::from_raw(group.cast_signed()), Signal::SIGKILL);
        }
        bail!("the {what} command did not end within {} s", PATIENCE.as_secs());
    };
    let status = status?;
    if status.success() {
        return Ok(());
    }
    let mut tail = Vec::new();
    output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    output.take(TAIL_BYTES).read_to_end(&mut tail)?;
    let said = String::from_utf8_lossy(&tail).trim().lines().last().map(|line| format!(": {line}"));
    bail!("the {what} command failed ({status}){}", said.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failure_gives_the_status_and_the_last_line() {
        let script = "seq 1000; echo \"no route to $BOURSE_NODE\" >&2; exit 3";
        let error = run("wake", script, &[("BOURSE_NODE", "n7".to_owned())]).await.unwrap_err();
        assert_eq!(error.to_string(), "the wake command failed (exit status: 3): no route to n7");
    }
}
