//! The table that says what an instance runs.

use std::collections::BTreeMap;
use std::path::Path;

use super::reader::{Result, Table, Value};
use super::storage;
use super::supplies;
use crate::{AppSpec, ContainerSpec, Mib, ProcessSpec, Program, VmSpec};

struct Runtime {
    /// Also one of an application's keys.
    name: &'static str,
    keys: &'static [&'static str],
    /// A job listens on no port.
    job_keys: &'static [&'static str],
    read: fn(&Table, &Path) -> Result<Program>,
}

const PROCESS_KEYS: &[&str] = &["command", "env", "files", "include", "user", "mounts"];
const RUNTIMES: &[Runtime] = &[
    Runtime { name: "process", keys: PROCESS_KEYS, job_keys: PROCESS_KEYS, read: process },
    Runtime {
        name: "container",
        keys: &["image", "port", "command", "env", "files", "include", "user", "mounts", "scratch"],
        job_keys: &["image", "command", "env", "files", "include", "user", "mounts", "scratch"],
        read: container,
    },
    Runtime {
        name: "vm",
        keys: &["image", "kernel", "initrd", "cmdline", "port", "disk", "user_data", "env", "resume"],
        job_keys: &["image", "kernel", "initrd", "cmdline", "disk", "user_data", "env", "command"],
        read: vm,
    },
];

const MAX_ARGUMENTS: usize = 1000;
const MAX_VARIABLES: usize = 1000;
const MAX_IMAGE_NAME: usize = 512;

/// An application with all that its runtime's table says, and every other setting at its default.
pub(super) fn read(app: &Table, folder: &Path) -> Result<AppSpec> {
    read_with(app, folder, |runtime| runtime.keys)
}

pub(super) fn read_for_job(job: &Table, folder: &Path) -> Result<AppSpec> {
    read_with(job, folder, |runtime| runtime.job_keys)
}

fn read_with(app: &Table, folder: &Path, keys: fn(&Runtime) -> &'static [&'static str]) -> Result<AppSpec> {
    app.at_most_one(RUNTIMES.iter().map(|runtime| runtime.name))?;
    let (runtime, value) =
        RUNTIMES.iter().find_map(|runtime| Some((runtime, app.get_if_known(runtime.name)?))).ok_or_else(|| {
            app.lacks(
                "something to run",
                "add a line like `process = { command = [\"./server\"] }`, or a `container` or `vm`",
            )
        })?;
    let table = value.table(keys(runtime))?;
    let program = (runtime.read)(&table, folder)?;
    let (files, include) = supplies::files(&table, folder)?;
    Ok(AppSpec { files, include, secrets: supplies::secrets(&table)?, ..AppSpec::new(Mib(0), program) })
}

/// The runtime whose table takes `key`.
pub(super) fn runtime_with(key: &str) -> Option<&'static str> {
    RUNTIMES.iter().find(|runtime| runtime.keys.contains(&key)).map(|runtime| runtime.name)
}

fn process(table: &Table, _folder: &Path) -> Result<Program> {
    Ok(Program::Process(ProcessSpec {
        command: command(table.require("command", "[\"python3\", \"server.py\"]")?)?,
        env: table.read("env", env)?.unwrap_or_default(),
        user: table.read("user", user)?,
        mounts: table.read("mounts", storage::mount_names)?.unwrap_or_default(),
    }))
}

fn container(table: &Table, _folder: &Path) -> Result<Program> {
    let mounts = table.read("mounts", storage::mount_points)?.unwrap_or_default();
    Ok(Program::Container(ContainerSpec {
        image: image(table.require("image", "\"api:1.4\"")?)?,
        port: port(table, "8080")?,
        command: table.read("command", command)?,
        env: table.read("env", env)?.unwrap_or_default(),
        user: table.read("user", user)?,
        scratch: table.read("scratch", |value| storage::scratch(value, &mounts))?.unwrap_or_default(),
        mounts,
    }))
}

fn port(table: &Table, example: &str) -> Result<u16> {
    if table.takes("port") { table.require("port", example)?.whole(1..=u16::MAX) } else { Ok(0) }
}

fn image(value: Value) -> Result<String> {
    let image = value.text()?.trim();
    let is_word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c))
    };
    if image.len() > MAX_IMAGE_NAME || !image.split('/').all(is_word) {
        let fix = "write it as you would for `docker pull`, like `api:1.4` or `registry.example.org/team/api:1.4`";
        return Err(value.wrong(format!("`{image}` is not the name of an image"), fix));
    }
    Ok(image.to_owned())
}

fn user(value: Value) -> Result<String> {
    let user = value.scalar()?.trim().to_owned();
    if user.is_empty() || !user.chars().all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c)) {
        return Err(value.wrong(format!("`{user}` is not a user"), "write a name or a number, or `USER:GROUP`"));
    }
    Ok(user)
}

fn command(value: Value) -> Result<Vec<String>> {
    let words = value.items(MAX_ARGUMENTS)?.into_iter().map(Value::scalar).collect::<Result<Vec<_>>>()?;
    if words[0].trim().is_empty() {
        return Err(value.wrong("`command` names no program", "start it with the program to run"));
    }
    if !value.is_list() && words[0].contains(char::is_whitespace) {
        let split: Vec<_> = words[0].split_whitespace().collect();
        let fix = format!("write `command = {split:?}`, or `[\"sh\", \"-c\", \"...\"]` for a shell");
        return Err(value.wrong("`command` must be a list of the program and its arguments", fix));
    }
    Ok(words)
}

fn env(value: Value) -> Result<BTreeMap<String, String>> {
    let variable = |entry: Value| match entry.key() {
        name @ ("HOST" | "PORT") => {
            Err(entry.wrong_key(format!("the node sets `{name}`"), "remove it, and listen on $HOST:$PORT"))
        }
        name if name.is_empty() || name.contains(|c: char| c == '=' || c.is_control() || c.is_whitespace()) => {
            Err(entry.wrong_key(format!("`{name}` cannot name a variable"), "use letters, digits and `_`"))
        }
        _ if entry.is_table() => Ok(None),
        name => Ok(Some((name.to_owned(), entry.scalar()?))),
    };
    value.entries(MAX_VARIABLES)?.into_iter().map(variable).filter_map(Result::transpose).collect()
}

fn vm(table: &Table, folder: &Path) -> Result<Program> {
    let guest = guest(table, folder)?;
    if let (None, Some(stray)) = (&guest.image, table.get("disk").or(table.get("user_data")).or(table.get("env"))) {
        return Err(stray.wrong_key(format!("`{}` needs an `image`", stray.key()), "add one, or remove this"));
    }
    Ok(Program::Vm(guest))
}

/// What a machine and an application's VM have in common.
pub(super) fn guest(table: &Table, folder: &Path) -> Result<VmSpec> {
    let path = |key| table.read(key, |value| supplies::source(value, folder));
    let (image, kernel) = (path("image")?, path("kernel")?);
    // A machine may have its disk already.
    if image.is_none() && kernel.is_none() && !table.takes("cpus") {
        return Err(table.lacks("something to boot", "add `image = \"./disk.qcow2\"`, or `kernel` and `initrd`"));
    }
    if let (None, Some(stray)) = (&kernel, table.get("initrd").or(table.get("cmdline"))) {
        return Err(stray.wrong_key(format!("`{}` needs a `kernel`", stray.key()), "add one, or remove this"));
    }
    Ok(VmSpec {
        image,
        kernel,
        initrd: path("initrd")?,
        cmdline: table.read("cmdline", cmdline)?,
        port: port(table, "80")?,
        disk: table.read("disk", Value::memory)?,
        user_data: table.read("user_data", user_data)?,
        env: table.read("env", env)?.unwrap_or_default(),
        resume: table.get_if_known("resume").map(Value::flag).transpose()?.unwrap_or_default(),
        command: table.takes("command").then(|| command(table.require("command", "[\"backup\"]")?)).transpose()?,
    })
}

fn cmdline(value: Value) -> Result<String> {
    let line = value.text()?.lines().collect::<Vec<_>>().join(" ").replace('\t', " ");
    if line.contains(char::is_control) {
        return Err(value.wrong("`cmdline` cannot hold a control character", "remove it"));
    }
    Ok(line)
}

/// cloud-init tells the kind of user data by its first line, and silently ignores what it does not know.
fn user_data(value: Value) -> Result<String> {
    let text = value.text()?.trim_start().replace("\r\n", "\n");
    if !text.starts_with('#') && !text.to_ascii_lowercase().starts_with("content-type:") {
        let fix = "give the text itself, and start it with `#cloud-config` or `#!/bin/sh`";
        return Err(value.wrong("cloud-init would ignore this `user_data`", fix));
    }
    Ok(text)
}
