//! The shim's first stage: it waits for the application, and lets no descendant outlive it.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{fs, io, thread};

use anyhow::Result;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, setsid};
use procfs::process::Process;
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::time::timeout;

use super::{PID, POLL};
use crate::jobs::output::Recorder;
use crate::runtime::{Ending, GRACE, Launch, listeners, log, orphans, tree};

pub async fn run(launch: &Launch, mut enter: Command) -> Result<()> {
    setsid()?;
    prctl::set_name(c"bourse-shim")?;
    prctl::set_child_subreaper(true)?;
    let mut told_to_stop = signal(SignalKind::terminate())?;
    let mut child_ended = signal(SignalKind::child())?;
    fs::write(launch.dir.join(PID), Pid::this().to_string())?;

    let recorders = record(launch, enter.process_group(0).stdin(Stdio::null()))?;
    let application = Pid::from_raw(enter.spawn()?.id().cast_signed());
    drop(enter);

    tokio::select! {
        how = ending_of(Some(application), &mut child_ended) => say(&serde_json::to_string(&explain(how, launch))?),
        _ = told_to_stop.recv() => {
            let _ = kill(application, Signal::SIGTERM);
            if timeout(GRACE, ending_of(Some(application), &mut child_ended)).await.is_err() {
                let _ = kill(application, Signal::SIGKILL);
                let _ = timeout(GRACE, ending_of(Some(application), &mut child_ended)).await;
            }
            tokio::select! {
                biased;
                _ = ending_of(None, &mut child_ended) => {}
                _ = orphans::stop(Pid::this(), Signal::SIGTERM) => {}
            }
            say("its shim was told to stop");
        }
    }
    // No fork can outrun a signal to a group, as it can a search.
    let _ = killpg(application, Signal::SIGKILL);
    kill_the_rest().await;
    recorders.into_iter().for_each(|recorder| _ = recorder.join());
    Ok(())
}

/// Tells the daemon how the application ended. Unlike `eprintln`, it does not panic on a full disk.
fn say(words: &str) {
    let _ = writeln!(io::stderr(), "{words}");
}

/// A server that ends well and leaves other processes behind has made itself a daemon.
fn explain(how: Ending, launch: &Launch) -> Ending {
    if how != Ending::Exited(0) || launch.app.spec.job.is_some() {
        return how;
    }
    // At once, since a health check that one of them passed would announce an instance that has ended.
    let orphans = Process::myself().and_then(|shim| shim.task_main_thread()?.children()).unwrap_or_default();
    for orphan in orphans {
        let _ = kill(Pid::from_raw(orphan.cast_signed()), Signal::SIGSTOP);
    }
    let place = match listeners::of(&tree::descendants(Pid::this())) {
        None => return how,
        Some(listeners) if listeners.is_empty() => String::new(),
        Some(listeners) => format!(", where it listened on {}", listeners::addresses(&listeners)),
    };
    Ending::Other(format!("it went into the background{place}; run it in the foreground"))
}

/// Gives `command` pipes for its output, and starts the threads that empty them. Only a job's two streams are kept apart.
fn record(launch: &Launch, command: &mut Command) -> Result<Vec<thread::JoinHandle<()>>> {
    let (output, writer) = io::pipe()?;
    let Some([stdout, stderr]) = Recorder::pair(launch)? else {
        command.stdout(writer.try_clone()?).stderr(writer);
        let (log, mask) = (launch.log(), launch.secret_env.mask());
        return Ok(vec![thread::spawn(move || log::record(output, &log, mask))]);
    };
    let (errors, error_writer) = io::pipe()?;
    command.stdout(writer).stderr(error_writer);
    Ok(vec![thread::spawn(move || stdout.record(output)), thread::spawn(move || stderr.record(errors))])
}

/// Reaps every child, orphans included, until `application` ends or there are none.
async fn ending_of(application: Option<Pid>, child_ended: &mut unix::Signal) -> Ending {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Exited(pid, code)) if Some(pid) == application => return Ending::Exited(code),
            Ok(WaitStatus::Signaled(pid, by, _)) if Some(pid) == application => return Ending::Killed(by as i32),
            Ok(WaitStatus::StillAlive) => drop(child_ended.recv().await),
            Ok(_) => {}
            Err(error) => return Ending::Other(format!("it was lost: {error}")),
        }
    }
}

async fn kill_the_rest() {
    // Orphans become this process's children, so when it has none the tree is empty.
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::WNOHANG)) {
        if status == WaitStatus::StillAlive {
            for pid in tree::descendants(Pid::this()) {
                let _ = kill(pid, Signal::SIGKILL);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
