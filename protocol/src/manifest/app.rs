//! `[app.NAME]`.

use std::fmt::Display;
use std::path::Path;

use super::needs::Needs;
use super::program;
use super::reader::{Result, Table, Value};
use super::routes::{self, Claims};
use crate::{AppName, AppSpec, HttpVersion, Labels, Priority, Worth, mount_label};

pub(super) const KEYS: &[&str] = &[
    "hosts",
    "paths",
    "protocol",
    "sticky",
    "health",
    "start_timeout",
    "trial",
    "priority",
    "value_per_request",
    "memory",
    "max_memory",
    "min_cpu",
    "max_cpu",
    "min_instances",
    "max_instances",
    "keep_warm",
    "requires",
    "singleton",
    "needs",
    "process",
    "container",
    "vm",
];

const PROTOCOLS: &[(&str, HttpVersion)] = &[("http1", HttpVersion::Http1), ("http2", HttpVersion::Http2)];
const MAX_INSTANCES: u16 = 10_000;
const MAX_LABELS: usize = 100;

pub(super) fn name(entry: Value) -> Result<AppName> {
    let key = entry.key();
    if KEYS.contains(&key) && entry.entries(usize::MAX).is_err() {
        return Err(entry.wrong_key("this application has no name", "head it `[app.NAME]`"));
    }
    key.parse().map_err(|_| {
        let fix = match key.trim().to_lowercase().replace([' ', '.'], "-").parse::<AppName>() {
            Ok(name) => format!("call it `{name}`"),
            Err(_) => format!("use up to {} lower-case letters, digits, `-` and `_`", AppName::MAX_LENGTH),
        };
        entry.wrong_key(format!("`{key}` is not an application name"), fix)
    })
}

pub(super) fn read(
    entry: Value,
    name: &AppName,
    folder: &Path,
    claims: &mut Claims,
    needs: &mut Needs,
) -> Result<AppSpec> {
    let table = entry.table(KEYS)?;
    let default = program::read(&table, folder)?;
    let paths = table.read("paths", routes::paths)?.unwrap_or_default();
    let hosts = claims.read_hosts(table.require("hosts", "[\"shop.example.org\"]")?, name, &paths)?;
    let memory = table.require("memory", "\"256MiB\"")?.memory()?;
    let mut spec = AppSpec {
        hosts,
        paths,
        protocol: table.read("protocol", |value| value.choice(PROTOCOLS))?.unwrap_or(default.protocol),
        sticky: table.read("sticky", Value::flag)?.unwrap_or(default.sticky),
        health: table.read("health", routes::request_target)?,
        start_timeout: table.read("start_timeout", |value| value.duration(1))?,
        trial: table.read("trial", |value| value.duration(0))?,
        worth: worth(&table)?.unwrap_or(default.worth),
        memory,
        max_memory: table.read("max_memory", Value::memory)?.unwrap_or(memory),
        min_cpu: table.read("min_cpu", |value| value.cores(0.0))?.unwrap_or(default.min_cpu),
        max_cpu: table.read("max_cpu", |value| value.cores(0.01))?,
        min_instances: table
            .read("min_instances", |value| value.whole(0..=MAX_INSTANCES))?
            .map_or(default.min_instances, u32::from),
        max_instances: table.read("max_instances", |value| value.whole(1..=MAX_INSTANCES))?.map(u32::from),
        keep_warm: table.read("keep_warm", Value::flag)?.unwrap_or(default.keep_warm),
        requires: table.read("requires", labels)?.unwrap_or_default(),
        singleton: table.read("singleton", Value::flag)?.unwrap_or(default.singleton),
        needs: needs.read(entry, name, table.get("needs"))?,
        ..default
    };
    spec.requires.extend(spec.program.mounts().into_iter().map(|name| mount_label(name)));
    if spec.singleton {
        check_singleton(&table, &spec)?;
        spec.max_instances = Some(1);
    }
    check_bounds(&table, &spec)?;
    Ok(spec)
}

fn worth(table: &Table) -> Result<Option<Worth>> {
    let read = |value: Value| match value.key() {
        "priority" => value.number(Priority::RANGE).map(|number| Worth::Priority(Priority(number))),
        _ => value.number(1e-9..=1e9).map(Worth::PerRequest),
    };
    table.at_most_one(["priority", "value_per_request"])?.map(read).transpose()
}

pub(super) fn labels(value: Value) -> Result<Labels> {
    value.entries(MAX_LABELS)?.into_iter().map(|label| Ok((label.key().to_owned(), label.scalar()?))).collect()
}

fn check_singleton(table: &Table, spec: &AppSpec) -> Result<()> {
    let conflicts = [
        ("min_instances", spec.min_instances != 1),
        ("max_instances", spec.max_instances.is_some_and(|most| most != 1)),
        ("sticky", spec.sticky),
    ];
    match conflicts.into_iter().find_map(|(key, conflicts)| table.get(key).filter(|_| conflicts)) {
        Some(value) => Err(value.wrong("a singleton has exactly one instance", format!("remove `{}`", value.key()))),
        None => Ok(()),
    }
}

fn check_bounds(table: &Table, spec: &AppSpec) -> Result<()> {
    at_least(table.get("max_memory"), spec.max_memory, "memory", spec.memory)?;
    let Some(instances) = spec.max_instances else { return Ok(()) };
    at_least(table.get("max_instances"), instances, "min_instances", spec.min_instances)?;
    match (table.get("min_cpu"), spec.max_cpu) {
        (Some(value), Some(cap)) if cap * f64::from(instances) < spec.min_cpu => Err(value.wrong(
            format!("{instances} instances of at most {} cores cannot have {} between them", cap.0, spec.min_cpu.0),
            "lower `min_cpu`, or raise `max_cpu` or `max_instances`",
        )),
        _ => Ok(()),
    }
}

fn at_least<T: PartialOrd + Display>(upper: Option<Value>, most: T, lower: &str, least: T) -> Result<()> {
    match upper {
        Some(upper) if most < least => Err(upper.wrong(
            format!("`{}` ({most}) is less than `{lower}` ({least})", upper.key()),
            format!("raise it, or lower `{lower}`"),
        )),
        _ => Ok(()),
    }
}
