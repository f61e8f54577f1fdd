//! From a spec back to the text that it could have been read from.
//!
//! It goes through serde, so a setting needs code here only if its field is unlike its key.

use std::collections::BTreeMap;
use std::path::Path;

use toml::{Table, Value};

use super::{Manifest, machine};
use crate::{AppName, AppSpec, Worth};

#[derive(Debug, thiserror::Error)]
#[error("{0} has a setting that this Bourse cannot write as a manifest")]
pub struct Unwritable(AppName);

impl Manifest {
    /// One application's tables, which have been checked to read back as `spec`.
    pub fn write(name: &AppName, spec: &AppSpec) -> Result<String, Unwritable> {
        let kind = spec.kind();
        let document = |settings| BTreeMap::from([(kind, BTreeMap::from([(name.as_str(), settings)]))]);
        let settings = settings(spec).map(|it| if spec.machine.is_some() { machine::flatten(it) } else { it });
        let text = settings.and_then(|settings| toml::to_string(&document(settings)).ok());
        let faithful =
            |text: &String| Self::parse(text, Path::new("/")).is_ok_and(|read| read.all().eq([(name, spec)]));
        text.filter(faithful).ok_or_else(|| Unwritable(name.clone()))
    }
}

/// Those that are not at their defaults.
fn settings(spec: &AppSpec) -> Option<Table> {
    let mut app = Table::try_from(spec).ok()?;
    let Value::Table(mut runtime) = app.remove("program")? else { return None };
    let default = Table::try_from(AppSpec::new(spec.memory, spec.program.clone())).ok()?;
    app.retain(|key, value| key == "memory" || default.get(key) != Some(value));

    if let Some(Value::Table(terms)) = app.remove("job") {
        app.remove("singleton");
        runtime.remove("port");
        app.extend(terms);
    }
    if app.remove("worth").is_some() || spec.job.is_some() {
        match spec.worth {
            Worth::Priority(priority) => app.insert("priority".to_owned(), priority.0.into()),
            Worth::PerRequest(value) => app.insert("value_per_request".to_owned(), value.into()),
        };
    }
    if let Some(listen) = app.remove("service") {
        app.insert("listen".to_owned(), listen);
        app.remove("requires");
    }
    app.remove("secrets");
    for (variable, secret) in &spec.secrets {
        let reference = Table::from_iter([("secret".to_owned(), secret.as_str().into())]);
        runtime.get_mut("env")?.as_table_mut()?.insert(variable.clone(), reference.into());
    }
    runtime.extend(["files", "include"].into_iter().filter_map(|key| Some((key.to_owned(), app.remove(key)?))));
    runtime.retain(|key, value| key != "runtime" && !is_unset(value));
    add_units(&mut app, &["memory", "max_memory"]);
    add_units(&mut runtime, &["disk"]);
    app.insert(spec.program.runtime().to_string(), runtime.into());
    Some(app)
}

fn is_unset(value: &Value) -> bool {
    *value == false.into()
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_table().is_some_and(Table::is_empty)
}

pub(super) fn add_units(table: &mut Table, keys: &[&str]) {
    for (_, value) in table.iter_mut().filter(|(key, _)| keys.contains(&key.as_str())) {
        *value = format!("{value}MiB").into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_application_reads_back_as_it_was_written() {
        let files = format!("sha256:{}", "ab".repeat(32));
        let text = format!(
            r##"
            [app.shop]
            hosts = ["shop.example.org", "*.example.org"]
            paths = ["/a"]
            protocol = "http2"
            sticky = true
            health = "/up?x=1"
            start_timeout = "90 Seconds"
            trial = "0s"
            priority = 2.5
            memory = "1.5GiB"
            max_memory = "2GiB"
            min_cpu = 0.5
            max_cpu = 2
            min_instances = 0
            max_instances = 3
            requires = {{ zone = "a" }}
            process = {{ command = ["a", "b \"c\""], files = "{files}", user = "www", mounts = ["uploads"], env = {{ "A.B" = "", C = {{ secret = "db" }} }} }}

            [app.api]
            hosts = ["api"]
            value_per_request = 1e-6
            memory = "64MiB"
            container = {{ image = "api:1", port = 80, mounts = {{ uploads = "/up" }}, scratch = ["/x"], env = {{ C = {{ secret = "db" }} }} }}

            [app.wiki]
            hosts = ["wiki"]
            memory = "64MiB"
            vm = {{ image = "{files}", port = 80, disk = "4GiB", resume = true, user_data = "#!/bin/sh\nx", env = {{ C = {{ secret = "db" }} }} }}
            "##
        );
        let apps = Manifest::parse(&text, Path::new("/")).unwrap().apps;
        let written: String = apps.iter().map(|(name, spec)| Manifest::write(name, spec).unwrap()).collect();
        assert_eq!(Manifest::parse(&written, Path::new("/elsewhere")).unwrap().apps, apps);
    }
}
