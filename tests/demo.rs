//! `bourse demo`.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::*;

#[tokio::test]
async fn the_demo_serves_and_leaves_nothing_behind_on_ctrl_c() -> Result<()> {
    let (notes, temp) = (tempfile::tempdir()?, tempfile::Builder::new().prefix("demo").tempdir()?);
    fs::set_permissions(&temp, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    let output = notes.path().join("output");
    let mut demo = Command::new(BOURSE)
        .args(["demo", "--http", "127.0.0.1:0", "--console", "127.0.0.1:0", "--for", "5m"])
        .env("TMPDIR", temp.path())
        .stdout(File::create(&output)?)
        .spawn()?;

    let watched = async {
        let printed = wait_for("a commentary", async || {
            let printed = fs::read_to_string(&output)?;
            ensure!(printed.contains("unserved"), "{printed}");
            Ok(printed)
        })
        .await?;
        let port = printed.split("http://shop.localhost:").nth(1).and_then(|rest| rest.split('/').next());
        let dispatcher: SocketAddr = format!("127.0.0.1:{}", port.context("no address was printed")?).parse()?;
        ensure!(Browser::new(dispatcher).get("shop.localhost", "/").await?.body.contains("Hello"));
        Ok(dispatcher)
    };
    let watched = watched.await;
    kill(Pid::from_raw(demo.id().cast_signed()), Signal::SIGINT)?;
    assert!(demo.wait()?.success());

    assert!(TcpStream::connect(watched?).is_err());
    assert_eq!(fs::read_dir(&temp)?.count(), 0);
    let folder = temp.path().to_str().unwrap();
    for process in fs::read_dir("/proc")? {
        let command = fs::read_to_string(process?.path().join("cmdline")).unwrap_or_default();
        assert!(!command.contains(folder), "still running: {command}");
    }
    Ok(())
}
