//! Whole clusters of real processes, driven from outside. One binary, so that it is linked once.

mod harness;

mod conformance;
mod container;
mod examples;
mod isolation;
mod keys;
mod process;
#[cfg(feature = "vm")]
mod vm;
