//! The ways of running a cluster that can be simulated.

mod choice;
mod filler;
mod first_fit;
mod fixed;
mod market;
mod paper;
mod pods;

use bourse_protocol::{Cores, Moment};

use self::choice::Ratio;
pub use self::choice::{BadPolicy, PolicyChoice};
use crate::{Notice, Violation, World};

/// Decides what runs where, and where requests go. It acts on the world, whose clock stands still during a call.
pub trait Policy {
    /// Whether a request that one instance cannot serve goes to another with room, as when a dispatcher binds late.
    fn retries(&self) -> bool;

    /// When `handle_timeout` is next due. It is asked after every call, and a moment in the past means at once.
    fn poll_timeout(&self) -> Option<Moment>;

    fn handle_timeout(&mut self, world: &mut World) -> Result<(), Violation>;

    fn handle_notice(&mut self, world: &mut World, notice: Notice) -> Result<(), Violation>;
}

/// A CPU weight in proportion to the cores set aside, as Kubernetes gives one.
fn proportional_weight(cpu: Cores) -> u32 {
    (cpu.0 * 1024.0).max(2.0) as u32
}
