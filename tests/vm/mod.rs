//! The `vm` runtime, on real guests under libvirtds that the tests start.

mod cluster;
mod faults;
mod images;
mod jobs;
mod machines;
pub mod rig;
mod sizes;
