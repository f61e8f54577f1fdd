//! The daemon that trades for a server and runs its instances.

pub mod runtime;
