//! The shim's second stage: it confines itself, then becomes the application.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use bourse_protocol::Program;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;

use crate::runtime::environment::Environment;
use crate::runtime::process::sandbox::{Folders, Sandbox};
use crate::runtime::{Launch, MOST_TASKS};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn run(launch: &Launch, cgroups: &[PathBuf], sandbox: &Sandbox) -> Result<Infallible> {
    let Program::Process(spec) = &launch.app.spec.program else { bail!("{} is not a process", launch.app.name) };
    for members in cgroups {
        fs::write(members, "0").with_context(|| format!("cannot join {}", members.display()))?;
    }
    let account = sandbox.account(&launch.app.name, spec.user.as_deref())?;
    let folders = Folders::make(launch, &account)?;
    sandbox.enter(&account, &folders)?;
    // Only now, because a change of user clears it.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    // The daemon does without huge pages, and the application would inherit that.
    _ = prctl::set_thp_disable(false);
    // Unlike the pids controller, this needs no cgroup. It counts all the tasks of the application's user.
    let tasks = getrlimit(Resource::RLIMIT_NPROC)?.0.min(MOST_TASKS.into());
    setrlimit(Resource::RLIMIT_NPROC, tasks, tasks)?;

    let environment = Environment::new(launch, launch.address, &folders.scratch, &folders.mounts);
    let base = [("PATH", &*usable_path()?), ("LANG", "C.UTF-8"), ("USER", &account.name), ("LOGNAME", &account.name)]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let mut words = spec.command.iter().map(|word| environment.expand(word));
    let program = words.next().context("its command is empty")?;
    let variables = environment.variables(base.into(), &spec.env, launch);
    if launch.app.spec.job.is_some() && launch.files.is_none() {
        env::set_current_dir(&folders.scratch)?;
    }
    let error = Command::new(&program).args(words).env_clear().envs(variables).exec();
    if launch.app.spec.job.is_some() {
        eprintln!("bourse: cannot run `{program}` as {account}: {error}");
        // As a shell does.
        std::process::exit(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 });
    }
    Err(error).with_context(|| format!("cannot run `{program}` as {account}"))
}

/// The daemon's search path and then the system's, less what the application may not read.
fn usable_path() -> Result<String> {
    let inherited = env::var_os("PATH").unwrap_or_default();
    let mut usable = Vec::new();
    for folder in env::split_paths(&inherited).chain(env::split_paths(SYSTEM_PATH)) {
        if folder.is_absolute() && !usable.contains(&folder) && fs::read_dir(&folder).is_ok() {
            usable.push(folder);
        }
    }
    Ok(env::join_paths(usable)?.to_string_lossy().into_owned())
}
