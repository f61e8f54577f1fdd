use anyhow::Result;
use bourse_control::{Cluster, words};
use bourse_protocol::Change;

use crate::options::Contact;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// One application [default: the whole cluster]
    app: Option<String>,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self, frozen: bool) -> Result<()> {
        let cluster = self.contact.administer().await?;
        let view = cluster.view().await?;
        let app = self.app.map(|name| view.app(&name).map(|(app, _)| app.name.clone())).transpose()?;
        cluster.publish(vec![Change::SetFrozen { app: app.clone(), frozen }]).await?;

        let catalogue = &view.survey.catalogue;
        let others: Vec<_> = catalogue.apps.values().filter(|app| app.frozen).map(|app| app.name.as_str()).collect();
        let was_frozen = app.as_ref().map_or(catalogue.frozen, |app| others.contains(&app.as_str()));
        let (scope, rest) = match &app {
            Some(app) => (app.as_str(), catalogue.frozen.then(|| "the whole cluster".to_owned())),
            None => ("The cluster", (!others.is_empty()).then(|| words::list(&others))),
        };
        Ok(print(&match (frozen, rest) {
            (true, _) => format!("{scope} is frozen. Failover, added capacity, updates and drains go on."),
            (false, None) if !was_frozen => format!("{scope} was not frozen."),
            (false, None) => format!("{scope} is no longer frozen."),
            (false, Some(rest)) => format!("{scope} has no freeze of its own now, but that of {rest} stands."),
        })?)
    }
}
