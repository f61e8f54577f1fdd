//! Node-local services: how they are doing, and replacing and removing them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use bourse_protocol::{
    App, AppName, AppSpec, Change, InstanceState, MemberId, Mib, Revision, RuntimeKind, ServiceReport,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Error, Finding, Problem, Result, Severity, View, words};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ServiceStatus {
    pub name: AppName,
    pub revision: Revision,
    pub runtime: RuntimeKind,
    /// The applications and services whose manifests name it.
    pub needed_by: Vec<AppName>,
    /// At most one on each node.
    pub instances: Vec<ServiceInstance>,
    pub failures: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ServiceInstance {
    pub node: String,
    pub node_id: MemberId,
    pub state: InstanceState,
    /// As its own node reaches it.
    pub address: Option<SocketAddr>,
    pub revision: Revision,
    pub memory_mib: Mib,
    pub memory_used_mib: Mib,
    /// Those that use it on this node.
    pub users: Vec<AppName>,
}

impl ServiceStatus {
    pub(crate) fn problem(&self) -> Option<Problem> {
        let text = format!("Service {} is {}", self.name, Finding::join(&self.failures));
        (!self.failures.is_empty()).then_some(Problem { severity: Severity::Warning, app: None, node: None, text })
    }
}

impl View {
    pub(crate) fn services(&self) -> Vec<ServiceStatus> {
        let (catalogue, mut copies) = (&self.survey.catalogue, self.copies());
        let mut users = BTreeMap::<_, Vec<_>>::new();
        for user in catalogue.all() {
            for service in user.spec.needs.union(&user.proven().spec.needs) {
                users.entry(service).or_default().push(user.name.clone());
            }
        }
        let status = |(name, service): (_, &Arc<App>)| {
            service_status(service, copies.remove(name).unwrap_or_default(), users.remove(name).unwrap_or_default())
        };
        catalogue.services.iter().map(status).collect()
    }

    /// Finds a service by a name as someone typed it.
    pub fn service(&self, name: &str) -> Option<&ServiceStatus> {
        self.status.services.iter().find(|service| service.name.as_str().eq_ignore_ascii_case(name.trim()))
    }

    /// What is still awaited after `services` were applied. One that no node needs yet has nothing to wait for.
    pub fn services_pending(&self, services: &BTreeMap<AppName, AppSpec>) -> Result<Option<String>> {
        let (mut awaited, mut copies) = (None, self.copies());
        for (name, spec) in services {
            let live = self.survey.catalogue.services.get(name).filter(|live| live.spec == *spec);
            let revision = live.ok_or_else(|| Error::Superseded(name.clone()))?.revision;
            for (node, _, report) in copies.remove(name).unwrap_or_default() {
                match &report.failure {
                    Some(detail) if report.reverted && report.wanted == revision => {
                        let detail = format!("{detail}\nThe node goes on with the revision before.");
                        return Err(Error::Failed { app: name.clone(), node: node.to_owned(), detail });
                    }
                    _ if report.users.is_empty() => {}
                    _ if (report.revision, report.state) == (revision, Some(InstanceState::Ready)) => {}
                    _ => awaited = Some(format!("the service {name} to start on {node}")),
                }
            }
        }
        Ok(awaited)
    }

    fn copies(&self) -> BTreeMap<&AppName, Vec<Sighting<'_>>> {
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for (member, node) in self.node_reports() {
            for report in &node.services {
                copies.entry(&report.name).or_default().push((member.name.as_str(), member.id, report));
            }
        }
        copies
    }
}

/// A node's name and id, and what it says of one service.
type Sighting<'a> = (&'a str, MemberId, &'a ServiceReport);

fn service_status(service: &App, copies: Vec<Sighting>, needed_by: Vec<AppName>) -> ServiceStatus {
    let (mut instances, mut failures) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (node, node_id, report) in copies {
        if let Some(detail) = &report.failure {
            let how = if report.reverted { "back at its last revision" } else { "failing" };
            failures
                .entry(format!("{how} ({})", words::failure(&service.name, detail)))
                .or_default()
                .push(node.to_owned());
        }
        instances.extend(report.state.map(|state| ServiceInstance {
            node: node.to_owned(),
            node_id,
            state,
            address: report.address,
            revision: report.revision,
            memory_mib: report.memory,
            memory_used_mib: report.working_set,
            users: report.users.clone(),
        }));
    }
    instances.sort_by(|a, b| a.node.cmp(&b.node));
    ServiceStatus {
        name: service.name.clone(),
        revision: service.revision,
        runtime: service.spec.program.runtime(),
        needed_by,
        instances,
        failures: failures.into_iter().map(|(what, nodes)| Finding::new(what, nodes)).collect(),
    }
}

/// Refused while anything names it, since that could then start no instance.
pub fn remove_service(service: &ServiceStatus) -> Result<Change> {
    match service.needed_by.iter().map(AppName::as_str).collect::<Vec<_>>().as_slice() {
        [] => Ok(Change::Remove { app: service.name.clone() }),
        users => Err(Error::ServiceInUse { name: service.name.clone(), users: words::list(users) }),
    }
}
