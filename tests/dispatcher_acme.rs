//! Automatic certificates, from Pebble.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use bourse_mesh::{Event, JoinToken, Mesh, MeshConfig};
use bourse_protocol::{AcmeMessage, IssuedCertificate, Message, Role};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::harness::*;

const HOSTS: [&str; 2] = ["shop.example.org", "www.example.org"];

/// A certificate authority whose DNS sends every name to loopback.
struct Pebble {
    directory: String,
    /// Of its own HTTPS.
    certificate: PathBuf,
    /// Of what it issues.
    root: PathBuf,
    _processes: [Child; 2],
}

impl Pebble {
    /// It asks for the answers to its challenges at `challenge_port`.
    async fn start(folder: &Path, challenge_port: u16, seconds_valid: u32) -> Result<Self> {
        let [acme, management, dns, dns_management] = free_addresses()?;
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let [certificate, key, config, root] =
            ["pebble.crt", "pebble.key", "pebble.json", "root.crt"].map(|it| folder.join(it));
        fs::write(&certificate, own.cert.pem())?;
        fs::write(&key, own.signing_key.serialize_pem())?;
        let settings = json!({"pebble": {
            "listenAddress": acme, "managementListenAddress": management, "certificate": certificate, "privateKey": key,
            "httpPort": challenge_port, "tlsPort": challenge_port, "certificateValidityPeriod": seconds_valid,
        }});
        fs::write(&config, settings.to_string())?;

        let spawn = |command: &mut Command| command.stdout(Stdio::null()).kill_on_drop(true).spawn();
        let names = spawn(
            Command::new("pebble-challtestsrv")
                .args(["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6="])
                .args([format!("-dns01={dns}"), format!("-management={dns_management}")]),
        )?;
        let authority = spawn(
            Command::new("pebble")
                .envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0")])
                .args([format!("-dnsserver={dns}"), format!("-config={}", config.display())]),
        )?;
        let url = format!("https://{management}/roots/0");
        fs::write(&root, wait_for("Pebble", async || curl(&certificate, &[&url]).await).await?)?;
        for address in [acme, dns_management] {
            wait_for("Pebble's ports", async || Ok(TcpStream::connect(address).await?)).await?;
        }
        Ok(Self { directory: format!("https://{acme}/dir"), certificate, root, _processes: [names, authority] })
    }

    /// Starts a dispatcher, and returns its address for HTTPS.
    async fn dispatcher(&self, cluster: &mut Cluster, name: &str, http: SocketAddr) -> Result<SocketAddr> {
        let (http, root) = (http.to_string(), self.certificate.to_string_lossy());
        let args = ["--threads=1", "--http", &http, "--https=127.0.0.1:0", "--redirect-to-https"];
        let args = [&args[..], &["--acme", &self.directory, "--acme-root", &root, "--acme-email=ops@example.org"]];
        cluster.start(&[], "dispatcher", name, &args.concat()).await?.address_after("serving HTTPS on ").await
    }

    /// Waits for a reply that curl can verify, and returns the certificates that came with it.
    async fn served(&self, https: SocketAddr, host: &str) -> Result<String> {
        let (connect, url) = (format!("::{https}"), format!("https://{host}/"));
        let args = ["--connect-to", &connect, "--output", "/dev/null", "--write-out", "%{certs}", &url];
        wait_for(&format!("a certificate for {host}"), async || curl(&self.root, &args).await).await
    }
}

fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let listeners = (0..N).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|index| listeners[index].local_addr().unwrap()))
}

async fn curl(root: &Path, args: &[&str]) -> Result<String> {
    let mut curl = Command::new("curl");
    let output = curl.args(["-sS", "--fail", "--noproxy", "*", "--cacert"]).arg(root).args(args).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

async fn apply(cluster: &Cluster, hosts: &[&str]) -> Result<String> {
    let manifest = cluster.sample("shop", 1.0, "memory = '64MiB'");
    cluster.apply(&manifest.replace(r#"["shop.localhost"]"#, &json!(hosts).to_string()), &[]).await
}

#[tokio::test]
async fn dispatchers_share_challenges_and_certificates() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    cluster.node("n1", 1.0, "1GiB").await?;
    let [reached, other, later] = free_addresses()?;
    let pebble = Pebble::start(cluster.dir(), reached.port(), 86_400).await?;
    let first = pebble.dispatcher(&mut cluster, "d1", reached).await?;
    let second = pebble.dispatcher(&mut cluster, "d2", other).await?;

    // The authority reaches only the first. Hosts are added until the second has had to order one through it.
    let mut hosts = HOSTS.map(String::from).to_vec();
    loop {
        apply(&cluster, &hosts.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        for host in &hosts {
            assert_eq!(pebble.served(first, host).await?, pebble.served(second, host).await?);
        }
        if cluster.daemon("d2").log().contains("ordering") {
            break;
        }
        hosts.push(format!("more{}.example.org", hosts.len()));
    }
    let certificate = pebble.served(first, HOSTS[0]).await?;

    let third = pebble.dispatcher(&mut cluster, "d3", later).await?;
    assert_eq!(pebble.served(third, HOSTS[0]).await?, certificate);

    for name in ["d1", "d2", "d3"] {
        cluster.daemon(name).end(Signal::SIGTERM);
    }
    cluster.daemon("d2").restart()?;
    let restarted = cluster.daemon("d2").address_after("serving HTTPS on ").await?;
    assert_eq!(pebble.served(restarted, HOSTS[0]).await?, certificate);
    Ok(())
}

#[tokio::test]
async fn a_backup_carries_certificates_to_another_cluster() -> Result<()> {
    let place = tempfile::tempdir()?;
    let backup = place.path().join("backup").display().to_string();
    let [reached, unreached] = free_addresses()?;
    let pebble = Pebble::start(place.path(), reached.port(), 86_400).await?;

    let mut old = Cluster::empty().await?;
    old.node("n1", 1.0, "1GiB").await?;
    let https = pebble.dispatcher(&mut old, "d1", reached).await?;
    apply(&old, &HOSTS[..1]).await?;
    let certificate = pebble.served(https, HOSTS[0]).await?;
    assert!(old.run(&["backup", &backup]).await?.contains("and 1 certificate"));
    old.daemon("d1").end(Signal::SIGTERM);

    let mut new = Cluster::empty().await?;
    new.node("n1", 1.0, "1GiB").await?;
    let refusal = new.run(&["restore", &backup]).await.unwrap_err().to_string();
    assert!(refusal.contains("no dispatcher took the certificate for shop.example.org"), "{refusal}");
    let https = pebble.dispatcher(&mut new, "d1", unreached).await?;
    wait_for("the dispatcher to be listed", async || new.run(&["restore", &backup]).await).await?;
    assert_eq!(pebble.served(https, HOSTS[0]).await?, certificate);
    assert!(!new.daemon("d1").log().contains("ordering"));
    Ok(())
}

#[tokio::test]
async fn a_certificate_is_renewed_before_it_expires() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    cluster.node("n1", 1.0, "1GiB").await?;
    let [http] = free_addresses()?;
    let pebble = Pebble::start(cluster.dir(), http.port(), 20).await?;
    let https = pebble.dispatcher(&mut cluster, "d1", http).await?;
    apply(&cluster, &HOSTS[..1]).await?;
    let first = pebble.served(https, HOSTS[0]).await?;
    wait_for("another certificate", async || {
        ensure!(pebble.served(https, HOSTS[0]).await? != first);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_peer_cannot_displace_a_certificate_that_is_not_due_for_renewal() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    cluster.node("n1", 1.0, "1GiB").await?;
    let [http] = free_addresses()?;
    let pebble = Pebble::start(cluster.dir(), http.port(), 86_400).await?;
    let https = pebble.dispatcher(&mut cluster, "d1", http).await?;
    apply(&cluster, &HOSTS[..1]).await?;
    let certificate = pebble.served(https, HOSTS[0]).await?;

    let (peer, mut events) = Mesh::start(MeshConfig {
        name: "d2".to_owned(),
        role: Role::Dispatcher,
        listen: ([127, 0, 0, 1], 0).into(),
        peers: vec![cluster.daemon("d1").mesh_address().await?.to_string()],
        data_dir: cluster.dir().join("d2"),
        token: JoinToken::load(&cluster.home())?,
    })
    .await?;
    let (host, made_up) = (HOSTS[0].to_owned(), rcgen::generate_simple_self_signed([HOSTS[0].to_owned()])?);
    let pem = made_up.cert.pem() + &made_up.signing_key.serialize_pem();
    let offer = AcmeMessage::Issued(IssuedCertificate { host: host.clone(), directory: pebble.directory.clone(), pem });
    // Messages arrive in order, so an answer to the second shows that the first was read.
    eventually("an answer", async || {
        for message in [offer.clone(), AcmeMessage::Wanted { host: host.clone(), renew_at: None }] {
            peer.roster()
                .dispatchers()
                .iter()
                .filter(|id| **id != peer.member().id)
                .for_each(|id| peer.send(*id, Message::Acme(message.clone())));
        }
        let mut heard = std::iter::from_fn(|| events.try_recv().ok());
        heard.any(|event| matches!(event, Event::Message { message: Message::Acme(_), .. }))
    })
    .await?;
    assert_eq!(pebble.served(https, HOSTS[0]).await?, certificate);
    Ok(())
}
