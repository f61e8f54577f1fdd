//! Admission, membership, delivery and storage of the catalogue.
//!
//! A daemon joins as a [`Mesh`]; an administrator's command goes through any one member as a [`Client`]. The decisions
//! are made by `bourse_market`'s `membership` and `ledger`; this crate gives them sockets, a disk and a clock.

mod aside;
pub mod bulk;
mod call;
mod client;
mod credentials;
mod daemon;
pub mod disk;
mod error;
mod gate;
mod mesh;
mod namesakes;
mod net;
mod request;
mod stand_in;
pub mod versioned;

pub use bourse_market::ledger::{ROOT_KEY_NAME, revision};

pub use crate::aside::aside;
pub use crate::call::Call;
pub use crate::client::{Client, Survey};
pub use crate::credentials::{AdminKey, JoinToken, init, is_credential};
pub use crate::daemon::MAX_CONNECTIONS;
pub use crate::disk::create as create_private_file;
pub use crate::error::Error;
pub use crate::mesh::{Event, Mesh, MeshConfig};
pub use crate::namesakes::given_name;
pub use crate::net::{Channel, frame, within};
pub use crate::stand_in::StandIn;
