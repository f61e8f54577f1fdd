//! How full the node is in each resource, which is its bid for blocks.

use bourse_protocol::{Amounts, Mib, Occupancy, Standing};

use super::Trader;
use super::position::Position;

impl Trader {
    /// Tells the node's limits of load, and what it has and uses of disk space, disk I/O and network.
    pub fn handle_host(&mut self, host: Occupancy) {
        self.host = host;
    }

    pub fn occupancy(&self) -> Occupancy {
        let memory = |counts: fn(&Position) -> bool| {
            let held: Mib = self.held().filter(|it| counts(it)).map(|it| it.memory(&self.config)).sum();
            (held + self.booked_for_services() + self.jobs.booked_memory()).0 as f64
        };
        let guaranteed = self.capacity() - self.curve().room_for_guarantees().max(0.0);
        let cpu_used = |position: &Position| {
            let measured: f64 = position.instances.iter().map(|instance| instance.cpu_used).sum();
            measured.max(position.line().usable() / self.speed)
        };
        let (disk, disk_booked, disk_used) = self.disk_space();
        Occupancy {
            capacity: Amounts {
                cpu: self.config.capacity.cpu.0,
                memory: self.config.capacity.memory.0 as f64,
                disk,
                ..self.host.capacity
            },
            booked: Amounts {
                cpu: guaranteed / self.speed,
                memory: memory(|position| position.brief.standing == Standing::Minimum),
                disk: disk_booked,
                ..self.host.booked
            },
            used: Amounts {
                cpu: self.held().map(cpu_used).sum::<f64>() + self.jobs.cpu_used(),
                memory: memory(|position| position.brief.standing == Standing::Minimum || position.booked() > 0.0),
                disk: disk_used,
                ..self.host.used
            },
            ..self.host
        }
    }
}
