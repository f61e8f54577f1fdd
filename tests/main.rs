//! Whole clusters of real processes, driven from outside. One binary, so that it is linked once.

mod harness;

mod admission;
mod backup;
mod cli;
mod conformance;
mod console;
mod console_browser;
mod container;
mod demo;
mod diagnosis;
mod dispatcher;
mod dispatcher_acme;
mod drain;
mod examples;
mod failures;
mod isolation;
mod jobs;
mod keys;
mod logs;
mod market;
mod power;
mod process;
mod readme;
mod secrets;
mod services;
mod shipping;
mod singletons;
mod updates;
#[cfg(feature = "vm")]
mod vm;
mod waiting;
mod what_if;
