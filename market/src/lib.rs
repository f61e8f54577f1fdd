//! Every decision, as pure state machines: no I/O, clock or threads.
//!
//! Inputs are `handle_*` and take the time; outputs are `poll_*`. The daemons and the simulator run the same code.

mod router;
mod trader;

pub use router::*;
pub use trader::*;
