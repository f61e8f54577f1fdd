//! The allocator asks for huge pages. They suit the dispatcher, but make an idle daemon's heap of 1 MiB take 6.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::prctl::{get_thp_disable, set_thp_disable};

/// Turns them off for this process and its children. The first is taken before `main`, so the program starts afresh.
pub fn do_without() {
    let mut words = env::args_os();
    if get_thp_disable() == Ok(false)
        && set_thp_disable(true).is_ok()
        && let (Ok(program), Some(name)) = (env::current_exe(), words.next())
    {
        // It returns only if it fails, and then this process will do.
        _ = Command::new(program).arg0(name).args(words).exec();
    }
}
