//! Machines' disks and moves, step by step as nodes make them, so that anything can fail between any two steps.
//!
//! Every guest that runs writes at each tick, and must find every earlier write on its disk.

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_market::{InstanceEvent, MachineAction};
use bourse_protocol::{Amounts, AppName, CharterId, DiskId, DiskReport, Mib, Moment, Passage};

use super::machine::Guest;
use super::{Daemon, Rig};

const STEP_TIME: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Moves {
    pub under_way: Vec<Move>,
    /// A step at which every move fails.
    pub fail_at: Option<Step>,
    pub completed: u32,
    writes: BTreeMap<(AppName, CharterId), u64>,
}

pub struct Move {
    /// Each node, and which of its daemons is taking part.
    pub ends: [(usize, u64); 2],
    pub next: Step,
    passage: Passage,
    pub due: Moment,
    recalled: bool,
    copy: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Step {
    Ask,
    Pause,
    EndOriginal,
    KeepDisk,
    Acknowledge,
}

impl Step {
    pub const ALL: [Self; 5] = [Self::Ask, Self::Pause, Self::EndOriginal, Self::KeepDisk, Self::Acknowledge];
}

impl Rig {
    pub(super) fn carry_machines(&mut self) {
        for node in 0..self.nodes.len() {
            std::mem::take(&mut self.nodes[node].errands).into_iter().for_each(|errand| self.begin(node, errand));
            self.write(node);
            if self.now.0.subsec_millis() == 0 {
                self.list_disks(node);
            }
        }
        for mut moving in std::mem::take(&mut self.moves.under_way) {
            let outcome = if self.now < moving.due { Ok(false) } else { self.step(&mut moving) };
            match outcome {
                Ok(false) => self.moves.under_way.push(moving),
                outcome => self.conclude(&moving, outcome.map(drop)),
            }
        }
    }

    fn begin(&mut self, node: usize, errand: MachineAction) {
        match errand {
            MachineAction::Copy { to, passage } => {
                let to = self.nodes.iter().position(|node| node.config.id == to).unwrap();
                let ends = [node, to].map(|end| (end, self.nodes[end].config.boot));
                let due = self.now + STEP_TIME;
                self.moves.under_way.push(Move {
                    ends,
                    next: Step::Ask,
                    passage: *passage,
                    due,
                    recalled: false,
                    copy: 0,
                });
            }
            MachineAction::Recall(machine) => {
                let moves = self.moves.under_way.iter_mut().filter(|it| it.passage.disk.machine == machine);
                moves.for_each(|it| it.recalled = true);
            }
            MachineAction::Wake { guest, .. } => {
                _ = self.nodes[node].guests.entry(guest).and_modify(|it| it.paused = false)
            }
            MachineAction::Delete(disk) => _ = self.nodes[node].disks.remove(&disk),
        }
    }

    fn write(&mut self, node: usize) {
        let node = &mut self.nodes[node];
        for disk in node.guests.values().filter(|guest| !guest.paused).filter_map(|guest| guest.disk.as_ref()) {
            let all = self.moves.writes.entry((disk.machine.clone(), disk.charter)).or_default();
            let found = node.disks.get_mut(disk).unwrap_or_else(|| panic!("a guest runs without {disk:?}"));
            assert_eq!(found, all, "{disk:?} has lost writes");
            (*found, *all) = (*found + 1, *all + 1);
        }
    }

    fn list_disks(&mut self, node: usize) {
        let node = &mut self.nodes[node];
        let report = |id: &DiskId| {
            let size = self.catalogue.machine(&id.machine)?.spec.disk();
            Some(DiskReport { id: id.clone(), size, allocated: Mib(size.0 / 2), traffic: Amounts::default() })
        };
        let removed =
            |id: &DiskId| DiskReport { id: id.clone(), size: Mib(1), allocated: Mib(1), traffic: Amounts::default() };
        let of_machines = node.disks.keys().filter(|id| self.catalogue.disks.contains_key(&id.machine));
        let disks = of_machines.map(|id| report(id).unwrap_or_else(|| removed(id))).collect::<Vec<_>>();
        if node.daemon == Daemon::Running && !self.catalogue.disks.is_empty() {
            node.trader.handle_disks(node.clock.read(self.now), disks);
        }
    }

    fn is_present(&self, (node, boot): (usize, u64)) -> bool {
        self.nodes[node].daemon == Daemon::Running && self.nodes[node].config.boot == boot
    }

    /// Says whether the move is complete.
    fn step(&mut self, moving: &mut Move) -> Result<bool, String> {
        let ([(from, _), (to, _)], Passage { disk, guest, .. }) = (moving.ends, &moving.passage);
        let cut_off = |node: usize| self.network.island.contains(&self.nodes[node].config.id);
        let has_guest = |node: usize| {
            guest.is_none_or(|id| self.nodes[node].guests.get(&id).is_some_and(|it| it.stopping.is_none()))
        };
        let broken = !moving.ends.iter().all(|end| self.is_present(*end))
            || cut_off(from) != cut_off(to)
            || self.moves.fail_at == Some(moving.next)
            || moving.next <= Step::Pause && moving.recalled
            || moving.next <= Step::EndOriginal && !has_guest(from)
            || (Step::Pause..=Step::KeepDisk).contains(&moving.next) && !has_guest(to);
        if broken {
            return Err("it broke off".to_owned());
        }
        match moving.next {
            Step::Ask => {
                let seller = self.nodes[from].config.id;
                let (app, grant) = self.nodes[to].trader.admit(self.now, seller, &moving.passage)?;
                let mut copy = Guest::new(app, grant, Some(disk.clone()), Moment::default());
                copy.paused = true;
                self.nodes[to].guests.extend(guest.map(|id| (id, copy)));
            }
            Step::Pause => {
                guest.iter().for_each(|id| self.nodes[from].guests.get_mut(id).unwrap().paused = true);
                moving.copy = self.nodes[from].disks[&DiskId { epoch: disk.epoch - 1, ..disk.clone() }];
            }
            Step::EndOriginal => self.end_guest(from, moving),
            Step::KeepDisk => {
                self.nodes[to].disks.insert(disk.clone(), moving.copy);
                // From now on it is measured.
                guest.iter().for_each(|id| self.nodes[to].guests.get_mut(id).unwrap().healthy = true);
            }
            Step::Acknowledge => return Ok(true),
        }
        (moving.next, moving.due) = (Step::ALL[moving.next as usize + 1], self.now + STEP_TIME);
        Ok(false)
    }

    fn conclude(&mut self, moving: &Move, outcome: Result<(), String>) {
        let [from, to] = moving.ends;
        self.moves.completed += u32::from(outcome.is_ok());
        if outcome.is_err() && (Step::Pause..=Step::KeepDisk).contains(&moving.next) && self.is_present(to) {
            self.end_guest(to.0, moving);
        }
        if moving.passage.guest.is_none() && moving.next > Step::Ask && self.is_present(to) {
            self.nodes[to.0].trader.handle_received(self.now, &moving.passage.disk.machine);
        }
        if self.is_present(from) {
            self.nodes[from.0].trader.handle_copied(self.now, &moving.passage.disk.machine, outcome);
        }
    }

    fn end_guest(&mut self, node: usize, moving: &Move) {
        let node = &mut self.nodes[node];
        if let Some((id, _)) = moving.passage.guest.and_then(|id| node.guests.remove_entry(&id)) {
            node.trader.handle_instance(self.now, id, InstanceEvent::Ended { detail: "it is gone".into() });
        }
    }
}
