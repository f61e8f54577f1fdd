//! Ships files into the cluster by hash, and keeps copies of them.
//!
//! An administrator reads a file or a folder into a [`Parcel`], and a [`Shipper`] sends it to the nodes' [`Depot`]s. A
//! parcel's id is the hash of its index, which lists the hash of each file, so no sender has to be trusted.

mod copies;
mod depot;
mod error;
mod index;
mod parcel;
mod shelf;
mod shipper;
mod transfer;
mod unpack;
mod wire;

pub use copies::COPIES;
pub use depot::{Depot, Lease};
pub use error::Error;
pub use parcel::{LeftOut, Omission, Parcel};
pub use shipper::{Progress, Receipt, Shipper};

type Result<T, E = Error> = std::result::Result<T, E>;
