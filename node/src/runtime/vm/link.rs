//! Calls to libvirt, any of which may block for ever.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::{Mutex, oneshot};
use virt::connect::Connect;

/// For a call that normally takes milliseconds, but may queue behind another on the same domain.
const PATIENCE: Duration = Duration::from_secs(15);

/// A connection that makes one call at a time, so a libvirtd that hangs ties up one thread for each link at most.
///
/// It is opened on demand and closed after any failure, which is how it comes back when libvirtd restarts.
pub struct Link {
    uri: Arc<str>,
    connection: Arc<Mutex<Option<Connection>>>,
}

impl Link {
    pub fn new(uri: &str) -> Self {
        virt::error::clear_error_callback();
        Self { uri: uri.into(), connection: Arc::default() }
    }

    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// A link to the same libvirtd whose calls do not wait for this one's.
    pub fn another(&self) -> Self {
        Self::new(&self.uri)
    }

    pub async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Connect) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.call_within(PATIENCE, call).await
    }

    /// A call that times out may still take effect, but only before the next one on this link.
    pub async fn call_within<T: Send + 'static>(
        &self,
        patience: Duration,
        call: impl FnOnce(&Connect) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let answer = async {
            let mut slot = self.connection.clone().lock_owned().await;
            let uri = self.uri.clone();
            let (reply, answer) = oneshot::channel();
            // Not on tokio's blocking pool, for which the daemon would wait as it exits.
            std::thread::Builder::new().name("libvirt".into()).spawn(move || {
                let outcome = slot.take().map_or_else(|| Connection::open(&uri), Ok).and_then(|connection| {
                    let value = call(&connection.0)?;
                    *slot = Some(connection);
                    Ok(value)
                });
                let _ = reply.send(outcome.map_err(plain));
            })?;
            answer.await.context("a call to libvirt panicked")?
        };
        let late = |_| anyhow!("libvirt at {} did not answer within {patience:?}", self.uri);
        tokio::time::timeout(patience, answer).await.map_err(late)?
    }
}

/// Keeps libvirt's message and drops its codes.
fn plain(error: anyhow::Error) -> anyhow::Error {
    let words = error.chain().map(|cause| match cause.downcast_ref::<virt::error::Error>() {
        Some(libvirt) => libvirt.message().trim().to_owned(),
        None => cause.to_string(),
    });
    anyhow!(words.collect::<Vec<_>>().join(": "))
}

/// Unlike `Connect`, it closes when it is dropped.
pub struct Connection(pub Connect);

impl Connection {
    pub fn open(uri: &str) -> Result<Self> {
        Connect::open(Some(uri)).map(Self).with_context(|| format!("cannot reach libvirt at {uri}"))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Closing is a call too, and may block.
        let mut last = self.0.clone();
        let _ = self.0.close();
        let _ = std::thread::Builder::new().spawn(move || last.close());
    }
}
