//! The web console: live pages, a JSON API, metrics and history.
//!
//! It is a member of the mesh that only watches, and signs an administrator's priorities. Nothing depends on it.

mod access;
mod api;
mod daemon;
mod delegation;
mod failure;
mod history;
mod journal;
mod metrics;
mod pages;
mod server;
mod tls;
mod watcher;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::DefaultBodyLimit;
use axum::{Router, middleware};
use bourse_control::Cluster;

use crate::access::Access;
pub use crate::daemon::{Config, run};
use crate::history::History;
pub use crate::server::serve;
pub use crate::tls::Certificate;
use crate::watcher::Watcher;

const MAX_BODY_BYTES: usize = 4 << 10;

/// All that a request can reach.
pub struct Console {
    access: Access,
    watcher: Watcher,
    /// Whether it holds a key that can sign changes.
    can_sign: bool,
}

impl Console {
    /// Makes the passwords and the history in `data_dir` if they are not there, and takes a first look at the cluster.
    pub async fn open(data_dir: &Path, cluster: Arc<dyn Cluster>) -> Result<Arc<Self>> {
        let (access, can_sign) = (Access::open(data_dir)?, cluster.can_publish());
        let watcher = Watcher::start(cluster, History::open(&data_dir.join("history.redb"))?).await?;
        Ok(Arc::new(Self { access, watcher, can_sign }))
    }

    pub fn router(self: &Arc<Self>) -> Router {
        let private = pages::private().merge(api::routes()).merge(metrics::routes());
        private
            .layer(middleware::from_fn_with_state(self.clone(), access::require_login))
            .merge(pages::public())
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(middleware::from_fn(access::shield))
            .with_state(self.clone())
    }

    /// Keeps the pages and the history up to date.
    pub async fn watch(&self) -> ! {
        self.watcher.run().await
    }
}
