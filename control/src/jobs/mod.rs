//! Jobs: choosing their nodes, submitting and following them, and telling how they stand.

mod calls;
mod placing;
mod reading;
mod schedules;
mod status;

pub use self::calls::STOPPING_TIME;
pub use self::reading::{JobEvent, read_job};
pub use self::status::*;
pub use schedules::*;
