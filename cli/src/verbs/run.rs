use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bourse_control::{Cargo, Cluster, Connection, Error, View, check_secret, parse_priority};
use bourse_protocol::{
    AppSpec, ContainerSpec, Cores, Job, JobId, JobTerms, Mib, Priority, ProcessSpec, Program, SecretName, VmSpec,
    Worth, cbor, mount_label,
};
use jiff::Timestamp;

use crate::attachment::Attachment;
use crate::exit::Refusal;
use crate::options::{Contact, duration};
use crate::output::{TransferBar, plain, print, print_json, wait_aloud};
use crate::signals;

/// For a job that only a sleeping node can run.
const WAKE_DEADLINE: Duration = Duration::from_secs(600);
const USUAL_MEMORY: Mib = Mib(256);
/// A job is refused, sooner than be given less than this unasked.
const LEAST_DEFAULT_MEMORY: Mib = Mib(16);

/// Run a command on the cluster, stream its output and exit with its code
///
/// It has the CPU that requests leave idle. Ctrl-C cancels it. If it does not exit by itself, the code is 124 for a
/// timeout, 128 plus the number of a signal, and 125 if it could not start or its outcome is unknown.
#[derive(clap::Args)]
pub struct Args {
    /// The cores to set aside; it may use more while they are idle [default: 1, or the largest node's]
    #[arg(long, value_name = "CORES", value_parser = cores)]
    cpu: Option<Cores>,
    /// It is killed if it uses more [default: 256MiB, or the most that a node has beside its minimums]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Mib>,
    /// The value of a core-second of its work, beside the applications' priorities
    #[arg(long, default_value_t = JobTerms::PRIORITY, value_parser = parse_priority)]
    priority: Priority,
    /// Stop an attempt that has run for this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// Try again up to N times if it fails or its node dies. It may then run twice
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=i64::from(JobTerms::MOST_RETRIES)))]
    retries: u32,
    /// Run N of them, each with its own $BOURSE_JOB_INDEX from 0
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=i64::from(Job::MOST_IN_A_GROUP)))]
    count: u32,
    /// Print its id and return, once a node has stored it
    #[arg(long, short)]
    detach: bool,
    /// Print the ids as JSON
    #[arg(long, requires = "detach")]
    json: bool,
    /// Set a variable; a name alone passes on this shell's value
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Set a variable to a secret's value
    #[arg(long, value_name = "NAME=SECRET", value_parser = secret)]
    secret: Vec<(String, SecretName)>,
    /// Ship a folder, which becomes its working folder
    #[arg(long, value_name = "DIR", conflicts_with = "guest")]
    files: Option<PathBuf>,
    /// Give it shared storage, at $BOURSE_MOUNT_NAME
    #[arg(long, value_name = "NAME", conflicts_with = "guest")]
    mount: Vec<String>,
    /// Run it only on a node with this label
    #[arg(long, value_name = "KEY=VALUE", value_parser = super::node::label)]
    require: Vec<(String, String)>,
    /// Run it in a container of this image
    #[arg(long, conflicts_with = "guest", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// Run it in a VM, booted from this qcow2 image with cloud-init
    #[arg(long, value_name = "FILE", group = "guest")]
    vm: Option<PathBuf>,
    /// Run it in a VM, booted from this kernel
    #[arg(long, value_name = "FILE", group = "guest", requires = "initrd", conflicts_with_all = ["env", "secret"])]
    kernel: Option<PathBuf>,
    /// With --kernel; its init must run $bourse_job
    #[arg(long, value_name = "FILE", requires = "kernel")]
    initrd: Option<PathBuf>,
    #[command(flatten)]
    contact: Contact,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "image")]
    command: Vec<String>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let mut spec = self.spec().with_context(|| Refusal("cannot run that".to_owned()))?;
        let cluster = self.contact.administer().await?;
        let mut view = cluster.view().await?;
        self.fill_in_size(&mut spec, &view);
        if let Some(why) = view.unplaceable(&spec) {
            return Err(Error::JobUnplaceable(why).into());
        }
        if let Some(sleeper) = view.only_sleeper_for(&spec) {
            cluster.publish(Vec::from_iter(view.summons(sleeper))).await?;
            view = wait_aloud(&cluster, WAKE_DEADLINE, |view| Ok(view.wake_pending(sleeper))).await?;
        }
        if supply(&cluster, &mut spec, &view).await? {
            view = cluster.view().await?;
        }

        let submitted = Timestamp::now();
        let job = |index| Job {
            id: JobId(rand::random()),
            name: None,
            index,
            count: self.count,
            submitted,
            spec: spec.clone(),
        };
        let orders = view.place_jobs((0..self.count).map(job).collect())?;
        // From here on a signal must cancel what may have been accepted.
        let interrupted = if self.detach { None } else { Some(signals::ending()?) };
        let calls = cluster.submit_jobs(&orders, &view.survey.roster).await?;
        let jobs: Vec<_> = orders.iter().map(|order| (order.job.id, order.node)).collect();
        let ids = || jobs.iter().map(|(id, _)| id.to_string());
        match interrupted {
            Some(interrupted) => Attachment { cluster: &cluster, jobs: &jobs, calls }.see_through(interrupted).await,
            None if self.json => Ok(print_json(&serde_json::json!({ "jobs": ids().collect::<Vec<_>>() }))?),
            None => Ok(print(&ids().collect::<Vec<_>>().join("\n"))?),
        }
    }

    /// Raises what was not asked for to the usual, or to the most that some node could give.
    fn fill_in_size(&self, spec: &mut AppSpec, view: &View) {
        if self.memory.is_none() {
            spec.memory = view.largest_job_memory(spec).map_or(USUAL_MEMORY, |most| most.min(USUAL_MEMORY));
            spec.max_memory = spec.memory;
        }
        let (usual, largest) = (JobTerms::default().cpu, view.largest_job_cpu(spec));
        let cpu = self.cpu.or(largest.filter(|largest| *largest < usual)).unwrap_or(usual);
        spec.job.iter_mut().for_each(|terms| terms.cpu = cpu);
    }

    /// With the least CPU and memory, unless they were asked for.
    fn spec(&self) -> Result<AppSpec> {
        ensure!(self.command.first().is_none_or(|program| !program.trim().is_empty()), "the command names no program");
        ensure!(self.timeout != Some(Duration::ZERO), "a timeout of nothing would stop it at once");
        let cpu = self.cpu.unwrap_or(JobTerms::LEAST_CPU);
        let (command, env) = (self.command.clone(), self.env.iter().cloned().collect());
        let absolute = |path: &Option<PathBuf>| path.as_ref().map(std::path::absolute).transpose();
        let program = if let Some(image) = self.image.clone() {
            let mounts = self.mount.iter().map(|name| (name.clone(), PathBuf::from("/mnt").join(name))).collect();
            let command = (!command.is_empty()).then_some(command);
            // Nothing that a job writes is expected to last, so it may write anywhere.
            Program::Container(ContainerSpec {
                image,
                command,
                env,
                mounts,
                scratch: ["/".into()].into(),
                ..ContainerSpec::default()
            })
        } else if self.vm.is_some() || self.kernel.is_some() {
            let (image, kernel, initrd) = (absolute(&self.vm)?, absolute(&self.kernel)?, absolute(&self.initrd)?);
            Program::Vm(VmSpec { image, kernel, initrd, env, command: Some(command), ..VmSpec::default() })
        } else {
            Program::Process(ProcessSpec { command, env, user: None, mounts: self.mount.iter().cloned().collect() })
        };
        let spec = AppSpec {
            worth: Worth::Priority(self.priority),
            requires: self.require.iter().cloned().chain(self.mount.iter().map(|name| mount_label(name))).collect(),
            job: Some(JobTerms { cpu, timeout: self.timeout, retries: self.retries, ..JobTerms::default() }),
            files: absolute(&self.files)?,
            secrets: self.secret.iter().cloned().collect(),
            ..AppSpec::new(self.memory.unwrap_or(LEAST_DEFAULT_MEMORY), program)
        };
        let (size, most) = (cbor::encode(&spec).len(), Job::MAX_BYTES / 2);
        ensure!(size <= most, "its command and variables are more than {} KiB; ship them with --files", most >> 10);
        ensure!(size * self.count as usize <= 64 * most, "its command and variables are too large for so many jobs");
        Ok(spec)
    }
}

/// Checks its secrets and ships its files. Says whether there were any files, which may have taken a while.
async fn supply(cluster: &Connection, spec: &mut AppSpec, view: &View) -> Result<bool> {
    if !spec.secrets.is_empty() {
        let known = cluster.client.secrets().await.map_err(Error::from)?;
        spec.secrets.values().try_for_each(|name| check_secret(name, &known))?;
    }
    if spec.files.is_none() && spec.program.images_mut().is_empty() {
        return Ok(false);
    }
    let bar = TransferBar::start();
    let cargo = Cargo::of([spec], |source, step| bar.show(source, step))?;
    cargo.omissions().iter().for_each(|line| eprintln!("bourse: {}", plain(line)));
    cargo.ship(cluster, &view.survey.roster, move |source, step| bar.show(source, step)).await?;
    Ok(true)
}

fn cores(text: &str) -> Result<Cores> {
    let cores = text.trim().parse().ok().filter(|cores| (JobTerms::LEAST_CPU.0..=1e6).contains(cores));
    cores
        .map(Cores)
        .with_context(|| format!("write a number of cores from {}, such as 2 or 0.5", JobTerms::LEAST_CPU.0))
}

fn variable(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.to_owned())));
    if name.is_empty() || name.contains(|c: char| c.is_control() || c.is_whitespace()) {
        bail!("a variable's name has letters, digits and `_`");
    }
    Ok((
        name.to_owned(),
        value.or_else(|| std::env::var(name).ok()).with_context(|| format!("{name} is not set here"))?,
    ))
}

fn secret(text: &str) -> Result<(String, SecretName)> {
    ensure!(text.contains('='), "write the variable and the secret, like DB_PASSWORD=shop-db");
    let (name, secret) = variable(text)?;
    Ok((name, secret.parse()?))
}
