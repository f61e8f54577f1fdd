//! The status and the operations, on surveys that are made by hand.

mod apply;
mod fixture;
mod previews;
mod reserve;
mod status;
