//! The status and the operations, on surveys that are made by hand.

mod apply;
mod fixture;
mod machines;
mod previews;
mod reserve;
mod status;
mod waiting;
