//! What an application finds around it.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use bourse_node::runtime::Ending;
use bourse_protocol::Mib;

use crate::harness::bench::*;
use crate::harness::*;

pub async fn the_environment_is_clean_and_names_the_instances_place(bench: &Bench) -> Result<()> {
    let launch = bench.script("env", "run.env = { MODE = 'live', CACHE = '$BOURSE_SCRATCH/cache' }", |_| {})?;
    let id = launch.id.to_string();
    let output = bench.output(launch).await?;
    let mut env: BTreeMap<&str, &str> = output.lines().filter_map(|line| line.split_once('=')).collect();

    let scratch = env["BOURSE_SCRATCH"];
    let cache = format!("{scratch}/cache");
    let address = format!("{}:{}", env["HOST"], env["PORT"]);
    let expected = [
        ("HOME", scratch),
        ("TMPDIR", scratch),
        ("CACHE", &cache),
        ("MODE", "live"),
        ("PYTHONUNBUFFERED", "1"),
        ("BOURSE_ADDRESS", &address),
        ("BOURSE_APP", "shop"),
        ("BOURSE_INSTANCE", &id),
    ];
    for (name, value) in expected {
        assert_eq!(env.remove(name), Some(value), "{name}");
    }
    let customary = ["BOURSE_SCRATCH", "HOST", "PORT", "PATH", "LANG", "USER", "LOGNAME", "HOSTNAME", "PWD", "SHLVL"];
    env.retain(|name, _| !customary.contains(name));
    assert!(env.is_empty(), "{env:?}");
    Ok(())
}

pub async fn secrets_reach_the_instance_but_not_the_nodes_disk(bench: &Bench) -> Result<()> {
    const SECRET: &str = "swordfish=$PORT\n'é";
    let launch = bench.script("echo -n \"$PASSWORD\" | tr s S", "run.env.PASSWORD = 'unset'", |launch| {
        launch.secret_env.0.insert("PASSWORD".into(), SECRET.into());
    })?;
    assert!(!format!("{launch:?}").contains("swordfish"));
    assert_eq!(bench.output(launch).await?, SECRET.replace('s', "S"));
    let search = Command::new("grep").args(["--recursive", "swordfish"]).arg(bench.data_dir()).output()?;
    assert_eq!(search.status.code(), Some(1), "{search:?}");
    Ok(())
}

pub async fn only_scratch_space_and_mounts_can_be_written_to(bench: &Bench) -> Result<()> {
    let (files, uploads) = (bench.data_dir().join("files"), bench.data_dir().with_file_name("uploads"));
    fs::create_dir(&uploads)?;
    for open in [&files, &uploads] {
        fs::set_permissions(open, Permissions::from_mode(0o777))?;
    }
    // An engine keeps no order between the two output streams.
    let script = "exec 2>&1; set -e; cat \"$PWD/up\"; echo a > $BOURSE_SCRATCH/a; echo kept > $BOURSE_MOUNT_UPLOADS/b; ! touch c";
    let launch = bench.script(script, "run.mounts = ['uploads']", |launch| {
        launch.files = Some(files);
        launch.mounts.insert("uploads".into(), uploads.clone());
    })?;
    assert_eq!(bench.output(launch).await?, "up\ntouch: c: Read-only file system\n");
    assert_eq!(fs::read_to_string(uploads.join("b"))?, "kept\n");
    Ok(())
}

pub async fn without_files_the_working_folder_is_read_only_too(bench: &Bench) -> Result<()> {
    let output = bench.output(bench.script("! touch upload", "", |_| {})?).await?;
    assert!(output.contains("Read-only file system"), "{output}");
    Ok(())
}

pub async fn an_ending_tells_a_status_from_a_signal_and_from_running_out_of_memory(bench: &Bench) -> Result<()> {
    let finish = async |script| bench.finish(bench.script(script, "", |_| {})?).await;
    assert_eq!(finish("echo no database >&2; exit 3").await?, (Ending::Exited(3), "no database\n".into()));
    assert_eq!(finish("ulimit -t 1; while :; do :; done").await?.0, Ending::Killed(9));
    let greedy = "sleep 1; exec dd if=/dev/zero of=/dev/null bs=300M count=1";
    assert_eq!(finish(greedy).await?.0, Ending::OutOfMemory { limit: Mib(128) });
    Ok(())
}

pub async fn an_instance_gains_no_privileges(bench: &Bench) -> Result<()> {
    let launch = bench.script("id -u; id -g; grep NoNewPrivs /proc/self/status", "run.user = '4242:77'", |_| {})?;
    assert_eq!(bench.output(launch).await?, "4242\n77\nNoNewPrivs:\t1\n");
    Ok(())
}
