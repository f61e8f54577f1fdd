use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use bourse_control::{Cluster, Rollout, remove_secret, set_secret, users_of, words};
use bourse_protocol::{AppName, SecretInfo, SecretName, SecretValue};
use serde::Serialize;

use crate::exit::Refusal;
use crate::input::read_hidden;
use crate::options::{Contact, Deadline};
use crate::output::{cell, print, print_json, table, wait_aloud};

/// Keep values that manifests name as `{ secret = "NAME" }`
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set a secret from standard input, and wait until its users have restarted with it
    Set {
        /// The secret's name
        name: SecretName,
        /// Taken only to be refused without being repeated.
        #[arg(hide = true)]
        value: Option<String>,
        /// Return once the cluster has stored it
        #[arg(long)]
        detach: bool,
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
            Action::Set { name, detach, deadline, contact, .. } => {
                set(&contact, name, (!detach).then_some(deadline)).await
            }
            Action::List { json, contact } => list(&contact, json).await,
            Action::Remove { name, contact } => remove(&contact, name).await,
        }
    }
}

async fn set(contact: &Contact, name: SecretName, patience: Option<Deadline>) -> Result<()> {
    let value = read_value(&name).with_context(|| Refusal(format!("{name} was not set")))?;
    let cluster = contact.administer().await?;
    let before = cluster.view().await?;
    cluster.publish(vec![set_secret(name.clone(), value)]).await?;
    print(&format!("{name} is set.")).ok();

    let catalogue = &before.survey.catalogue;
    let users = users_of(catalogue, &name).into_iter().map(|app| (app.clone(), catalogue.apps[&app].spec.clone()));
    let users: BTreeMap<_, _> = users.collect();
    let Some(Deadline { deadline }) = patience.filter(|_| !users.is_empty()) else { return Ok(()) };
    let rollout = Rollout::new(&users, &before);
    let live = wait_aloud(&cluster, deadline, |view| rollout.pending(view)).await;
    live.context("the secret is stored, but is not live")?;
    Ok(print(&format!("It is live in {}.", words::list(&users.keys().map(AppName::as_str).collect::<Vec<_>>())))?)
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
