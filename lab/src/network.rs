//! Hosts in network namespaces, on a bridge that leads nowhere else. It needs root, iproute2 and nftables.

use std::fs::File;
use std::marker::PhantomData;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns, unshare};

/// The thread that makes it stands on the bridge until it is dropped, as do the commands that the thread runs.
///
/// The namespaces have no names, so they end with the last process in them.
pub struct Network {
    outside: File,
    hosts: u8,
    _bound_to_its_thread: PhantomData<*const ()>,
}

pub struct Host {
    pub address: Ipv4Addr,
    namespace: File,
}

impl Network {
    pub fn enter() -> Result<Self> {
        let network = Self { outside: present_namespace()?, hosts: 0, _bound_to_its_thread: PhantomData };
        unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
        run(&[], "ip link add hub type bridge")?;
        bring_up(&[], "hub", address(u8::MAX - 1))?;
        Ok(network)
    }

    pub fn add_host(&mut self) -> Result<Host> {
        let hub = present_namespace()?;
        unshare(CloneFlags::CLONE_NEWNET)?;
        let namespace = present_namespace();
        setns(hub, CloneFlags::CLONE_NEWNET)?;
        self.hosts += 1;
        let (host, port) = (Host { address: address(self.hosts), namespace: namespace? }, self.hosts);
        run(&[], &format!("ip link add port{port} up master hub type veth peer name eth0 netns {}", host.path()))?;
        bring_up(&host.wrapper(), "eth0", host.address)?;
        run(&host.wrapper(), "nft add table ip faults")?;
        run(&host.wrapper(), "nft add chain ip faults input { type filter hook input priority 0 ; }")?;
        Ok(host)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let _ = setns(&self.outside, CloneFlags::CLONE_NEWNET);
    }
}

impl Host {
    /// The words that run a command on this host.
    pub fn wrapper(&self) -> [String; 2] {
        ["nsenter".to_owned(), format!("--net={}", self.path())]
    }

    /// Drops this much of what arrives from `other`.
    pub fn lose(&self, percent: u8, other: &Self) -> Result<()> {
        let chance = if percent < 100 { format!("numgen random mod 100 < {percent}") } else { String::new() };
        run(&self.wrapper(), &format!("nft add rule ip faults input ip saddr {} {chance} drop", other.address))
    }

    pub fn heal(&self) -> Result<()> {
        run(&self.wrapper(), "nft flush chain ip faults input")
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.namespace.as_raw_fd())
    }
}

fn address(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 74, 0, number)
}

fn present_namespace() -> Result<File> {
    Ok(File::open("/proc/thread-self/ns/net")?)
}

fn bring_up(wrapper: &[String], device: &str, address: Ipv4Addr) -> Result<()> {
    run(wrapper, "ip link set lo up")?;
    run(wrapper, &format!("ip address add {address}/24 dev {device}"))?;
    run(wrapper, &format!("ip link set {device} up"))
}

fn run(wrapper: &[String], line: &str) -> Result<()> {
    let words: Vec<_> = wrapper.iter().map(String::as_str).chain(line.split_whitespace()).collect();
    let output = Command::new(words[0]).args(&words[1..]).output().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
