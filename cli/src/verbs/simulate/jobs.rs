//! Playing a trace of jobs.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bourse_control::words;
use bourse_protocol::{Amounts, Resource};
use bourse_sim::{Batch, BatchOutcome, JobTrace, Scheduler};

use super::Args;
use super::source::workloads;
use crate::input::parse_file;
use crate::output::{print, print_json, table};

const RESOURCES: [Resource; 4] = [Resource::Cpu, Resource::Memory, Resource::DiskIo, Resource::Network];

impl Args {
    pub(super) fn play_jobs(&self, path: &Path, size: Amounts) -> Result<()> {
        let nodes = self.nodes.context("say how many servers run the jobs, with --nodes")? as usize;
        ensure!(size.cpu > 0.0 && size.cpu.is_finite(), "a server needs some cores");
        let trace = parse_file(path, JobTrace::MAX_BYTES, JobTrace::parse)?;
        let workloads = self.usage.as_deref().map(workloads).transpose()?;
        let batch = Batch::new(&trace, (nodes, size), workloads.as_deref().unwrap_or_default(), self.seed);
        let outcomes = Scheduler::ALL.map(|scheduler| batch.play(scheduler));
        if self.json {
            return Ok(print_json(&outcomes)?);
        }

        let row = |outcome: &BatchOutcome| {
            let waits = [outcome.mean_wait_s, outcome.p99_wait_s, outcome.longest_wait_s].map(words::span);
            let conflicts = RESOURCES.map(|resource| format!("{:.1} h", outcome.conflict_hours[resource]));
            let conflicts = conflicts.into_iter().filter(|_| workloads.is_some());
            Vec::from_iter([outcome.scheduler.to_string()].into_iter().chain(waits).chain(conflicts))
        };
        let headings =
            ["SCHEDULER", ">MEAN WAIT", ">99%", ">LONGEST", ">OVER SLA: CPU", ">MEMORY", ">DISK I/O", ">NETWORK"];
        let rows: Vec<_> = outcomes.iter().map(row).collect();
        let BatchOutcome { jobs, refused, .. } = outcomes[0];
        let (ran, servers) = (words::count(jobs, "job"), words::count(nodes, "server"));
        Ok(print(&format!(
            "{ran} ran on {servers}, and {refused} fit none.\n\n{}",
            table(&headings[..rows[0].len()], rows)
        ))?)
    }
}
