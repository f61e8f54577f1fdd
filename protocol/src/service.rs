//! Node-local services, which run for as long as an instance on their node needs them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{App, AppName, AppSpec, Catalogue, InstanceState, Mib, Revision};

/// Where a service listens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Listen {
    /// For processes and guests.
    #[default]
    Loopback,
    /// The node's end of Docker's bridge, which containers can reach too.
    Bridge,
}

impl Catalogue {
    /// The application, service or scheduled job of this name. No name is two of them.
    pub fn get(&self, name: &AppName) -> Option<&Arc<App>> {
        self.apps.get(name).or_else(|| self.services.get(name)).or_else(|| self.jobs.get(name))
    }

    /// Services, then applications, then scheduled jobs.
    pub fn all(&self) -> impl Iterator<Item = &Arc<App>> {
        self.services.values().chain(self.apps.values()).chain(self.jobs.values())
    }

    /// Where what `spec` describes belongs.
    pub fn list_for(&mut self, spec: &AppSpec) -> &mut BTreeMap<AppName, Arc<App>> {
        match spec {
            AppSpec { service: Some(_), .. } => &mut self.services,
            AppSpec { job: Some(_), .. } => &mut self.jobs,
            _ => &mut self.apps,
        }
    }

    /// Every service that `spec` needs, directly or not.
    pub fn services_for<'a>(&'a self, spec: &'a AppSpec) -> BTreeMap<&'a AppName, &'a Arc<App>> {
        needed_by([spec], |name| self.services.get(name))
    }
}

/// Every service that `users` need, directly or not, as `find` gives it.
pub fn needed_by<'a>(
    users: impl IntoIterator<Item = &'a AppSpec>,
    find: impl Fn(&AppName) -> Option<&'a Arc<App>>,
) -> BTreeMap<&'a AppName, &'a Arc<App>> {
    let mut found = BTreeMap::new();
    let mut unvisited: Vec<_> = users.into_iter().flat_map(|user| &user.needs).collect();
    while let Some(name) = unvisited.pop() {
        if let Some(service) = find(name)
            && found.insert(name, service).is_none()
        {
            unvisited.extend(&service.spec.needs);
        }
    }
    found
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceReport {
    pub name: AppName,
    /// Of its latest instance.
    pub revision: Revision,
    /// As the node's catalogue has it.
    pub wanted: Revision,
    /// `None` while nothing runs.
    pub state: Option<InstanceState>,
    #[serde(with = "crate::cbor::address")]
    pub address: Option<SocketAddr>,
    pub memory: Mib,
    pub working_set: Mib,
    /// The applications and services whose instances on this node name it.
    pub users: Vec<AppName>,
    /// How the wanted revision last failed here.
    pub failure: Option<String>,
    /// Whether the node has given that revision up, and gone back to the last that worked.
    pub reverted: bool,
}
