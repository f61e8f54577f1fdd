//! What a running depot knows of one shelf.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use crate::shelf::Shelf;
use crate::wire::{Meter, Wire};
use crate::{Result, transfer};
use bourse_mesh::aside;

/// How long a parcel waits for a manifest to name it, or for a broken upload to go on.
const GRACE: Duration = Duration::from_secs(3600);

pub struct Slot {
    pub shelf: Shelf,
    /// `None` until it has been read through. The lock is held only for that, never across the network.
    whole: Arc<tokio::sync::Mutex<Option<bool>>>,
    filling: Arc<tokio::sync::Mutex<()>>,
    spared_until: Mutex<Option<Instant>>,
}

/// The sole right to write to a shelf.
pub struct Turn<'a> {
    slot: &'a Slot,
    held: Arc<OwnedMutexGuard<()>>,
}

impl Slot {
    pub fn new(shelf: Shelf) -> Self {
        Self { shelf, whole: Arc::default(), filling: Arc::default(), spared_until: Mutex::default() }
    }

    /// The first time, this hashes every file.
    pub async fn is_whole(&self) -> bool {
        let mut whole = self.whole.clone().lock_owned().await;
        if let Some(known) = *whole {
            return known;
        }
        let shelf = self.shelf.clone();
        aside(move || *whole.insert(shelf.is_whole())).await
    }

    /// Has it read through again.
    pub async fn doubt(&self) {
        self.whole.lock().await.take_if(|whole| *whole);
    }

    /// Waits for whoever is filling it, and returns `None` if it is whole by then.
    pub async fn turn_to_fill(&self) -> Option<Turn<'_>> {
        let held = Arc::new(self.filling.clone().lock_owned().await);
        (!self.is_whole().await).then_some(Turn { slot: self, held })
    }

    pub fn spare(&self) {
        *self.spared_until.lock() = Some(Instant::now() + GRACE);
    }

    /// Once a manifest has named it, the catalogue alone decides.
    pub fn stop_sparing(&self) {
        *self.spared_until.lock() = None;
    }

    pub fn is_spared(&self) -> bool {
        self.spared_until.lock().is_some_and(|until| Instant::now() < until)
    }
}

impl Turn<'_> {
    /// Receives the parcel, and tells the sender how it went.
    pub async fn fill(&self, wire: &mut Wire, meter: &Meter) -> Result<()> {
        let outcome = transfer::receive(wire, &self.slot.shelf, meter, self.held.clone()).await;
        *self.slot.whole.lock().await = Some(outcome.is_ok());
        wire.conclude(&outcome).await;
        outcome
    }
}
