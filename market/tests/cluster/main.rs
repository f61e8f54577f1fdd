//! Real traders and routers, on a virtual clock.

mod lifecycle;
mod rig;
mod trading;
