use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bourse_mesh::{AdminKey, Client, ROOT_KEY_NAME};
use bourse_protocol::{Change, NamedKey, Rights};
use serde::Serialize;

use crate::exit::Refusal;
use crate::host::home;
use crate::options::Contact;
use crate::output::{cell, print, print_json, table};

const MAX_NAME_LENGTH: usize = 64;

/// Give administrators and consoles keys of their own, and revoke them
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a named key. This takes the key that `bourse init` made
    Add {
        /// What history calls its holder
        #[arg(value_parser = key_name)]
        name: String,
        /// Let it change priorities and nothing else
        #[arg(long)]
        priorities_only: bool,
        /// Let it change where and when things run, but not what runs, as a console needs
        #[arg(long, conflicts_with = "priorities_only")]
        operations_only: bool,
        /// Where to write it [default: NAME.key]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        #[command(flatten)]
        contact: Contact,
    },
    /// List the named keys
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        contact: Contact,
    },
    /// Refuse all further changes by a named key; those that it has made stay
    Revoke {
        /// As `bourse key list` shows it
        #[arg(value_parser = key_name)]
        name: String,
        #[command(flatten)]
        contact: Contact,
    },
}

impl Args {
    pub async fn run(self) -> Result<()> {
        match self.action {
            Action::Add { name, priorities_only, operations_only, out, contact } => {
                let power = match (priorities_only, operations_only) {
                    (true, _) => Rights::Priorities,
                    (_, true) => Rights::Operations,
                    _ => Rights::Admin,
                };
                let out = out.unwrap_or_else(|| format!("{name}.key").into());
                add(&contact.connect().await?, name, power, out).await
            }
            Action::List { json, contact } => list(&contact.connect().await?, json).await,
            Action::Revoke { name, contact } => revoke(&contact.connect().await?, &name).await,
        }
    }
}

async fn add(client: &Client, name: String, power: Rights, out: PathBuf) -> Result<()> {
    let root = AdminKey::load(&home()?)?;
    ensure!(
        valid_keys(client, &name).await?.is_empty(),
        Refusal(format!("there is a key named {name} already; revoke it first"))
    );
    let key = AdminKey::create(&out)?.public();
    let grant = Change::SetKey(NamedKey { name: name.clone(), key, power, honoured: BTreeSet::new() });
    client.publish(&root, vec![grant]).await.inspect_err(|_| _ = std::fs::remove_file(&out))?;
    Ok(print(&format!("Wrote {}. {name} keeps it as admin.key, beside a copy of join.token.", out.display()))?)
}

#[derive(Serialize)]
struct Listed {
    name: String,
    power: Rights,
    fingerprint: String,
}

async fn list(client: &Client, json: bool) -> Result<()> {
    let listed = |named: NamedKey| Listed {
        name: named.name,
        power: named.power,
        fingerprint: format!("{:.16}", named.key.fingerprint().to_string()),
    };
    let mut keys: Vec<_> = client.keys().await?.into_iter().map(listed).collect();
    keys.sort_by(|a, b| a.name.cmp(&b.name));
    if json {
        print_json(&keys)?;
    } else if keys.is_empty() {
        print("There are no named keys; `bourse key add NAME` makes one.")?;
    } else {
        let rows = keys.iter().map(|key| [cell(&key.name), cell(key.power), cell(&key.fingerprint)]);
        print(&table(&["KEY", "POWER", "FINGERPRINT"], rows))?;
    }
    Ok(())
}

async fn revoke(client: &Client, name: &str) -> Result<()> {
    let root = AdminKey::load(&home()?)?;
    let keys = valid_keys(client, name).await?;
    ensure!(!keys.is_empty(), Refusal(format!("no valid key is named {name}; `bourse key list` shows them")));
    let revocations = keys.into_iter().map(|key| Change::SetKey(NamedKey { power: Rights::Revoked, ..key }));
    client.publish(&root, revocations.collect()).await.with_context(|| format!("{name} may still be valid"))?;
    Ok(print(&format!("The key {name} is revoked."))?)
}

/// There can be two of one name, if they were added on two sides of a partition.
async fn valid_keys(client: &Client, name: &str) -> Result<Vec<NamedKey>> {
    Ok(client.keys().await?.into_iter().filter(|key| key.name == name && key.power != Rights::Revoked).collect())
}

fn key_name(text: &str) -> Result<String> {
    let name = text.trim().to_lowercase();
    let plain =
        name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "-_.@".contains(c));
    ensure!(plain && name.len() <= MAX_NAME_LENGTH, "use up to {MAX_NAME_LENGTH} letters, digits and `-_.@`");
    ensure!(name != ROOT_KEY_NAME, "that is the key that `bourse init` made, which cannot be added or revoked");
    Ok(name)
}
