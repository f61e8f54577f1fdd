//! `[job.NAME]`.

use std::path::Path;

use super::needs::Needs;
use super::reader::{Result, Value};
use super::{app, program};
use crate::{AppName, AppSpec, JobTerms, Priority, Schedule, Worth, mount_label};

const KEYS: &[&str] = &[
    "schedule",
    "time_zone",
    "cpu",
    "memory",
    "priority",
    "timeout",
    "retries",
    "may_overlap",
    "requires",
    "process",
    "container",
    "vm",
];
const LONGEST_SCHEDULE: usize = 1000;

pub(super) fn name(entry: Value) -> Result<AppName> {
    if KEYS.contains(&entry.key()) && !entry.is_table() {
        return Err(entry.wrong_key("this job has no name", "head it `[job.NAME]`"));
    }
    app::name(entry)
}

pub(super) fn read(entry: Value, name: &AppName, folder: &Path, needs: &mut Needs) -> Result<AppSpec> {
    let only_for_apps = |setting: &Value| app::KEYS.contains(&setting.key()) && !KEYS.contains(&setting.key());
    if let Some(stray) = entry.entries(usize::MAX)?.into_iter().find(only_for_apps) {
        let fix = format!("remove it; a job takes `{}`", KEYS.join("`, `"));
        return Err(stray.wrong_key(format!("`{}` is only for applications", stray.key()), fix));
    }
    let table = entry.table(KEYS)?;
    let default = program::read_for_job(&table, folder)?;
    let schedule = Schedule {
        schedule: pattern(table.require("schedule", "\"30 2 * * *\"")?)?,
        time_zone: table.read("time_zone", zone)?.unwrap_or(Schedule::DEFAULT_ZONE).to_owned(),
    };
    let terms = JobTerms {
        cpu: table.read("cpu", |value| value.cores(JobTerms::LEAST_CPU.0))?.unwrap_or(JobTerms::default().cpu),
        timeout: table.read("timeout", |value| value.duration(1))?,
        retries: table.read("retries", |value| value.whole(0..=JobTerms::MOST_RETRIES))?.map_or(0, u32::from),
        may_overlap: table.read("may_overlap", Value::flag)?.unwrap_or_default(),
        schedule: Some(schedule),
    };
    let memory = table.require("memory", "\"256MiB\"")?.memory()?;
    let priority = table.read("priority", |value| value.number(Priority::RANGE))?;
    let mut requires = table.read("requires", app::labels)?.unwrap_or_default();
    requires.extend(default.program.mounts().into_iter().map(|name| mount_label(name)));
    Ok(AppSpec {
        worth: Worth::Priority(priority.map_or(JobTerms::PRIORITY, Priority)),
        memory,
        max_memory: memory,
        requires,
        singleton: true,
        needs: needs.read(entry, name, None)?,
        job: Some(terms),
        ..default
    })
}

fn pattern(value: Value) -> Result<String> {
    let pattern = value.text()?.split_whitespace().collect::<Vec<_>>().join(" ");
    let fault =
        if pattern.len() > LONGEST_SCHEDULE { Some("it is too long".into()) } else { Schedule::fault(&pattern) };
    let fix = "write the minute, hour, day, month and weekday, like `\"30 2 * * *\"`";
    fault.map_or(Ok(pattern), |fault| Err(value.wrong(format!("this is not a schedule: {fault}"), fix)))
}

fn zone(value: Value) -> Result<&'static str> {
    let name = value.text()?.trim();
    Schedule::zone(name).map_err(|likely| {
        let fix = likely.map_or("name it like `\"Europe/Berlin\"`".into(), |it| format!("did you mean `{it}`?"));
        value.wrong(format!("`{name}` is not a time zone"), fix)
    })
}

#[cfg(test)]
mod tests {
    use super::super::Manifest;
    use super::*;

    fn parse(settings: &str) -> std::result::Result<Manifest, String> {
        let text = format!("[job.backup]\nmemory = '64MiB'\n{settings}");
        Manifest::parse(&text, Path::new("/")).map_err(|error| error.to_string())
    }

    #[test]
    fn a_job_reads_back_as_it_was_written() {
        let all = "time_zone = 'asia/tokyo'\ncpu = 0.5\npriority = 1\ntimeout = '1h'\nretries = 2\n\
                   may_overlap = true\nrequires.zone = 'a'";
        for runtime in ["process.command = ['x']", "container.image = 'x'", "vm = { image = '/x', command = ['x'] }"] {
            for settings in ["", all] {
                let manifest = parse(&format!("schedule = '@daily'\n{runtime}\n{settings}")).unwrap();
                let (name, spec) = manifest.jobs.first_key_value().unwrap();
                assert!(Manifest::write(name, spec).unwrap().contains("[job.backup]"));
            }
        }
    }

    #[test]
    fn a_schedule_that_would_never_run_as_meant_is_refused() {
        let refusal = |settings| parse(&format!("process.command = ['x']\n{settings}")).unwrap_err();
        assert!(refusal("").contains("needs `schedule`"));
        assert!(refusal("schedule = '61 * * * *'").contains("not a schedule"));
        assert!(refusal("schedule = '0 0 30 2 *'").contains("not a schedule"));
        assert!(refusal("schedule = '@daily'\ntime_zone = 'Europe/Berln'").contains("`Europe/Berlin`"));
        assert!(refusal("schedule = '@daily'\nhosts = ['a']").contains("only for applications"));
    }
}
