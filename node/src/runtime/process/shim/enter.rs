//! The shim's second stage: it confines itself, then becomes the application.

use std::convert::Infallible;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use bourse_protocol::Program;
use nix::sys::prctl;
use nix::sys::signal::Signal;

use crate::runtime::Launch;

pub fn run(launch: &Launch, cgroups: &[PathBuf]) -> Result<Infallible> {
    let Program::Process(spec) = &launch.app.spec.program else { bail!("{} is not a process", launch.app.name) };
    for members in cgroups {
        fs::write(members, "0").with_context(|| format!("cannot join {}", members.display()))?;
    }
    let scratch = launch.dir.join("scratch");
    fs::create_dir(&scratch)?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;

    let (host, port) = (launch.address.ip().to_string(), launch.address.port().to_string());
    // So that a program that takes its address as an argument needs no shell.
    let mut words = spec.command.iter().map(|word| expand(&expand(word, "HOST", &host), "PORT", &port));
    let program = words.next().context("its command is empty")?;
    let error = Command::new(&program)
        .args(words)
        .current_dir(&scratch)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .envs([("HOME", &scratch), ("TMPDIR", &scratch)])
        .env("LANG", "C.UTF-8")
        .envs(&spec.env)
        .envs([("HOST", &host), ("PORT", &port)])
        .envs([("BOURSE_APP", launch.app.name.to_string()), ("BOURSE_INSTANCE", launch.id.to_string())])
        .exec();
    Err(error).with_context(|| format!("cannot run `{program}`"))
}

/// Replaces `${NAME}` and `$NAME`, but not the start of a longer name such as `$HOSTNAME`.
fn expand(word: &str, name: &str, value: &str) -> String {
    let word = word.replace(&format!("${{{name}}}"), value);
    let bare = format!("${name}");
    let mut pieces = word.split(&bare);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |done, rest| {
        let goes_on = rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
        done + if goes_on { &bare } else { value } + rest
    })
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn only_whole_names_are_expanded() {
        assert_eq!(expand("--bind=$HOST:80,${HOST}x", "HOST", "::1"), "--bind=::1:80,::1x");
        assert_eq!(expand("$HOSTNAME $HOST_A $PORT", "HOST", "::1"), "$HOSTNAME $HOST_A $PORT");
    }
}
