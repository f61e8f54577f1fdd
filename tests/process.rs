//! The process runtime.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use bourse_node::runtime::Runtime;
use bourse_node::runtime::process::Processes;
use bourse_protocol::{Cores, Mib, Resources};
use nix::sys::signal::Signal;

use crate::harness::*;

fn address(status: &Status, app: &str) -> SocketAddr {
    status.ready(app)[0].address.unwrap()
}

async fn unprivileged_node() -> Result<Cluster> {
    const NOBODY: Option<u32> = Some(65534);
    let mut cluster = Cluster::empty().await?;
    fs::create_dir(cluster.dir().join("n1"))?;
    for path in [cluster.dir().join("n1"), cluster.home(), cluster.home().join("join.token")] {
        std::os::unix::fs::chown(path, NOBODY, NOBODY)?;
    }
    let as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    cluster.start(&as_nobody, "node", "n1", &["--cpu", "1", "--memory", "1GiB"]).await?;
    Ok(cluster)
}

/// Which of its own and others' things a process on `n1` can use, as it reports through Python's web server.
async fn reach_of_a_process(cluster: &Cluster) -> Result<String> {
    cluster.apply(&cluster.sample("blog", 1.0, "memory = '64MiB'"), &[]).await?;
    let blog = fs::read_dir(cluster.dir().join("n1/instances"))?.next().unwrap()?.path();
    fs::write(blog.join("scratch/draft"), "")?;
    let (blog, home) = (blog.display(), cluster.home());
    let script = format!(
        "{{ cat /etc/passwd > /dev/null && echo system; touch $HOME/a && echo scratch; touch a && echo working folder
        cat {}/join.token && echo token; cat {blog}/launch.json && echo record; cat {blog}/scratch/draft && echo draft
        }} > $HOME/reach; exec python3 -m http.server -d $HOME -b $HOST $PORT",
        home.display()
    );
    let command = serde_json::json!(["sh", "-c", script]);
    cluster.apply(&format!("[app.shop]\nhosts = ['shop']\nmemory = '64MiB'\nprocess.command = {command}"), &[]).await?;
    Ok(Browser::new(address(&cluster.status().await?, "shop")).get("shop", "/reach").await?.body)
}

#[tokio::test]
async fn under_an_unprivileged_node_landlock_keeps_a_process_to_its_own_files() -> Result<()> {
    let cluster = unprivileged_node().await?;
    assert_eq!(reach_of_a_process(&cluster).await?, "system\nscratch\n");
    assert!(cluster.run(&["status"]).await?.contains("only Landlock confines them"));
    Ok(())
}

#[tokio::test]
async fn under_a_root_that_may_not_mount_a_process_is_still_kept_to_its_own_files() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    cluster.start(&["setpriv", "--bounding-set=-sys_admin"], "node", "n1", &["--memory", "1GiB"]).await?;
    assert_eq!(reach_of_a_process(&cluster).await?, "system\nscratch\n");
    assert!(cluster.run(&["status"]).await?.contains("may not mount"));
    Ok(())
}

#[tokio::test]
async fn only_a_node_with_the_mount_runs_an_application_that_needs_it() -> Result<()> {
    let (mut cluster, dispatcher) = Cluster::of(2, 2.0, "2GiB").await?;
    let uploads = cluster.dir().join("uploads");
    fs::create_dir(&uploads)?;
    fs::write(uploads.join("photo"), "a cat")?;
    let mount = format!("uploads={}", uploads.display());
    cluster.start(&[], "node", "n3", &["--cpu", "0.5", "--memory", "256MiB", "--mount", &mount]).await?;
    cluster.until("n3 to join", |status| status.is_up("n3")).await?;

    let manifest = "[app.shop]\nhosts = ['shop']\nmemory = '64MiB'\nprocess.mounts = ['uploads']
        process.command = ['busybox', 'httpd', '-f', '-p', '$HOST:$PORT', '-h', '$BOURSE_MOUNT_UPLOADS']";
    cluster.apply(manifest, &[]).await?;
    assert_eq!(Browser::new(dispatcher).get("shop", "/photo").await?.body, "a cat");
    assert!(cluster.status().await?.instances("shop").iter().all(|instance| instance.node == "n3"));
    Ok(())
}

#[tokio::test]
async fn a_mount_that_holds_the_nodes_keys_is_refused() -> Result<()> {
    let cluster = Cluster::empty().await?;
    let args = ["node", "--listen", "127.0.0.1:0", "--data-dir", "n1", "--mount", "all=."];
    let complaint = cluster.run(&args).await.unwrap_err().to_string();
    assert!(complaint.contains("the mount `all` would give applications"), "{complaint}");
    Ok(())
}

#[tokio::test]
async fn the_memory_grant_follows_the_working_set() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'\nmax_memory = '512MiB'"), &[]).await?;
    let memory = |status: &Status| status.ready("shop")[0].memory_mib;
    assert_eq!(memory(&cluster.status().await?), 64);

    let browser = Browser::new(dispatcher);
    browser.get("shop.localhost", "/hold/200").await?;
    cluster.until("growth", |status| memory(status) >= 200).await?;
    browser.get("shop.localhost", "/hold/0").await?;
    // The allocator returns memory only as it is used again.
    let _load = Load::get(dispatcher, "shop.localhost", "/", 50.0);
    cluster.until("shrinking", |status| memory(status) < 200).await?;
    Ok(())
}

#[tokio::test]
async fn an_instance_past_its_memory_limit_is_killed_and_replaced() -> Result<()> {
    let (mut cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'"), &[]).await?;
    let first = address(&cluster.status().await?, "shop");

    assert!(Browser::new(first).get("shop.localhost", "/hold/400").await.is_err());
    cluster.daemon("n1").word_after("ran out of memory").await?;
    cluster.until("another", |status| status.ready("shop").iter().any(|i| i.address != Some(first))).await?;
    for args in [&["status"][..], &["status", "shop"]] {
        let status = cluster.run(args).await?;
        assert!(status.contains("shop ran out of memory on n1 once, at a limit of 64"), "{status}");
    }
    wait_for("a reply", async || {
        ensure!(Browser::new(dispatcher).get("shop.localhost", "/").await?.status.is_success());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn instances_together_get_no_more_cpu_than_the_node_sells() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 0.2, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 500.0, "memory = '64MiB'"), &[]).await?;
    let instance = Browser::new(address(&cluster.status().await?, "shop"));

    let began = std::time::Instant::now();
    instance.get("shop.localhost", "/").await?;
    assert!(began.elapsed().as_secs_f64() > 0.5 / 0.2 * 0.9, "half a core-second took {:?}", began.elapsed());
    Ok(())
}

#[tokio::test]
async fn a_burst_far_beyond_the_grant_is_not_throttled_on_an_idle_node() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(1, 2.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 500.0, "memory = '64MiB'"), &[]).await?;
    assert!(cluster.status().await?.ready("shop")[0].cpu < 0.1);
    let greeting = Browser::new(dispatcher).get("shop.localhost", "/").await?.body;

    let group = format!("*/shop-{}/cpu.stat", greeting.split_whitespace().last().unwrap());
    let found = std::process::Command::new("find").args(["/sys/fs/cgroup", "-path", &group]).output()?.stdout;
    let own = Path::new(str::from_utf8(&found)?.trim());
    for stat in [own.to_owned(), own.parent().unwrap().with_file_name("cpu.stat")] {
        let stat = fs::read_to_string(stat)?;
        assert!(stat.contains("nr_throttled 0\n"), "{stat}");
    }
    Ok(())
}

#[tokio::test]
async fn an_unprivileged_node_serves_and_says_that_limits_are_not_enforced() -> Result<()> {
    let mut cluster = unprivileged_node().await?;
    let dispatcher = cluster.dispatcher("d1", "127.0.0.1:0").await?;
    cluster.apply(&cluster.sample("shop", 5.0, "memory = '64MiB'"), &[]).await?;

    let _load = Load::get(dispatcher, "shop.localhost", "/", 40.0);
    cluster.until("a grant that follows the measured cost", |s| (0.15..0.6).contains(&s.ready("shop")[0].cpu)).await?;
    assert!(cluster.run(&["status"]).await?.contains("not enforced"));
    Ok(())
}

#[tokio::test]
async fn a_removed_application_leaves_no_process_behind() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    let notes = cluster.dir().join("notes");
    fs::create_dir(&notes)?;
    fs::set_permissions(&notes, std::os::unix::fs::PermissionsExt::from_mode(0o777))?;
    let script = format!(
        "setsid sh -c 'trap \"\" TERM; echo $$ > {}/stray; exec sleep 600' & exec {} sample --cpu-ms 1",
        notes.display(),
        cluster.binary().display()
    );
    let command = serde_json::json!(["sh", "-c", script]);
    cluster.apply(&format!("[app.shop]\nhosts = ['shop']\nmemory = '64MiB'\nprocess.command = {command}"), &[]).await?;
    let stray =
        wait_for("the stray", async || Ok(fs::read_to_string(notes.join("stray"))?.trim().parse::<u32>()?)).await?;
    let instance = address(&cluster.status().await?, "shop");

    cluster.run(&["remove", "shop", "--yes"]).await?;
    assert!(!Path::new(&format!("/proc/{stray}")).exists());
    assert!(TcpStream::connect(instance).is_err());
    Ok(())
}

#[tokio::test]
async fn a_program_that_cannot_start_fails_the_apply_with_its_last_words() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    let manifest =
        "[app.shop]\nhosts = ['shop']\nmemory = '64MiB'\nprocess.command = ['sh', '-c', 'echo no database; exit 3']";
    let complaint = cluster.apply(manifest, &[]).await.unwrap_err().to_string();
    assert!(complaint.contains("status 3") && complaint.contains("no database"), "{complaint}");
    Ok(())
}

#[tokio::test]
async fn a_killed_daemon_adopts_its_instance_when_it_returns() -> Result<()> {
    let (mut cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'"), &[]).await?;
    let instance = address(&cluster.status().await?, "shop");

    cluster.daemon("n1").end(Signal::SIGKILL);
    assert!(Browser::new(instance).get("shop.localhost", "/").await?.status.is_success());
    cluster.daemon("n1").restart()?;
    let entry = cluster.daemon("n1").mesh_address().await?;
    cluster.enter_by(entry);
    let status = cluster.until("adoption", |status| !status.ready("shop").is_empty()).await?;
    assert_eq!(status.instances("shop").len(), 1);
    assert_eq!(address(&status, "shop"), instance);

    cluster.daemon("n1").end(Signal::SIGINT);
    assert!(TcpStream::connect(instance).is_err());
    Ok(())
}

#[tokio::test]
async fn a_node_that_returns_on_another_address_replaces_its_instance() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    cluster.node("n1", 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'"), &[]).await?;
    let old = address(&cluster.status().await?, "shop");

    cluster.daemon("n1").end(Signal::SIGTERM);
    let moved = SocketAddr::from(([127, 0, 0, 2], bourse_lab::lasting_address()?.port()));
    cluster.enter_by(moved);
    cluster.node_with("n1", 1.0, "1GiB", &["--listen", &moved.to_string()]).await?;
    let status = cluster.until("an instance", |status| !status.ready("shop").is_empty()).await?;
    assert_eq!(address(&status, "shop").ip(), moved.ip());
    assert_eq!(status.json["apps"][0]["state"], "serving", "it is no failure of the application");
    eventually("the old instance to stop", async || TcpStream::connect(old).is_err()).await
}

#[tokio::test]
async fn the_cost_of_a_request_outlasts_a_restart() -> Result<()> {
    let (mut cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'"), &[]).await?;
    let file = cluster.daemon("n1").data_dir.join("measurements.json");
    let load = Load::get(dispatcher, "shop.localhost", "/", 100.0);
    eventually("the cost to be saved", async || file.exists()).await?;
    load.finish().await;

    // So that only what the daemon saves as it stops can count, and no dispatcher can remind the next.
    fs::remove_file(&file)?;
    cluster.daemon("n1").end(Signal::SIGTERM);
    cluster.daemon("d1").end(Signal::SIGTERM);
    cluster.daemon("n1").restart()?;
    let status = cluster.until("adoption", |status| !status.ready("shop").is_empty()).await?;
    assert!(status.json["apps"][0]["cpu_ms_per_request"].as_f64() > Some(0.5), "{:#}", status.json);
    Ok(())
}

#[tokio::test]
async fn a_node_does_without_huge_pages_and_its_instances_may_have_them() -> Result<()> {
    let allows_them = |status: &str| status.lines().any(|line| line == "THP_enabled:\t1");
    let (mut cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    assert!(!allows_them(&fs::read_to_string(format!("/proc/{}/status", cluster.daemon("n1").pid()))?));
    let command =
        "['sh', '-c', 'cat /proc/self/status > $HOME/status; exec python3 -m http.server -d $HOME -b $HOST $PORT']";
    cluster.apply(&format!("[app.shop]\nhosts = ['shop']\nmemory = '64MiB'\nprocess.command = {command}"), &[]).await?;
    let inside = Browser::new(address(&cluster.status().await?, "shop")).get("shop", "/status").await?.body;
    assert_eq!(allows_them(&inside), allows_them(&fs::read_to_string("/proc/self/status")?));
    Ok(())
}

#[tokio::test]
async fn a_process_has_no_swap_and_a_limit_on_its_tasks() -> Result<()> {
    let bench = bench::Bench::processes().await?;
    let script = "awk '/^Max processes/ { print ($4 + 0 > 0 && $4 <= 16384) }' /proc/self/limits
        groups=$(find /sys/fs/cgroup -name shop-$BOURSE_INSTANCE 2> /dev/null)
        for dir in $groups; do cat $dir/memory.swap.max $dir/memory.swappiness 2> /dev/null; done; true";
    assert_eq!(bench.output(bench.script(script, "", |_| {})?).await?, "1\n0\n");
    Ok(())
}

#[tokio::test]
async fn a_node_that_restarts_smaller_than_its_instances_still_enforces_limits() -> Result<()> {
    let bench = bench::Bench::processes().await?;
    let mut shop = bench::Running::serving(&*bench.runtime, bench.probe("max_cpu = 1.5")?).await?;
    shop.get("/?hold=64").await?;
    shop.until("a working set", |usage| usage.working_set >= Mib(48)).await?;

    let smaller = Resources { cpu: Cores(1.0), memory: Mib(16) };
    assert_eq!(Processes::new(bench.node, smaller, &bench.data_dir(), &[], None)?.terms().unenforced, None);
    assert!(shop.usage().await?.working_set >= Mib(48));
    shop.instance.stop().await
}
