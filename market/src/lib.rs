//! Every decision, as pure state machines: no I/O, clock or threads.
//!
//! Inputs are `handle_*` and take the time; outputs are `poll_*`. The daemons and the simulator run the same code.

pub mod balancer;
mod context;
mod fit;
mod forecast;
pub mod ledger;
pub mod membership;
mod minimum;
mod pacing;
pub mod placement;
mod power;
pub mod queues;
mod router;
mod seating;
mod soundness;
mod steward;
mod title;
mod trader;
mod tuning;
mod valuation;

pub use fit::*;
pub use forecast::*;
pub use minimum::*;
pub use power::{Equipment, PowerAction, PowerEvent};
pub use router::*;
pub use seating::*;
pub use steward::steward_of;
pub use trader::*;
