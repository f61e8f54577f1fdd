//! Measuring the resources that the runtimes do not: disk space, disk I/O and network.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bourse_protocol::{Amounts, Mib, Occupancy};
use nix::sys::statvfs::statvfs;

const MIB: f64 = 1024.0 * 1024.0;
const SECTOR: u64 = 512;
/// Disk space that is never sold: this part of the disk, up to this many MiB.
const RESERVE: (f64, f64) = (0.05, 10_240.0);
/// What hardware of unknown speed is taken to do: this many MiB for each second...
const ASSUMED: Amounts = Amounts { cpu: 0.0, memory: 0.0, disk: 0.0, disk_io: 500.0, network: 120.0 };
/// ...or this much more than it was seen to, so that a guess never makes a node hot.
const BEYOND_PEAK: f64 = 1.25;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "host-options")]
pub struct HostOptions {
    /// The disk space that it may sell, such as 500GiB [default: what is free, less a reserve]
    #[arg(long, value_name = "SIZE")]
    pub disk: Option<Mib>,
    /// What its disks can read and write in a second [default: more than they have been seen to]
    #[arg(long, value_name = "SIZE")]
    pub disk_io: Option<Mib>,
    /// What its network can carry in a second, each way [default: the speed of its links]
    #[arg(long, value_name = "SIZE")]
    pub network: Option<Mib>,
    /// The load from which it offers its machines: the mean use of CPU, memory and disk space
    #[arg(long, value_name = "PERCENT", default_value = "80", value_parser = percent)]
    pub warn_load: f64,
    /// The load beyond which it takes no machine
    #[arg(long, value_name = "PERCENT", default_value = "90", value_parser = percent)]
    pub refuse_load: f64,
}

fn percent(text: &str) -> Result<f64> {
    let percent = text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    Ok(percent.filter(|it| *it > 1.0 && *it <= 100.0).context("write a percentage above 1, such as 80")? / 100.0)
}

pub struct Host {
    options: HostOptions,
    /// On the disk whose space is sold.
    folder: PathBuf,
    last: (Instant, Traffic),
    guessed: Amounts,
}

/// Bytes since boot.
#[derive(Clone, Copy)]
struct Traffic {
    disk: u64,
    received: u64,
    sent: u64,
}

impl Host {
    pub fn new(options: HostOptions, folder: &Path) -> Result<Self> {
        ensure!(options.warn_load <= options.refuse_load, "--warn-load must not be above --refuse-load");
        Ok(Self { options, folder: folder.to_owned(), last: (Instant::now(), Traffic::read()), guessed: ASSUMED })
    }

    /// Rates are averages since the last call. CPU and memory are left for the trader to fill in.
    pub fn measure(&mut self) -> Occupancy {
        let (then, before) = std::mem::replace(&mut self.last, (Instant::now(), Traffic::read()));
        let (seconds, after) = ((self.last.0 - then).as_secs_f64().max(1.0), self.last.1);
        let rate = |counter: fn(Traffic) -> u64| counter(after).saturating_sub(counter(before)) as f64 / MIB / seconds;
        let (size, free) = statvfs(&self.folder).map_or((0.0, 0.0), |disk| {
            let mib = |blocks| blocks as f64 * disk.fragment_size() as f64 / MIB;
            (mib(disk.blocks()), mib(disk.blocks_available()))
        });
        let HostOptions { disk, disk_io, network, warn_load, refuse_load } = self.options;
        let disk = disk.map_or(size, |disk| disk.0 as f64);
        let for_sale = (free - (size * RESERVE.0).min(RESERVE.1)).max(0.0);
        let booked = Amounts { disk: (disk - for_sale).max(0.0), ..Amounts::default() };
        let used =
            Amounts { disk_io: rate(|it| it.disk), network: rate(|it| it.received).max(rate(|it| it.sent)), ..booked };
        self.guessed = Amounts::from_fn(|it| self.guessed[it].max(used[it] * BEYOND_PEAK));
        let disk_io = disk_io.map_or(self.guessed.disk_io, |rate| rate.0 as f64);
        let network = network.map(|rate| rate.0 as f64).or_else(link_speed).unwrap_or(self.guessed.network);
        Occupancy {
            capacity: Amounts { disk, disk_io, network, ..Amounts::default() },
            booked,
            used,
            warn: warn_load,
            refuse: refuse_load,
        }
    }
}

/// Partitions, volumes, bridges and taps would count the same bytes again.
fn is_hardware(class: &str, name: &str) -> bool {
    fs::exists(format!("/sys/{class}/{name}/device")).unwrap_or(false)
}

/// In MiB for each second. Links that are down, and virtual ones, state none.
fn link_speed() -> Option<f64> {
    let links = fs::read_dir("/sys/class/net").ok()?.flatten();
    let links = links.filter(|link| is_hardware("class/net", &link.file_name().to_string_lossy()));
    let megabits =
        links.filter_map(|link| fs::read_to_string(link.path().join("speed")).ok()?.trim().parse::<u32>().ok());
    Some(megabits.map(f64::from).sum::<f64>() * 1e6 / 8.0 / MIB).filter(|speed| *speed > 0.0)
}

impl Traffic {
    fn read() -> Self {
        let disks = procfs::diskstats().unwrap_or_default().into_iter().filter(|disk| is_hardware("block", &disk.name));
        let mut links = procfs::net::dev_status().unwrap_or_default();
        links.retain(|name, _| is_hardware("class/net", name));
        Self {
            disk: disks.map(|disk| (disk.sectors_read + disk.sectors_written) * SECTOR).sum(),
            received: links.values().map(|link| link.recv_bytes).sum(),
            sent: links.values().map(|link| link.sent_bytes).sum(),
        }
    }
}
