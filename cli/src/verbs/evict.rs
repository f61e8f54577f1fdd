use anyhow::{Result, bail};
use bourse_mesh::{AdminKey, given_name};
use bourse_protocol::{Member, Roster};

use crate::exit::Refusal;
use crate::host::home;
use crate::options::Contact;
use crate::output::{paragraphs, plain, print, section};

/// Shut a member out for good, and replace the join token for all who remain
#[derive(clap::Args)]
pub struct Args {
    /// Its name, mesh address or id
    node: String,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (key, client) = (AdminKey::load(&home()?)?, self.contact.connect().await?);
        let roster = client.roster().await?;
        let evicted = find(&roster, self.node.trim())?;
        client.evict(&key, evicted.id, &roster).await?;
        let headline =
            format!("{} is evicted, and {} has the new join token.", plain(&evicted.name), home()?.display());
        let remaining = roster.members().filter(|member| member.id != evicted.id).map(describe);
        let remaining = section("These collect it by themselves; evict any that you do not know", remaining);
        Ok(print(&paragraphs([Some(headline), remaining]))?)
    }
}

fn find<'a>(roster: &'a Roster, wanted: &str) -> Result<&'a Member> {
    let is_wanted = |member: &&Member| {
        [&member.name, given_name(&member.name, member.id), &member.address.to_string(), &member.id.to_string()]
            .iter()
            .any(|known| known.eq_ignore_ascii_case(wanted))
    };
    match roster.members().filter(is_wanted).collect::<Vec<_>>()[..] {
        [member] => Ok(member),
        [] => bail!(Refusal(format!("no member is called `{wanted}`; `bourse status` lists them"))),
        ref several => {
            let choices: Vec<_> =
                several.iter().map(|member| format!("  {}  {}", member.id, describe(member))).collect();
            let choices = choices.join("\n");
            bail!(Refusal(format!("several members are called `{wanted}`; name one by its address or id:\n{choices}")))
        }
    }
}

fn describe(member: &Member) -> String {
    format!("{} at {}{}", member.name, member.address, if member.up { "" } else { " (down)" })
}
