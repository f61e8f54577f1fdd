//! The market and its baselines on a virtual clock.
//!
//! A [`Simulation`] plays a [`Scenario`] in a [`World`] that is the same for every [`Policy`]. A seed repeats a run
//! exactly.

mod agenda;
mod outcome;
mod policy;
mod scenario;
mod simulation;
mod world;

pub use agenda::*;
pub use outcome::*;
pub use policy::*;
pub use scenario::*;
pub use simulation::*;
pub use world::*;
