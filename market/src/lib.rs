//! Every decision, as pure state machines: no I/O, clock or threads.
//!
//! Inputs are `handle_*` and take the time; outputs are `poll_*`. The daemons and the simulator run the same code.

mod forecast;
pub mod ledger;
pub mod membership;
mod router;
mod trader;

pub use forecast::*;
pub use router::*;
pub use trader::*;
