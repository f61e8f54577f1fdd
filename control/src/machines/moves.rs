//! Moving a machine by hand or for a drain, and telling how that is going.

use bourse_protocol::{App, AppName, Change, MachineReport, MemberId, MoveOrder};

use crate::{Error, Result, View, failures, words};

impl View {
    /// To the node called `to`, or else to the one that bids best.
    pub fn move_order(&self, name: &str, to: Option<&str>, offline: bool) -> Result<MoveOrder> {
        let (app, _) = self.app(name)?;
        let refuse = |why: String| Error::CannotMove { app: app.name.clone(), why };
        let whereabouts = self.whereabouts(&app.name).filter(|_| app.spec.machine.is_some());
        let (disk, holder) = whereabouts.ok_or_else(|| refuse("only a machine with a disk is moved by hand".into()))?;
        let to = to.map(|name| self.node(name.trim())).transpose()?.map(|node| node.id);
        let order = |to| MoveOrder { disk, to, offline, at: self.status.at };
        if to == Some(holder) {
            return Ok(order(holder));
        }
        if let Some(pin) = app.spec.pin() {
            return Err(refuse(format!("it is pinned to {pin}; change `node` in its manifest")));
        }
        if !self.holds(holder, &app.name) {
            return Err(refuse(format!("its disk is on {}, which does not answer", self.name_of(holder))));
        }
        let eligible = |node| node != holder && to.is_none_or(|to| to == node);
        self.award_home(self.lot_on(holder, app), eligible).map(order).map_err(refuse)
    }

    /// What is still awaited after `order`. It is an error once the machine's node has given it up.
    pub fn move_pending(&self, order: &MoveOrder) -> Result<Option<String>> {
        let name = &order.disk.machine;
        let record = self.kept_disk(name).filter(|record| record.order.as_ref() == Some(order));
        let found = record.and(self.whereabouts(name)).zip(self.survey.catalogue.machine(name));
        let ((disk, holder), app) = found.ok_or_else(|| Error::Superseded(name.clone()))?;
        let (node, report) = (self.name_of(holder), self.machine_report(holder, name));
        if holder == order.to {
            if report.is_some_and(|report| report.moving_to.is_some()) {
                return Ok(Some(format!("the move of {name} to be called off")));
            }
            let fails = self.report_of(holder).into_iter().flat_map(|report| &report.obstacles);
            let fails = fails.filter(|it| it.app == *name).any(|it| failures(app, &it.cause) > 0);
            return Ok((!self.runs(app) && !fails).then(|| format!("{name} to answer on {node}")));
        }
        match report.filter(|report| report.gave_up && report.order == Some(order.at)) {
            _ if disk.epoch > order.disk.epoch => Err(Error::Superseded(name.clone())),
            Some(report) => {
                Err(Error::NotMoved { app: name.clone(), node, why: report.setback.clone().unwrap_or_default() })
            }
            None => Ok(Some(self.departure(holder, name))),
        }
    }

    /// An order that calls `order` off, if the machine has not left.
    pub fn countermand(&self, order: &MoveOrder) -> Option<Change> {
        let (disk, to) = self.whereabouts(&order.disk.machine)?;
        Some(Change::MoveMachine(MoveOrder { disk, to, offline: false, at: self.status.at }))
    }

    /// Whether it is healthy on the node that has its title.
    pub(crate) fn runs(&self, machine: &App) -> bool {
        let status = self.app(machine.name.as_str()).ok().map(|(_, status)| status);
        status.into_iter().flat_map(|it| it.healthy_instances()).any(|it| self.holds(it.node_id, &machine.name))
    }

    /// What is awaited before a machine runs where its manifest wants it, on the disk that the catalogue names.
    pub(crate) fn machine_pending(&self, machine: &App) -> Option<String> {
        let (name, (_, holder)) = (&machine.name, self.whereabouts(&machine.name)?);
        if !self.runs(machine) {
            return Some(format!("{name} to start on {}", self.name_of(holder)));
        }
        machine.spec.pin().is_some_and(|pin| pin != self.name_of(holder)).then(|| self.departure(holder, name))
    }

    /// What is awaited before the machines of a drained node have left. Those that cannot are only stopped, by force.
    pub(crate) fn departures_pending(&self, node: MemberId) -> Vec<String> {
        let forced = self.survey.catalogue.drains.get(&node).is_some_and(|drain| drain.force);
        let may_leave = |report: &&MachineReport| {
            let is_ordered = self.whereabouts(&report.name).is_some_and(|(disk, _)| {
                let order = self.kept_disk(&report.name).and_then(|record| record.order.as_ref());
                order.is_some_and(|order| order.disk == disk && order.to != node && self.survey.roster.is_up(order.to))
            });
            !forced || report.moving_to.is_some() || is_ordered && !report.gave_up
        };
        let machines = self.report_of(node).into_iter().flat_map(|report| &report.machines);
        machines.filter(may_leave).map(|report| self.departure(node, &report.name)).collect()
    }

    fn departure(&self, from: MemberId, name: &AppName) -> String {
        let (report, node) = (self.machine_report(from, name), self.name_of(from));
        match report.map(|report| (report.moving_to, &report.setback)) {
            Some((Some(to), _)) => format!("{name} to be copied to {}", self.name_of(to)),
            Some((None, Some(setback))) => format!("{name} to leave {node} ({setback})"),
            _ => format!("{name} to leave {node}"),
        }
    }

    pub(crate) fn machine_report(&self, node: MemberId, name: &AppName) -> Option<&MachineReport> {
        self.report_of(node)?.machines.iter().find(|report| report.name == *name)
    }

    pub fn name_of(&self, node: MemberId) -> String {
        words::member(&self.survey.roster, node)
    }
}
