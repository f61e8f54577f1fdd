//! Real traders and routers, on a virtual clock.

mod leaving;
mod lifecycle;
mod rig;
mod services;
mod singletons;
mod trading;
mod updates;
