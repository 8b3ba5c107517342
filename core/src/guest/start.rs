//! Makes a whole copy of the program a guest.

use super::globals::{GLOBALS, GuestGlobals};
use super::{HostLink, allocator, logs, output, panic, run_call_loop_on_thread};
use crate::os::process;
use crate::protocol::Mailbox;

/// Prepares this copy of the program to serve calls. Workers inherit this from their server.
pub fn prepare() {
    process::become_guest_image();
    panic::install_hook();
    output::prepare();
    allocator::prepare();
}

/// Reports ready, then serves calls for ever.
///
/// # Safety
/// Only a host that runs this same image may post calls to `mailbox`: they name code to run.
pub unsafe fn run_call_loop<L: HostLink>(mailbox: &'static Mailbox) -> ! {
    let globals = GLOBALS.get_or_init(|| GuestGlobals::new::<L>(mailbox));
    if let Some(limit) = globals.config.memory_limit {
        allocator::fit_to(limit);
    }
    if globals.config.forwards_logs {
        logs::install(mailbox.log_interest());
    }
    mailbox.fence();
    mailbox.allow_aborts();
    // SAFETY: the caller vouches for the mailbox.
    unsafe { run_call_loop_on_thread::<L>(mailbox) };
    L::quit()
}
