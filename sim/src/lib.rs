//! The market and its baselines on a virtual clock.
//!
//! A [`Simulation`] plays a [`Scenario`] in a [`World`] that is the same for every [`Policy`]. A seed repeats a run
//! exactly.

mod agenda;
mod back_test;
mod batch;
mod bound;
mod fleet;
mod outcome;
mod policy;
mod report;
mod scenario;
mod simulation;
mod sizing;
mod trace;
mod workload;
mod world;

pub use agenda::*;
pub use back_test::*;
pub use batch::*;
pub use fleet::*;
pub use outcome::*;
pub use policy::*;
pub use report::*;
pub use scenario::*;
pub use simulation::*;
pub use sizing::*;
pub use trace::*;
pub use workload::*;
pub use world::*;
