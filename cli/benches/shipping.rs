//! An image's way into a cluster, beside scp's to an sshd of its own, both on loopback:
//! `cargo bench -p bourse --bench shipping [-- MIB]`. It needs root and openssh-server.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bourse_lab::{Cluster, wait_for};
use bourse_mesh::{Client, JoinToken};
use nix::sys::resource::{UsageWho, getrusage};
use tokio::process::Command;

const DEFAULT_MIB: u64 = 2048;
const ROUNDS: usize = 2;
const MANIFEST: &str = "[app.big]\nhosts = ['big']\nmemory = '64MiB'\nvm = { image = 'image', port = 80 }";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mib = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(DEFAULT_MIB);
    let folder = tempfile::tempdir()?;
    let image = folder.path().join("image");
    let (mut file, mut noise) = (File::create(&image)?, vec![0; 1 << 20]);
    // Neither side compresses or looks for repeats within a file, so one block of noise will do.
    rand::fill(&mut noise[..]);
    for _ in 0..mib {
        file.write_all(&noise)?;
    }
    file.sync_all()?;

    let speed = |took: Duration| format!("{took:.1?}, {:.0} MiB/s", mib as f64 / took.as_secs_f64());
    for nodes in [1; ROUNDS].into_iter().chain([3]) {
        println!("scp: {}", speed(scp(folder.path()).await?));
        let (took, notes) = apply(&image, nodes).await?;
        println!("apply, to {nodes} durable copies: {}; {notes}", speed(took));
    }
    println!(
        "no process, the command included, exceeded {} MiB",
        getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() >> 10
    );
    Ok(())
}

async fn apply(image: &Path, nodes: usize) -> Result<(Duration, String)> {
    let mut cluster = Cluster::new(Path::new(env!("CARGO_BIN_EXE_bourse"))).await?;
    for number in 0..nodes {
        cluster.node(&format!("n{number}"), 1.0, "1GiB").await?;
    }
    fs::hard_link(image, cluster.dir().join("image"))?;
    let client =
        Client::connect(&cluster.entry().context("no node")?.to_string(), &JoinToken::load(&cluster.home())?).await?;

    // A survey is answered by each node's trader, over the links that carry its bids.
    let mut delays = Vec::new();
    let probe = async {
        loop {
            let asked = Instant::now();
            ensure!(client.survey().await?.reports.len() == nodes, "a trader did not answer");
            delays.push(asked.elapsed());
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let began = Instant::now();
    tokio::select! {
        applied = cluster.apply(MANIFEST, &["--detach"]) => drop(applied?),
        failed = probe => return failed,
    }
    let took = began.elapsed();
    delays.sort();
    let deaths: usize = cluster.daemons().map(|(_, daemon)| daemon.log().matches(" is down").count()).sum();
    let (median, worst) = (delays[delays.len() / 2], delays[delays.len() - 1]);
    Ok((took, format!("traders answered in {median:.1?} (at worst {worst:.1?}), {deaths} false deaths")))
}

async fn scp(folder: &Path) -> Result<Duration> {
    let run = async |program, args: &str| {
        let output = Command::new(program).args(args.split(' ')).current_dir(folder).output().await?;
        ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    };
    let (key, copy) = (folder.join("key"), folder.join("copy"));
    if !key.exists() {
        run("ssh-keygen", "-q -t ed25519 -f key -N ").await?;
    }
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let key = key.display();
    let config = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\n\
         PasswordAuthentication no\nKbdInteractiveAuthentication no\nPidFile none\nSubsystem sftp internal-sftp\n"
    );
    fs::write(folder.join("sshd_config"), config)?;
    fs::create_dir_all("/run/sshd")?;
    let mut sshd = Command::new("/usr/sbin/sshd");
    let _sshd =
        sshd.args(["-D", "-f"]).arg(folder.join("sshd_config")).stdin(Stdio::null()).kill_on_drop(true).spawn()?;
    wait_for("sshd", async || Ok(tokio::net::TcpStream::connect(("127.0.0.1", port)).await?)).await?;

    let options = "-F none -B -i key -o StrictHostKeyChecking=no -o UserKnownHostsFile=known";
    let began = Instant::now();
    run("scp", &format!("{options} -P {port} image 127.0.0.1:{}", copy.display())).await?;
    let took = began.elapsed();
    fs::remove_file(copy)?;
    Ok(took)
}
