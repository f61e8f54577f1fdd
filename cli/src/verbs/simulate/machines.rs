//! Playing machines that follow a trace of real use.

use std::path::Path;

use anyhow::{Context, Result};
use bourse_protocol::Occupancy;
use bourse_sim::{Fleet, FleetOutcome, Placer, percent};
use serde_json::json;

use super::Args;
use super::source::workloads;
use crate::output::{print, print_json, table};

impl Args {
    pub(super) fn play_machines(&self, path: &Path, demand: f64) -> Result<()> {
        let hosts = self.nodes.context("say how many servers run the machines, with --nodes")? as usize;
        let workloads = workloads(path)?;
        let placers = [Placer::Market { warn: Occupancy::WARN }, Placer::MostFreeMemory];
        let outcomes = placers.map(|placer| (placer, Fleet::new(&workloads, hosts, demand, self.seed).play(placer)));
        if self.json {
            return Ok(print_json(&json!({ "market": outcomes[0].1, "most_free_memory": outcomes[1].1 }))?);
        }
        let row = |(placer, FleetOutcome { offered, admitted, spread, cpu_unserved, migrations, .. }): (Placer, _)| {
            let admitted = format!("{admitted} of {offered}");
            [placer.to_string(), admitted, format!("{spread:.3}"), percent(cpu_unserved), migrations.to_string()]
        };
        Ok(print(&table(&["PLACEMENT", ">ADMITTED", ">SPREAD", ">CPU UNSERVED", ">MIGRATIONS"], outcomes.map(row)))?)
    }
}
