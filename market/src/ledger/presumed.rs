//! Keeping what runs while a ledger that was lost is refilled.

use std::sync::Arc;

use bourse_protocol::{App, Catalogue, Subject};

use super::Ledger;

/// The applications that a daemon found running, or routed to, when it started.
///
/// A removal is recorded for good. So a ledger with no word of one of these has lost it, unless a revocation undid it,
/// which can be told only once the ledger is whole.
#[derive(Default)]
pub struct Presumed(Vec<Arc<App>>);

impl Presumed {
    /// Leaves out jobs, which run to their end with or without the catalogue.
    pub fn new(found: impl IntoIterator<Item = Arc<App>>) -> Self {
        Self(found.into_iter().filter(|app| app.spec.job.is_none()).collect())
    }

    /// The catalogue of `ledger`, with those that it has yet to hear of.
    pub fn complete(&mut self, ledger: &Ledger) -> Arc<Catalogue> {
        self.0.retain(|app| ledger.current(&Subject::manifest(&app.name)).is_none());
        if !self.0.is_empty() && !ledger.is_refilling() && ledger.has_revoked_a_key() {
            self.0.clear();
        }
        let mut catalogue = ledger.catalogue().clone();
        for app in &self.0 {
            let presumed = Arc::new(App { trial: None, ..App::clone(app) });
            Arc::make_mut(&mut catalogue).list_for(&app.spec).insert(app.name.clone(), presumed);
        }
        catalogue
    }
}
