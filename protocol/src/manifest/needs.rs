//! `needs`: each name must be a service that its user can reach, and none may need itself.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::error::Mistake;
use super::reader::{Result, Value};
use crate::{AppName, AppSpec, Catalogue, Listen, RuntimeKind, closest};

const MAX_NEEDS: usize = 32;

type Specs<'a> = BTreeMap<&'a AppName, &'a AppSpec>;

/// Where the manifest names each application and service, and each of their needs.
#[derive(Debug, Default)]
pub(super) struct Needs {
    headings: BTreeMap<AppName, Range<usize>>,
    items: BTreeMap<(AppName, AppName), Range<usize>>,
}

impl Needs {
    pub fn read(&mut self, entry: Value, user: &AppName, list: Option<Value>) -> Result<BTreeSet<AppName>> {
        if self.headings.insert(user.clone(), entry.key_span()).is_some() {
            return Err(entry.wrong_key(format!("`{user}` is the name of two things"), "rename one of them"));
        }
        let items = list.filter(|list| !list.is_empty_list()).map(|list| list.items(MAX_NEEDS)).transpose()?;
        let need = |item: Value| {
            let text = item.text()?.trim();
            let service: AppName = text.to_lowercase().parse().map_err(|_| {
                item.wrong(
                    format!("`{text}` is not a service's name"),
                    "write it like `needs = [\"cache\", \"queue\"]`",
                )
            })?;
            self.items.insert((user.clone(), service.clone()), item.span());
            Ok(service)
        };
        items.into_iter().flatten().map(need).collect()
    }

    /// Checks the catalogue as it would be with `written` applied to it.
    pub fn check<'a>(&self, written: Specs<'a>, live: &'a Catalogue) -> Result<()> {
        let mut all: Specs = live.all().map(|app| (&app.name, &app.spec)).collect();
        all.extend(&written);
        for (&name, &spec) in &written {
            if let Some(live) = live.get(name) {
                self.check_change(name, &live.spec, spec)?;
            }
            self.check_published(name, &all)?;
            spec.needs.iter().try_for_each(|service| self.check_need(name, service, &all))?;
        }
        let mut cleared = BTreeSet::new();
        written.keys().try_for_each(|name| self.check_cycles(&mut vec![name], &all, &mut cleared))
    }

    fn check_change(&self, name: &AppName, live: &AppSpec, written: &AppSpec) -> Result<()> {
        let cause = match (live.service, written.service) {
            _ if live.kind() == "app" && written.kind() != "app" => {
                format!("the cluster's `{name}` is an application")
            }
            _ if live.kind() != written.kind() => format!("the cluster's `{name}` is a {}", live.kind()),
            _ if written.disk() < live.disk() => {
                let fix = format!("write `disk = \"{}MiB\"`, or more", live.disk().0);
                return Err(Mistake::new(self.headings[name].clone(), format!("{name}'s disk cannot shrink"), fix));
            }
            (old, new) if old == new => return Ok(()),
            _ => format!("`{name}` cannot change its `listen`, since its users have been given its address"),
        };
        let fix = format!("choose another name, or first run `bourse remove {name}`");
        Err(Mistake::new(self.headings[name].clone(), cause, fix))
    }

    fn check_published(&self, name: &AppName, all: &Specs) -> Result<()> {
        let published = |spec: &AppSpec| spec.machine.as_ref()?.publish;
        let Some(port) = published(all[name]) else { return Ok(()) };
        let rival = all.iter().find(|(other, spec)| **other != name && published(spec) == Some(port));
        rival.map_or(Ok(()), |(other, _)| {
            let cause = format!("`{other}` publishes port {port} too");
            Err(Mistake::new(self.headings[name].clone(), cause, "choose another for `publish`"))
        })
    }

    fn check_need(&self, user: &AppName, service: &AppName, all: &Specs) -> Result<()> {
        let (cause, fix) = match all.get(service).map(|spec| spec.service) {
            None => {
                let services = all.iter().filter(|(_, spec)| spec.service.is_some()).map(|(name, _)| name.as_str());
                let fix = match closest(service.as_str(), services) {
                    Some(likely) => format!("did you mean `{likely}`?"),
                    None => format!("declare it under `[service.{service}]`"),
                };
                ("is not a service of this manifest or of the cluster", fix)
            }
            Some(None) if all[service].machine.is_some() => return Ok(()),
            Some(None) => {
                ("is an application", "name only services and machines; reach it through a dispatcher".to_owned())
            }
            Some(Some(Listen::Loopback)) if all[user].program.runtime() == RuntimeKind::Container => {
                ("is on loopback, out of a container's reach", format!("give `{service}` `listen = \"bridge\"`"))
            }
            Some(Some(_)) => return Ok(()),
        };
        let span = self.items[&(user.clone(), service.clone())].clone();
        Err(Mistake::new(span, format!("`{user}` needs `{service}`, which {cause}"), fix))
    }

    /// Searches depth first from the end of `path`.
    fn check_cycles<'a>(
        &self,
        path: &mut Vec<&'a AppName>,
        all: &Specs<'a>,
        cleared: &mut BTreeSet<&'a AppName>,
    ) -> Result<()> {
        let user = path[path.len() - 1];
        for service in all.get(user).into_iter().flat_map(|spec| &spec.needs) {
            let repeated = path.iter().position(|earlier| *earlier == service);
            path.push(service);
            match repeated {
                Some(start) => return Err(self.cycle(&path[start..])),
                None if cleared.contains(service) => {}
                None => self.check_cycles(path, all, cleared)?,
            }
            path.pop();
        }
        cleared.insert(user);
        Ok(())
    }

    fn cycle(&self, ring: &[&AppName]) -> Mistake {
        let span = ring.windows(2).rev().find_map(|pair| self.items.get(&(pair[0].clone(), pair[1].clone())));
        let names: Vec<_> = ring.iter().map(|name| name.as_str()).collect();
        let cause = format!("these services need each other, so none could start first: {}", names.join(" → "));
        Mistake::new(span.cloned().unwrap_or_default(), cause, "remove one of those `needs`")
    }
}
