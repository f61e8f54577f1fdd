//! Real traders and routers, on a virtual clock.

mod faults;
mod guarantees;
mod learning;
mod leaving;
mod lifecycle;
mod rig;
mod services;
mod singletons;
mod trading;
mod updates;
