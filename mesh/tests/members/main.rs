//! Real members, in one process, on loopback.

mod admission;
mod catalogue;
mod harness;
mod roster;
