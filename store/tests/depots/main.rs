//! Real depots, in one process, on loopback.

mod harness;
mod keeping;
mod parcels;
mod transfers;
