//! A record of out-of-memory kills, for reports. It outlasts the failure, since a replacement hides the cause.

use bourse_protocol::{InstanceId, MemoryKill, Mib};
use jiff::SignedDuration;

use super::Trader;

const KEPT_FOR: SignedDuration = SignedDuration::from_hours(1);

impl Trader {
    pub(super) fn note_memory_kill(&mut self, id: InstanceId, limit: Mib) {
        let holder = self.positions.iter().find(|(_, position)| position.instances.iter().any(|it| it.id == id));
        let Some(name) = holder.map(|(name, _)| name).or_else(|| self.services.name_of(id)).cloned() else { return };
        let mut kills = self.memory_kills();
        let earlier = kills.extract_if(.., |kill| kill.app == name).map(|kill| kill.times).sum::<u32>();
        kills.push(MemoryKill { app: name, at: self.context.wall(), limit, times: earlier + 1 });
        self.memory_kills = kills;
    }

    pub(super) fn memory_kills(&self) -> Vec<MemoryKill> {
        let now = self.context.wall();
        self.memory_kills.iter().filter(|kill| now.duration_since(kill.at) < KEPT_FOR).cloned().collect()
    }
}
