use std::path::PathBuf;
use std::time::Duration;

use bourse_protocol::{AppName, ManifestError, Mib, Priority, SecretName};

use crate::Rollback;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Mesh(#[from] bourse_mesh::Error),
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error("there is no application `{name}`; {}", match likely {
        Some(likely) => format!("did you mean `{likely}`?"),
        None => "`bourse status` lists them".to_owned(),
    })]
    NoSuchApp { name: String, likely: Option<String> },
    #[error("there is no node `{0}`; `bourse status` lists them")]
    NoSuchNode(String),
    #[error("several nodes are named `{name}`; name one of {}", choices.join(", "))]
    AmbiguousNode { name: String, choices: Vec<String> },
    #[error("`{0}` is not a priority; use a number from {least} to {most}", least = Priority::RANGE.start(), most = Priority::RANGE.end())]
    BadPriority(String),
    #[error("there is no secret `{name}`; {fix}")]
    NoSuchSecret { name: SecretName, fix: String },
    #[error("the secret `{name}` is used by {users}; take it out of the manifest first")]
    SecretInUse { name: SecretName, users: String },
    #[error(transparent)]
    Files(#[from] bourse_store::Error),
    #[error("cannot ship {}, so nothing was changed: {cause}", what.display())]
    Unshipped { what: PathBuf, cause: bourse_store::Error },
    #[error(transparent)]
    Unwritable(#[from] bourse_protocol::Unwritable),
    #[error("{}: {why}", folder.display())]
    Backup { folder: PathBuf, why: String },
    #[error("only an empty cluster can be restored to, and this one has {0}")]
    NotEmpty(String),
    #[error(
        "no dispatcher took the certificate for {0}, so nothing else was restored; start one with the same `--acme` as before, or add --without-certificates"
    )]
    CertificatesNotTaken(String),
    #[error("this connection cannot change the cluster, since it has no admin key")]
    ReadOnly,
    #[error("no node can run {app}: {why}")]
    Unplaceable { app: AppName, why: String },
    #[error("cannot reserve that for {app}: {why}")]
    CannotReserve { app: AppName, why: String },
    #[error("{app} failed to start on {node}: {detail}")]
    Failed { app: AppName, node: String, detail: String },
    #[error("{app} was rolled back, as {why}{}", why.last_lines.iter().map(|line| format!("\n  {line}")).collect::<String>())]
    RolledBack { app: AppName, why: Box<Rollback> },
    #[error("{app} has {wanted} to go back to; `bourse history {app}` lists its versions")]
    NoSuchVersion { app: AppName, wanted: String },
    #[error("not all that {node} serves would fit elsewhere: {}", misfits.join("; "))]
    WouldNotFit { node: String, misfits: Vec<String> },
    #[error("{node} cannot be woken: {why}")]
    Unwakeable { node: String, why: String },
    #[error("someone has undrained {0} meanwhile")]
    Undrained(String),
    #[error("{name} is needed by {users}; take it out of their `needs`, or remove them first")]
    ServiceInUse { name: AppName, users: String },
    #[error("{app} needs no release: {why}")]
    NotStuck { app: AppName, why: String },
    #[error("no node can run the job: {0}")]
    JobUnplaceable(String),
    #[error("{node} refused: {why}")]
    JobRefused { node: String, why: String },
    #[error("{0}")]
    JobLost(String),
    #[error("there is no job `{0}`; `bourse job list --all` has those that the nodes remember")]
    NoSuchJob(String),
    #[error("the ids of several jobs start with `{0}`; give more of it")]
    AmbiguousJob(String),
    #[error("cannot move {app}: {why}")]
    CannotMove { app: AppName, why: String },
    #[error("{app} stays on {node}: {why}")]
    NotMoved { app: AppName, node: String, why: String },
    #[error("the disk of the removed machine {0} is kept; `bourse remove {0} --delete-disk` deletes it")]
    DiskKept(AppName),
    #[error("the disk of {app} cannot grow by {more}: {why}")]
    CannotGrow { app: AppName, more: Mib, why: String },
    #[error(
        "{0} may still be making its disk from a backup, which this would replace; wait until it runs, or restore it again"
    )]
    Restoring(AppName),
    #[error("someone else changed or removed {0} meanwhile")]
    Superseded(AppName),
    #[error("gave up after {}s, still waiting for {waiting_for}", after.as_secs())]
    Deadline { after: Duration, waiting_for: String },
}
