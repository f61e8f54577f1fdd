//! Node-local services: how they are doing, and replacing and removing them.

use std::collections::BTreeMap;
use std::net::SocketAddr;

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
        self.survey.catalogue.services.values().map(|service| self.service_status(service)).collect()
    }

    /// Finds a service by a name as someone typed it.
    pub fn service(&self, name: &str) -> Option<&ServiceStatus> {
        self.status.services.iter().find(|service| service.name.as_str().eq_ignore_ascii_case(name.trim()))
    }

    /// What is still awaited after `services` were applied. One that no node needs yet has nothing to wait for.
    pub fn services_pending(&self, services: &BTreeMap<AppName, AppSpec>) -> Result<Option<String>> {
        let mut awaited = None;
        for (name, spec) in services {
            let live = self.survey.catalogue.services.get(name).filter(|live| live.spec == *spec);
            let revision = live.ok_or_else(|| Error::Superseded(name.clone()))?.revision;
            for (node, _, report) in self.copies_of(name) {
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

    fn service_status(&self, service: &App) -> ServiceStatus {
        let name = &service.name;
        let (mut instances, mut failures) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (node, node_id, report) in self.copies_of(name) {
            if let Some(detail) = &report.failure {
                let how = if report.reverted { "back at its last revision" } else { "failing" };
                failures.entry(format!("{how} ({detail})")).or_default().push(node.to_owned());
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
        let users = self
            .survey
            .catalogue
            .all()
            .filter(|user| [user, user.proven()].iter().any(|it| it.spec.needs.contains(name)));
        ServiceStatus {
            name: name.clone(),
            revision: service.revision,
            runtime: service.spec.program.runtime(),
            needed_by: users.map(|user| user.name.clone()).collect(),
            instances,
            failures: failures.into_iter().map(|(what, nodes)| Finding::new(what, nodes)).collect(),
        }
    }

    fn copies_of(&self, service: &AppName) -> impl Iterator<Item = (&str, MemberId, &ServiceReport)> {
        self.node_reports().filter_map(move |(member, node)| {
            Some((member.name.as_str(), member.id, node.services.iter().find(|report| report.name == *service)?))
        })
    }
}

/// Refused while anything names it, since that could then start no instance.
pub fn remove_service(service: &ServiceStatus) -> Result<Change> {
    match service.needed_by.iter().map(AppName::as_str).collect::<Vec<_>>().as_slice() {
        [] => Ok(Change::Remove { app: service.name.clone() }),
        users => Err(Error::ServiceInUse { name: service.name.clone(), users: words::list(users) }),
    }
}
