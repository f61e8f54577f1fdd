//! What one machine used over time.

use bourse_protocol::Amounts;

use crate::Trace;

const COLUMNS: [&str; 4] = ["cpu", "memory", "disk_io", "network"];
const KIB_PER_MIB: f64 = 1024.0;

#[derive(Debug, thiserror::Error)]
#[error("a trace of machines has the columns `seconds,vm,cpu,memory,disk_io,network`, but this has no `{0}`")]
pub struct MissingColumn(&'static str);

/// CPU is in the trace's own unit, so only its shape means anything.
#[derive(Clone, Debug)]
pub struct Workload(Vec<Amounts>);

impl Workload {
    /// One for each subject. The trace has memory in MiB, and disk I/O and network in KiB for each second.
    pub fn all_in(trace: &Trace) -> Result<Vec<Self>, MissingColumn> {
        let column = |wanted: &'static str| {
            let series = trace.series().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
            Some(series.map(|(_, series)| series).collect::<Vec<_>>())
                .filter(|it| !it.is_empty())
                .ok_or(MissingColumn(wanted))
        };
        let [cpu, memory, disk_io, network] = COLUMNS.map(column);
        let (cpu, memory, disk_io, network) = (cpu?, memory?, disk_io?, network?);
        let at = |vm: usize, step: usize| Amounts {
            cpu: cpu[vm][step],
            memory: memory[vm][step],
            disk: 0.0,
            disk_io: disk_io[vm][step] / KIB_PER_MIB,
            network: network[vm][step] / KIB_PER_MIB,
        };
        Ok((0..cpu.len()).map(|vm| Self((0..cpu[vm].len()).map(|step| at(vm, step)).collect())).collect())
    }

    pub fn steps(&self) -> usize {
        self.0.len()
    }

    /// It starts again after its last step.
    pub fn at(&self, step: usize) -> Amounts {
        self.0[step % self.0.len()]
    }

    pub fn mean(&self) -> Amounts {
        self.0.iter().copied().sum::<Amounts>() * (1.0 / self.0.len() as f64)
    }
}
