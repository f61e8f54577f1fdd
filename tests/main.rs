//! Whole clusters of real processes, driven from outside. One binary, so that it is linked once.

mod harness;

mod admission;
mod conformance;
mod container;
mod demo;
mod dispatcher;
mod dispatcher_acme;
mod examples;
mod isolation;
mod keys;
mod market;
mod process;
#[cfg(feature = "vm")]
mod vm;
mod what_if;
