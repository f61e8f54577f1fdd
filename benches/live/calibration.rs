//! Measures what a server itself spends on a request, so that a stated load is the whole load.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use bourse_lab::{Browser, lasting_address};
use tokio::time::sleep;

use crate::cgroup::Cgroup;
use crate::programs::Programs;
use crate::replica::Replica;
use crate::workload::{App, Request, Server};

/// Enough for Node's compiler, or the emulator's, to have done its work.
const WARM_UP_REQUESTS: u32 = 400;
const REQUESTS: u32 = 100;
/// A server that sleeps between requests, as it will under the load, pays for waking up.
const PAUSE: Duration = Duration::from_millis(3);
/// A shorter burn would be lost in the noise of the server's own time.
const LEAST_BURN_S: f64 = 0.004;

/// In seconds of CPU.
pub struct Calibration {
    /// For a request that burns nothing.
    own: f64,
    /// For each unit of burning that a path asks for: a microsecond, or in a guest a turn of a loop.
    unit: f64,
}

impl Calibration {
    pub async fn measure(programs: &Programs, server: Server) -> Result<Self> {
        let group = Cgroup::new("calibration")?;
        let mut replica = Replica::start(programs, &App::new(0, server), lasting_address()?, group)?;
        replica.until_it_answers().await?;
        cpu_for_each(&replica, 1, WARM_UP_REQUESTS).await?;
        let own = cpu_for_each(&replica, 0, REQUESTS).await?;
        let mut units = 6000;
        loop {
            let burnt = cpu_for_each(&replica, units, REQUESTS).await? - own;
            if burnt >= LEAST_BURN_S {
                return Ok(Self { own, unit: burnt / units as f64 });
            }
            units *= 4;
        }
    }

    /// What the request will really take: no less than the server's own time.
    pub fn cpu(&self, request: &Request) -> f64 {
        request.cpu.max(self.own)
    }

    pub fn path(&self, request: &Request) -> String {
        format!("/{:.0}/{:.0}", (self.cpu(request) - self.own) / self.unit, request.wait * 1e6)
    }
}

impl fmt::Display for Calibration {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.2} ms for a request, and {:.1} ns for a unit of burning", self.own * 1e3, self.unit * 1e9)
    }
}

async fn cpu_for_each(replica: &Replica, units: u64, requests: u32) -> Result<f64> {
    let (browser, before) = (Browser::new(replica.address), replica.group.cpu_seconds()?);
    for _ in 0..requests {
        let reply = browser.get("localhost", &format!("/{units}/0")).await?;
        ensure!(reply.status.is_success(), "a server answered {}", reply.status);
        sleep(PAUSE).await;
    }
    Ok((replica.group.cpu_seconds()? - before) / f64::from(requests))
}
