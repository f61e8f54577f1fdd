//! Exit codes, so that a script can tell failures apart. `clap` itself exits with 2 on a bad command line.

use std::process::ExitCode;
use std::{fmt, io};

use bourse_control::Error;
use bourse_mesh::Error::{BadAddress, BadName, Exists, Unspecified};
use bourse_protocol::ManifestError;

use crate::output::note;

pub const HELP: &str = "Exit codes: 0 done, 1 failed, 2 bad command line, 3 refused and nothing changed, \
                        4 could not use the cluster, 5 deadline passed.";

const BAD_COMMAND_LINE: u8 = 2;
const REFUSED: u8 = 3;
const NO_CLUSTER: u8 = 4;
const DEADLINE: u8 = 5;
const JOB_LOST: u8 = 125;

/// An error, or the context of one, that came before anything was changed.
#[derive(Debug)]
pub struct Refusal(pub String);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Ends the command with this code, and nothing more to say.
#[derive(Debug)]
pub struct Code(pub u8);

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {}", self.0)
    }
}

impl std::error::Error for Code {}

/// Prints an error, and returns its code.
pub fn report(error: &anyhow::Error) -> ExitCode {
    if let Some(Code(code)) = error.downcast_ref() {
        return (*code).into();
    }
    // The reader, such as `head`, has all that it wants.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    format!("error: {error:#}").lines().for_each(note);
    match error.downcast_ref() {
        Some(Error::Failed { .. } | Error::RolledBack { .. } | Error::Superseded(_) | Error::Undrained(_)) => {
            ExitCode::FAILURE
        }
        Some(Error::JobLost(_)) => JOB_LOST.into(),
        Some(Error::Mesh(BadAddress(_))) => BAD_COMMAND_LINE.into(),
        Some(Error::NotMoved { .. }) => ExitCode::FAILURE,
        Some(Error::Mesh(_)) => NO_CLUSTER.into(),
        Some(Error::Deadline { .. }) => DEADLINE.into(),
        Some(_) => REFUSED.into(),
        None if error.is::<ManifestError>() || error.is::<Refusal>() => REFUSED.into(),
        None => match error.downcast_ref() {
            Some(BadAddress(_) | BadName(_) | Unspecified(_)) => BAD_COMMAND_LINE.into(),
            Some(Exists(_)) => REFUSED.into(),
            Some(error) if shuts_out(error) => NO_CLUSTER.into(),
            _ => ExitCode::FAILURE,
        },
    }
}

/// As against trouble on this machine, such as a port that is taken.
fn shuts_out(error: &bourse_mesh::Error) -> bool {
    use bourse_mesh::Error::{
        BadCredential, Connection, NoCredential, Refused, ReplacedToken, Unreachable, WrongToken,
    };
    matches!(
        error,
        NoCredential { .. }
            | BadCredential { .. }
            | Unreachable { .. }
            | WrongToken(_)
            | ReplacedToken(_)
            | Connection(_)
            | Refused(_)
    )
}
