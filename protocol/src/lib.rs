//! What peers say and what users write: ids, units, manifests, messages and reports. No I/O.
//!
//! Everything that crosses the mesh is CBOR with named fields, and its enums are tagged and have a catch-all, so that a
//! daemon can skip what a newer one added.

mod acme;
mod app;
mod auction;
mod block;
mod catalogue;
pub mod cbor;
mod change;
mod content;
mod holding;
mod ids;
mod instance;
mod job;
mod logs;
mod machine;
mod manifest;
mod message;
mod power;
mod report;
mod roster;
mod route;
mod secret;
mod service;
mod signed;
mod spelling;
mod title;
mod units;
mod update;

pub use acme::*;
pub use app::*;
pub use auction::*;
pub use block::*;
pub use catalogue::*;
pub use change::*;
pub use content::*;
pub use holding::*;
pub use ids::*;
pub use instance::*;
pub use job::*;
pub use logs::*;
pub use machine::*;
pub use manifest::*;
pub use message::*;
pub use power::*;
pub use report::*;
pub use roster::*;
pub use route::*;
pub use secret::*;
pub use service::*;
pub use signed::*;
pub use spelling::*;
pub use title::*;
pub use units::*;
pub use update::*;
