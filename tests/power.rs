//! The goal `pack`, with commands that stop and start this test's own daemons.

use std::fs;
use std::net::UdpSocket;
use std::process::Stdio;

use crate::harness::*;

/// Each member has an address of loopback to itself, as if it had a host to itself.
fn own_host(number: u8) -> Result<String> {
    Ok(format!("127.0.8.{number}:{}", bourse_lab::lasting_address()?.port()))
}

fn state<'a>(status: &'a Status, node: &str) -> &'a str {
    status.nodes.iter().find(|listed| listed.name == node).map_or("", |listed| &listed.state)
}

async fn has_slept(cluster: &mut Cluster) -> Result<()> {
    cluster.until("n3 to sleep", |status| state(status, "n3") == "asleep").await?;
    eventually("its daemon to end", async || !cluster.daemon("n3").is_running()).await
}

#[tokio::test]
async fn an_empty_node_leaves_its_files_behind_sleeps_is_remembered_and_is_woken() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    let lan = UdpSocket::bind("127.0.0.1:0")?;
    lan.set_nonblocking(true)?;
    let (broadcast, woken) = (lan.local_addr()?.to_string(), cluster.dir().join("woken"));
    let wake = r#"echo "$BOURSE_NODE $BOURSE_NODE_HOST $BOURSE_NODE_MAC" >> woken"#;

    // It starts alone, so it has the only copy of the files.
    let sleeper = ["--power-off", "kill $PPID", "--mac", "52:54:00:00:00:03", "--wake-time", "1s"];
    cluster.node_with("n3", 1.0, "1GiB", &[&["--listen", &own_host(3)?][..], &sleeper].concat()).await?;
    let manifest = cluster.site(&[("page", b"kept")], "")?;
    cluster.apply(&manifest, &[]).await?;
    fs::remove_dir_all(cluster.dir().join("site"))?;
    for (name, number) in [("n1", 1), ("n2", 2)] {
        let waker = ["--listen", &own_host(number)?, "--wake-command", wake, "--wake-on-lan", &broadcast];
        cluster.node_with(name, 1.0, "1GiB", &waker).await?;
    }
    let entry = cluster.daemon("n1").mesh_address().await?;
    cluster.enter_by(entry);
    let args = ["--listen", &own_host(9)?, "--http", "127.0.0.1:0", "--threads", "1"];
    let dispatcher = cluster.start(&[], "dispatcher", "d1", &args).await?.address_after("serving HTTP on ").await?;

    assert!(cluster.run(&["goal", "packed"]).await.unwrap_err().to_string().contains("`balance` or `pack`"));
    assert!(cluster.apply("[cluster]\ngoal = 'pack'", &[]).await?.contains("the goal becomes pack"));
    assert!(cluster.run(&["export"]).await?.starts_with("[cluster]\ngoal = \"pack\""));
    has_slept(&mut cluster).await?;
    assert_eq!(wait_for("the page", async || page(dispatcher, "/page").await).await?, "kept");
    assert!(cluster.run(&["goal"]).await?.contains("it has no --power-off command"));
    assert!(!cluster.run(&["status"]).await?.contains("n3 is down"));

    // No roster outlives this, and so the catalogue alone remembers the sleeper.
    for member in ["n1", "n2", "d1"] {
        cluster.daemon(member).end(nix::sys::signal::Signal::SIGKILL);
    }
    for node in ["n1", "n2"] {
        cluster.daemon(node).restart()?;
    }
    let back = cluster.until("both", |status| status.is_up("n1") && status.is_up("n2")).await?;
    assert_eq!(state(&back, "n3"), "asleep");

    let impatience = cluster.run(&["wake", "n3", "--deadline", "0s"]).await.unwrap_err().to_string();
    assert!(impatience.contains("waiting for n3 to wake"), "{impatience}");
    let expected = "n3 127.0.8.3 52:54:00:00:00:03\n";
    eventually("the command", async || fs::read_to_string(&woken).is_ok_and(|it| it.starts_with(expected))).await?;
    let mut packet = [0; 200];
    let length = wait_for("the packet", async || Ok(lan.recv(&mut packet)?)).await?;
    assert_eq!(packet[..length], [vec![0xff; 6], [0x52, 0x54, 0, 0, 0, 3].repeat(16)].concat());

    cluster.run(&["goal", "balance"]).await?;
    cluster.daemon("n3").restart()?;
    assert!(cluster.run(&["wake", "n3"]).await?.contains("n3 is up"));
    Ok(())
}

#[tokio::test]
async fn a_power_off_that_fails_is_shown_and_a_host_with_a_dispatcher_never_tries() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    let power = ["--power-off", "echo not allowed >&2; exit 7", "--wake-command", "true", "--wake-time", "1s"];
    let refusal = cluster.start(&[], "node", "n 1", &power).await.map(drop).unwrap_err();
    assert!(format!("{refusal:#}").contains("--name"), "{refusal:#}");
    for number in 1..=3 {
        let listen = own_host(number)?;
        cluster.node_with(&format!("n{number}"), 1.0, "1GiB", &[&["--listen", &listen][..], &power].concat()).await?;
    }
    for number in 1..=2 {
        let args = ["--listen", &own_host(number)?, "--http", "127.0.0.1:0", "--threads", "1"];
        cluster.start(&[], "dispatcher", &format!("d{number}"), &args).await?;
    }
    cluster.run(&["goal", "pack"]).await?;
    let says = |status: &Status, text| status.json["problems"].to_string().contains(text);
    cluster
        .until("the failure", |status| {
            says(status, "n3 failed to rest: the power-off command failed (exit status: 7): not allowed")
                && says(status, "n1 never switches off, as its host also runs the dispatcher d1")
                && status.json["nodes"][2]["power"] == "switching_off"
        })
        .await
        .map(drop)
}

#[tokio::test]
async fn jobs_that_have_no_room_call_an_idle_node_back_and_keep_it_trading() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    for name in ["n1", "n2", "n3"] {
        cluster.node_with(name, 1.0, "1GiB", &["--wake-time", "1s"]).await?;
    }
    let nodes = |status: &Status, field: &str, value: &str| {
        status.json["nodes"].as_array().into_iter().flatten().filter(|node| node[field] == value).count()
    };
    cluster.run(&["goal", "pack"]).await?;
    cluster.until("a node to rest", |status| nodes(status, "power", "idle") == 1).await?;

    let jobs = cluster.run(&["run", "--detach", "--count", "3", "--memory", "600MiB", "--", "sleep", "600"]).await?;
    let all_busy = |status: &Status| nodes(status, "stays_on", "it holds jobs, or is witness to some") == 3;
    let running = |status: &Status| {
        status.json["jobs"].as_array().into_iter().flatten().filter(|job| job["state"] == "running").count()
    };
    cluster.until("all three to run", |status| all_busy(status) && running(status) == 3).await?;
    for job in jobs.split_whitespace() {
        cluster.run(&["job", "cancel", job]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_job_that_only_a_sleeper_has_room_for_wakes_it_and_runs_there() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    for (name, number) in [("n1", 1), ("n2", 2)] {
        let waker = ["--listen", &own_host(number)?, "--wake-command", r#"touch "$BOURSE_NODE.woken""#];
        cluster.node_with(name, 1.0, "256MiB", &waker).await?;
    }
    let sleeper = ["--listen", &own_host(3)?, "--power-off", "kill $PPID", "--wake-time", "1s"];
    cluster.node_with("n3", 1.0, "1GiB", &sleeper).await?;
    cluster.run(&["goal", "pack"]).await?;
    has_slept(&mut cluster).await?;
    // So that it cannot rest again before the job has reached it.
    cluster.run(&["freeze"]).await?;

    let mut run = tokio::process::Command::from(cluster.command(&[]));
    run.args(["run", "--memory", "600MiB", "--", "echo", "done"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let run = run.kill_on_drop(true).spawn()?;
    eventually("the wake", async || cluster.dir().join("n3.woken").exists()).await?;
    cluster.daemon("n3").restart()?;
    let output = run.wait_with_output().await?;
    assert!(output.status.success() && output.stdout == b"done\n", "{output:?}");
    Ok(())
}
