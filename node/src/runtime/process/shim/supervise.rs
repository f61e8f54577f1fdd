//! The shim's first stage: it waits for the application, and lets no descendant outlive it.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{fs, io, thread};

use anyhow::Result;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, setsid};
use tokio::signal::unix::{self, SignalKind, signal};

use super::{PID, POLL};
use crate::jobs::output::Recorder;
use crate::runtime::process::tree;
use crate::runtime::{Ending, GRACE, Launch, log};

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
        how = ending_of(application, &mut child_ended) => eprintln!("{}", serde_json::to_string(&how)?),
        _ = told_to_stop.recv() => {
            let _ = killpg(application, Signal::SIGTERM);
            let _ = tokio::time::timeout(GRACE, ending_of(application, &mut child_ended)).await;
            eprintln!("its shim was told to stop");
        }
    }
    // No fork can outrun a signal to a group, as it can a search.
    let _ = killpg(application, Signal::SIGKILL);
    kill_the_rest().await;
    recorders.into_iter().for_each(|recorder| _ = recorder.join());
    Ok(())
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

/// Reaps every child, orphans included, until `application` ends.
async fn ending_of(application: Pid, child_ended: &mut unix::Signal) -> Ending {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Exited(pid, code)) if pid == application => return Ending::Exited(code),
            Ok(WaitStatus::Signaled(pid, by, _)) if pid == application => return Ending::Killed(by as i32),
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
