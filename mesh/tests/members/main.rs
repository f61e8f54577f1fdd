//! Real members, in one process, on loopback.

mod admission;
mod calls;
mod catalogue;
mod harness;
mod roster;
mod secrets;
