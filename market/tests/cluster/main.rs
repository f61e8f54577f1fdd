//! Real traders and routers, on a virtual clock.

mod chaos;
mod faults;
mod garbled;
mod guarantees;
mod jobs;
mod learning;
mod leaving;
mod lifecycle;
mod machines;
mod power;
mod requests;
mod rig;
mod routing;
mod schedules;
mod services;
mod singletons;
mod trading;
mod updates;
