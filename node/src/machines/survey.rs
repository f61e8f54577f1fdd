//! Telling the trader which disks the node has, and how busy each machine is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bourse_protocol::{Amounts, Mib};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::MachineEvent;
use super::calls::Desk;

const EVERY: Duration = Duration::from_secs(5);

impl Desk {
    /// The disks are listed at once when `changed` says so.
    pub async fn survey(self, changed: Arc<Notify>) {
        let (mut counts, mut rates, mut counted) = (BTreeMap::new(), BTreeMap::new(), Instant::now());
        loop {
            let mut disks = self.bay.disks.list();
            disks.iter_mut().for_each(|disk| disk.traffic = rates.get(&disk.id.machine).copied().unwrap_or_default());
            _ = self.events.send(MachineEvent::Disks(disks)).await;
            if timeout(EVERY.saturating_sub(counted.elapsed()), changed.notified()).await.is_ok() {
                continue;
            }
            let (before, scale) =
                (std::mem::take(&mut counts), Mib(1).bytes() as f64 * counted.elapsed().as_secs_f64());
            (rates, counted) = (BTreeMap::new(), Instant::now());
            for guest in self.guests.all().into_iter().filter(|guest| guest.ready) {
                let Ok(disk) = self.bay.hypervisor.disk_traffic(guest.launch.id).await else { continue };
                let now = [disk, guest.relayed.load(Ordering::Relaxed)];
                let then: [u64; 2] = before.get(&guest.launch.id).copied().unwrap_or(now);
                let [disk_io, network] = [0, 1].map(|at| now[at].saturating_sub(then[at]) as f64 / scale);
                counts.insert(guest.launch.id, now);
                rates.insert(guest.launch.app.name.clone(), Amounts { disk_io, network, ..Amounts::default() });
            }
        }
    }
}
