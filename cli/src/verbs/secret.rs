use anyhow::{Context, Result, bail};
use bourse_control::{Cluster, Plan, remove_secret, set_secret, users_of, words};
use bourse_protocol::{AppName, Change, Manifest, SecretInfo, SecretName, SecretValue};
use serde::Serialize;

use crate::exit::Refusal;
use crate::input::read_hidden;
use crate::options::{Contact, Deadline};
use crate::output::{cell, print, print_json, table};
use crate::rollout::await_live;

/// Keep values that manifests name as `{ secret = "NAME" }`
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set a secret from standard input, and wait until its users have restarted with it
    ///
    /// The new value is tried as a new version is, and is taken back if any application fails with it.
    Set {
        /// The secret's name
        name: SecretName,
        /// Taken only to be refused without being repeated.
        #[arg(hide = true)]
        value: Option<String>,
        /// Return once the cluster has stored it
        #[arg(long)]
        detach: bool,
        /// Keep the value even if its users fail with it, as they may until a second secret is set too
        #[arg(long)]
        no_trial: bool,
        #[command(flatten)]
        deadline: Deadline,
        #[command(flatten)]
        contact: Contact,
    },
    /// List the secrets' names, and who uses them
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        contact: Contact,
    },
    /// Remove a secret that no application names
    Remove {
        /// The secret's name
        name: SecretName,
        #[command(flatten)]
        contact: Contact,
    },
}

impl Args {
    pub async fn run(self) -> Result<()> {
        match self.action {
            Action::Set { name, value: Some(_), .. } => bail!(Refusal(format!(
                "other users can read a command line; `bourse secret set {name}` asks for the value, or reads a pipe"
            ))),
            Action::Set { name, detach, no_trial, deadline, contact, .. } => {
                set(&contact, name, !no_trial, (!detach).then_some(deadline)).await
            }
            Action::List { json, contact } => list(&contact, json).await,
            Action::Remove { name, contact } => remove(&contact, name).await,
        }
    }
}

async fn set(contact: &Contact, name: SecretName, on_trial: bool, patience: Option<Deadline>) -> Result<()> {
    let value = read_value(&name).with_context(|| Refusal(format!("{name} was not set")))?;
    let cluster = contact.administer().await?;
    cluster.settled_secrets().await?;
    let before = cluster.view().await?;
    let (plan, users) = Plan::for_secrets(vec![set_secret(name.clone(), value)], &before, on_trial);
    let is_tried = plan.changes.iter().any(|change| matches!(change, Change::SetFallback { .. }));
    cluster.publish(plan.changes).await?;
    print(&format!("{name} is set{}.", if is_tried { ", and on trial" } else { "" })).ok();

    let Some(patience) = patience.filter(|_| !plan.steps.is_empty()) else { return Ok(()) };
    // A schedule has no instance to wait for.
    let running = Manifest::of(users.services.into_iter().chain(users.apps));
    await_live(&cluster, &running, &before, &patience, "the secret").await?;
    let names: Vec<_> = plan.steps.iter().map(|step| step.app.as_str()).collect();
    Ok(print(&format!("It is live in {}.", words::list(&names)))?)
}

fn read_value(name: &SecretName) -> Result<SecretValue> {
    let bytes = read_hidden(&format!("The value of {name}"), 2 * SecretValue::MAX_BYTES)?;
    Ok(SecretValue::from_input(&bytes)?)
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    secret: SecretInfo,
    used_by: Vec<AppName>,
}

async fn list(contact: &Contact, json: bool) -> Result<()> {
    let client = contact.connect().await?;
    let catalogue = client.survey().await?.catalogue;
    let listed = |secret: SecretInfo| Listed { used_by: users_of(&catalogue, &secret.name), secret };
    let secrets: Vec<_> = client.secrets().await?.into_iter().map(listed).collect();
    let row = |Listed { secret, used_by }: &Listed| {
        let users = used_by.iter().map(AppName::as_str).collect::<Vec<_>>().join(", ");
        [cell(&secret.name), cell(format!("{:.0}", secret.at)), cell(&secret.author), cell(users)]
    };
    Ok(match secrets.as_slice() {
        _ if json => print_json(&secrets),
        [] => print("There are no secrets; `bourse secret set NAME` makes one."),
        _ => print(&table(&["SECRET", "SET", "BY", "USED BY"], secrets.iter().map(row))),
    }?)
}

async fn remove(contact: &Contact, name: SecretName) -> Result<()> {
    let cluster = contact.administer().await?;
    let change = remove_secret(name.clone(), &cluster.client.secrets().await?, &cluster.survey().await?.catalogue)?;
    cluster.publish(vec![change]).await?;
    Ok(print(&format!("{name} is removed."))?)
}
