//! What `apply`, `rollback` and `secret set` share: telling of a plan, and seeing it through.

use anyhow::{Context, Result};
use bourse_control::{Cluster, Connection, Error, Plan, Rollout, View, words};
use bourse_protocol::{AppSpec, Manifest, Program, Role};

use crate::options::Deadline;
use crate::output::{paragraphs, plain, print, print_json, section, wait_aloud};

const LAST_LINES: usize = 10;
const NO_FILES: &str = "hint: it starts in an empty folder, and can read only what every user of the node can. \
                        `files = \"./folder\"` beside `command` ships it a working folder.";

pub fn describe(plan: &Plan) -> String {
    let mut text = plan.goal.map(|goal| format!("the goal becomes {goal}\n")).unwrap_or_default();
    for step in &plan.steps {
        text += &format!("{}: {}\n", step.app, step.effect);
        text.extend(step.differences.iter().chain(&step.notes).map(|line| format!("  {}\n", plain(line))));
    }
    text
}

/// Prints what `plan` would change, and who would lose by it.
pub fn dry_run(plan: &Plan, view: &View, json: bool) -> Result<()> {
    if json {
        return Ok(print_json(
            &serde_json::json!({ "steps": plan.steps, "goal": plan.goal, "losses": plan.losses(view) }),
        )?);
    }
    let losses = section("At today's demand, roughly", plan.losses(view));
    let losses = losses.unwrap_or_else(|| "At today's demand, nobody would lose capacity.".to_owned());
    let parts = [describe(plan).trim_end().to_owned(), losses, "Nothing was changed.".to_owned()];
    Ok(print(&paragraphs(parts.map(Some)))?)
}

/// Waits until a manifest that was published after `before` is live, and says so.
pub async fn see_through(cluster: &Connection, manifest: &Manifest, before: &View, patience: Deadline) -> Result<()> {
    let live = await_live(cluster, manifest, before, &patience, "the manifest").await?;
    Ok(print(&outcome(manifest, &live))?)
}

/// Waits for the same, and confirms the verdicts on its trials. `what` is what the administrator changed.
pub async fn await_live(
    cluster: &Connection,
    manifest: &Manifest,
    before: &View,
    patience: &Deadline,
    what: &str,
) -> Result<View> {
    let (rollout, mut confirmations) = (Rollout::new(&manifest.apps, before), Vec::new());
    let pending = |view: &View| {
        confirmations = rollout.confirmations(view);
        let pending = view.services_pending(&manifest.services)?.or(rollout.pending(view)?);
        Ok(pending.or_else(|| view.schedules_pending(&manifest.jobs)))
    };
    let live = wait_aloud(cluster, patience.deadline, pending).await;
    if !confirmations.is_empty() {
        cluster.publish(confirmations).await.context("the trial is over, but its verdict is not confirmed")?;
    }
    if let Err(Error::RolledBack { app, mut why }) = live {
        // A verdict has no lines of an instance that was still running. Its log may be on its way to the archive.
        for _ in 0..2 {
            if why.last_lines.is_empty() {
                let nodes = before.survey.roster.members().filter(|it| Some(&it.name) == why.node.as_ref());
                let nodes = nodes.filter(|it| it.role == Role::Node).cloned().collect();
                let lines = cluster.logs(&app, nodes, LAST_LINES).await.unwrap_or_default().lines.into_iter();
                why.last_lines =
                    lines.filter(|line| Some(line.instance) == why.instance).map(|line| line.text).collect();
            }
        }
        let has_secrets = manifest.apps.get(&app).is_some_and(|spec| !spec.secrets.is_empty());
        let error = anyhow::Error::from(Error::RolledBack { app, why });
        let reversed = if has_secrets { cluster.confirm_reversals().await? } else { Vec::new() };
        if reversed.is_empty() {
            return Err(error);
        }
        // The secret's other users may have taken up the new value, and are going back too.
        let rollout = Rollout::new(&manifest.apps, &cluster.view().await?);
        _ = wait_aloud(cluster, patience.deadline, |view| rollout.pending(view)).await;
        let reversed: Vec<_> = reversed.iter().map(|name| format!("{name} has its earlier value again")).collect();
        return Err(error.context(reversed.join(", and ")));
    }
    let live = live.map_err(|mut error| {
        if let Error::Failed { app, detail, .. } = &mut error
            && manifest.apps.get(app).is_some_and(has_no_files)
            && has_exited_in_error(detail)
        {
            *detail += &format!("\n{NO_FILES}");
        }
        error
    });
    live.with_context(|| format!("{what} is stored, but is not live"))
}

/// The commonest reason that a command which works in its author's shell fails on a node.
fn has_no_files(spec: &AppSpec) -> bool {
    spec.files.is_none() && matches!(&spec.program, Program::Process(process) if process.user.is_none())
}

/// As a program does that misses a file. Any other failure has a cause of its own.
fn has_exited_in_error(detail: &str) -> bool {
    detail.strip_prefix("it exited with status ").is_some_and(|status| !status.starts_with('0'))
}

fn outcome(manifest: &Manifest, view: &View) -> String {
    let mut text = String::new();
    for app in view.status.apps.iter().filter(|app| manifest.apps.contains_key(&app.name)) {
        text += &match view.status.machine(app.name.as_str()) {
            Some(machine) => format!("{} runs on {}\n", app.name, plain(machine.place())),
            None => format!("{} is live at {}\n", app.name, words::list(&app.hosts)),
        };
        text.extend(app.why.is_some().then(|| format!("  {}\n", plain(app.verdict()))));
    }
    for job in view.status.schedules.iter().filter(|job| manifest.jobs.contains_key(&job.name)) {
        text += &format!("{} next runs at {}\n", job.name, job.next.map_or("no time".to_owned(), words::time));
    }
    if view.survey.roster.dispatchers().is_empty()
        && manifest.all().any(|(_, spec)| spec.job.is_none() && spec.machine.is_none())
    {
        text += "No dispatcher is up, so no request can arrive yet. Start one with `bourse dispatcher`.";
    }
    text
}
