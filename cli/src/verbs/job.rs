use anyhow::{Result, ensure};
use bourse_control::{Cluster, Connection, JobState, find_job};
use bourse_mesh::AdminKey;
use jiff::Timestamp;

use crate::attachment::Attachment;
use crate::host::home;
use crate::options::{Contact, Deadline};
use crate::output::{jobs, plain, print, print_json};

/// How many that have ended are listed, unless all are asked for.
const LATEST: usize = 20;

/// List jobs, read their output, or cancel them
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    contact: Contact,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the jobs that are unfinished, and the last few that ended
    #[command(alias = "ls")]
    List {
        /// List all that the nodes remember, as --json does
        #[arg(long, short)]
        all: bool,
    },
    /// Print what a job has written, to standard output and standard error as it did
    Logs {
        /// An id or its start, or the name of a schedule for its latest run
        job: String,
        /// Wait for the job to end, and exit with its code
        #[arg(long, short)]
        follow: bool,
    },
    /// Stop jobs, and wait until they have ended
    Cancel {
        /// Ids or their starts, or the names of schedules for their latest runs
        #[arg(required = true)]
        jobs: Vec<String>,
        #[command(flatten)]
        deadline: Deadline,
    },
}

impl Args {
    pub async fn run(self) -> Result<()> {
        match self.command.unwrap_or(Command::List { all: false }) {
            Command::List { all } => {
                let mut known = self.contact.observe().await?.jobs().await?;
                if self.json {
                    return Ok(print_json(&known)?);
                }
                let mut surplus = known.iter().filter(|job| job.ended.is_some()).count().saturating_sub(LATEST);
                known.retain(|job| {
                    all || job.ended.is_none() || surplus.checked_sub(1).map(|left| surplus = left).is_none()
                });
                let none = || "No jobs yet. Start one with `bourse run -- COMMAND`.".to_owned();
                Ok(print(&jobs::list(&known, Timestamp::now()).unwrap_or_else(none))?)
            }
            Command::Logs { job, follow } => {
                let cluster = Connection { key: AdminKey::load(&home()?).ok(), ..self.contact.observe().await? };
                let known = cluster.jobs().await?;
                let job = find_job(&known, &job)?;
                let attachment =
                    Attachment { cluster: &cluster, jobs: &[(job.id, job.node_id)], calls: Default::default() };
                attachment.watch(follow, self.json).await
            }
            Command::Cancel { jobs, deadline } => {
                let cluster = self.contact.administer().await?;
                let known = cluster.jobs().await?;
                let ids = jobs.iter().map(|job| Ok(find_job(&known, job)?.id)).collect::<Result<_>>()?;
                let ended = cluster.cancel_jobs(&ids, deadline.deadline).await?;
                let lines = ended.iter().map(|job| plain(format!("{}: {}", job.id, job.standing())) + "\n");
                if self.json { print_json(&ended) } else { print(&lines.collect::<String>()) }?;
                let unreached = ended.iter().any(|job| job.state == JobState::Unknown && job.ended.is_none());
                ensure!(!unreached, "a job on a node that does not answer cannot be cancelled; try again later");
                Ok(())
            }
        }
    }
}
