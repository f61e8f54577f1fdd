//! `[machine.NAME]`.

use std::path::Path;

use super::needs::Needs;
use super::reader::{Result, Value};
use super::{app, program, service, supplies, write};
use crate::{AppName, AppSpec, Cores, MachineSpec, Priority, Program, VmSpec, Worth};

const KEYS: &[&str] = &[
    "memory",
    "disk",
    "cpus",
    "min_cpu",
    "disk_io",
    "network",
    "priority",
    "requires",
    "node",
    "publish",
    "image",
    "kernel",
    "initrd",
    "cmdline",
    "port",
    "user_data",
    "env",
];
const MAX_CPUS: u16 = 255;

pub(super) fn name(entry: Value) -> Result<AppName> {
    service::name_in_variables(entry, "machine", KEYS)
}

pub(super) fn read(entry: Value, name: &AppName, folder: &Path, needs: &mut Needs) -> Result<AppSpec> {
    service::refuse_app_keys(entry, "machine", KEYS)?;
    let table = entry.table(KEYS)?;
    needs.read(entry, name, None)?;
    let vm = VmSpec { disk: Some(table.require("disk", "\"20GiB\"")?.memory()?), ..program::guest(&table, folder)? };
    let default = AppSpec::new(table.require("memory", "\"2GiB\"")?.memory()?, Program::Vm(vm));
    let cpus = table.read("cpus", |value| value.whole(1..=MAX_CPUS))?.unwrap_or(1);
    let machine = MachineSpec {
        cpus: cpus.into(),
        node: table.read("node", |value| Ok(value.scalar()?.trim().to_owned()))?,
        publish: table.read("publish", |value| value.whole(1..=u16::MAX))?,
        disk_io: table.read("disk_io", Value::memory)?,
        network: table.read("network", Value::memory)?,
    };
    let priority = table.read("priority", |value| value.number(Priority::RANGE))?;
    Ok(AppSpec {
        worth: priority.map_or(default.worth, |priority| Worth::Priority(Priority(priority))),
        min_cpu: table.read("min_cpu", |value| value.number(0.0..=cpus.into()))?.map_or(default.min_cpu, Cores),
        requires: table.read("requires", app::labels)?.unwrap_or_default(),
        secrets: supplies::secrets(&table)?,
        singleton: true,
        max_instances: Some(1),
        machine: Some(machine),
        ..default
    })
}

/// Turns a singleton VM's settings into a machine's, which are all in one table.
pub(super) fn flatten(mut settings: toml::Table) -> toml::Table {
    settings.retain(|key, _| !["singleton", "max_instances"].contains(&key));
    for inner in ["machine", "vm"] {
        if let Some(toml::Value::Table(inner)) = settings.remove(inner) {
            settings.extend(inner);
        }
    }
    write::add_units(&mut settings, &["disk_io", "network"]);
    settings
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{App, Catalogue, Manifest, Mib, Revision};

    const DB: &str = "[machine.db]\nmemory = '1GiB'\ndisk = '8GiB'\nimage = '/db.raw'\nport = 5432\n";
    const SHOP: &str = "[app.shop]\nhosts = 'shop'\nmemory = '64MiB'\ncontainer = { image = 'shop', port = 80 }\n";

    fn refusal(text: &str, live: &str) -> String {
        let mut catalogue = Catalogue::default();
        for (name, spec) in Manifest::parse(live, Path::new("/")).unwrap().apps {
            catalogue.apps.insert(name.clone(), Arc::new(App::new(name, Revision(1), spec)));
        }
        let checked = Manifest::parse(text, Path::new("/")).and_then(|manifest| manifest.check_against(&catalogue));
        checked.err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_machine_is_a_singleton_that_reads_back_as_it_was_written() {
        let more = "cpus = 4\nmin_cpu = 0.5\npriority = 7\nnode = 'n1'\npublish = 5432\nrequires = { ssd = 'yes' }\n\
                    disk_io = '40MiB'\nnetwork = '5M'\nenv = { A = 'b', C = { secret = 'db' } }";
        let (name, spec) = Manifest::parse(&format!("{DB}{more}"), Path::new("/")).unwrap().apps.pop_first().unwrap();
        assert_eq!((spec.singleton, spec.disk(), spec.pin()), (true, Mib(8192), Some("n1")));
        assert!(Manifest::write(&name, &spec).unwrap().contains("[machine.db]"));
    }

    #[test]
    fn any_application_may_need_a_machine() {
        assert_eq!(refusal(&format!("{SHOP}needs = ['db']"), DB), "");
    }

    #[test]
    fn what_would_lose_data_or_cannot_work_is_refused() {
        let published = format!("{DB}publish = 5432\n");
        for (text, live, cause) in [
            (DB.replace("8GiB", "4GiB"), DB, "cannot shrink"),
            (SHOP.replace("shop]", "db]"), DB, "is a machine"),
            (DB.replace("db]", "shop]"), SHOP, "is an application"),
            (DB.replace("disk = '8GiB'", ""), SHOP, "needs `disk`"),
            (DB.replace("db]", "my_db]"), SHOP, "cannot have `_`"),
            (format!("{DB}min_instances = 2"), SHOP, "only for applications"),
            (format!("{DB}min_cpu = 2"), SHOP, "from 0 to 1"),
            (published.replace("db]", "other]"), &published, "`db` publishes"),
        ] {
            assert!(refusal(&text, live).contains(cause), "{text}: {}", refusal(&text, live));
        }
    }
}
