//! The README's cluster, as a newcomer would make it on three servers.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use bourse_lab::{Host, Network};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::harness::*;

/// The code blocks under "A real cluster", in order.
fn blocks() -> Vec<String> {
    let (_, section) = include_str!("../README.md").split_once("## A real cluster").expect("the section");
    let blocks = section.split("\n## ").next().unwrap_or_default().split("```").skip(1).step_by(2);
    blocks.filter_map(|block| Some(block.split_once('\n')?.1.replace("10.0.0.", "10.74.0."))).collect()
}

/// A host with a home folder of its own, and `bourse` on its path.
struct Server {
    host: Host,
    home: TempDir,
    shell: Option<Child>,
}

impl Server {
    fn new(network: &mut Network) -> Result<Self> {
        Ok(Self { host: network.add_host()?, home: tempfile::tempdir()?, shell: None })
    }

    fn shell(&self, script: &str) -> Command {
        let [program, namespace] = self.host.wrapper();
        let (mut command, bin) = (Command::new(program), BOURSE.trim_end_matches("/bourse"));
        command.args([&namespace, "bash", "-ec", script]).current_dir(&self.home).env_clear();
        command.env("HOME", self.home.path()).env("PATH", format!("{bin}:/usr/bin:/bin"));
        command
            .env("DOCKER_HOST", "unix:///nonexistent")
            .env("BOURSE_LIBVIRT", "qemu+unix:///system?socket=/nonexistent");
        command
    }

    /// Leaves the block's daemons running. The shell outlasts a Ctrl-C, to wait for them.
    fn start(&mut self, block: &str, input: Stdio) -> Result<()> {
        let script = format!("{block}\ntrap '' INT\nwait");
        self.shell = Some(self.shell(&script).process_group(0).stdin(input).spawn()?);
        Ok(())
    }

    fn run(&self, script: &str) -> Result<String> {
        let output = self.shell(script).output()?;
        ensure!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    async fn until_nodes(&self, count: usize) -> Result<()> {
        let is_up = |json: String| {
            Status::parse(&json).is_ok_and(|it| it.json["nodes"].as_array().map(Vec::len) == Some(count))
        };
        eventually("the nodes to join", async || self.run("bourse status --json").is_ok_and(is_up)).await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(shell) = &mut self.shell {
            let _ = killpg(Pid::from_raw(shell.id().cast_signed()), Signal::SIGINT);
            let _ = shell.wait();
        }
    }
}

#[tokio::test]
async fn the_readme_leads_from_three_servers_to_a_served_application() -> Result<()> {
    let [first_block, other_block, manifest, use_block] = &blocks()[..] else { panic!("the README has changed shape") };
    let mut network = Network::enter()?;
    let mut first = Server::new(&mut network)?;
    first.start(first_block, Stdio::null())?;
    first.until_nodes(1).await?;

    let mut others = [Server::new(&mut network)?, Server::new(&mut network)?];
    let refused = others[0].run("bourse join 10.74.0.1 <<<nonsense").unwrap_err().to_string();
    assert!(refused.contains("not a join token"), "{refused}");
    for other in &mut others {
        other.start(other_block, fs::File::open(first.home.path().join(".config/bourse/join.token"))?.into())?;
    }
    first.until_nodes(3).await?;

    fs::write(first.home.path().join("shop.toml"), manifest)?;
    let said = first.run(use_block)?;
    assert!(said.contains("Directory listing"), "{said}");
    others[1].run("bourse explain shop")?;
    first.run("bourse remove shop --yes").map(drop)
}
