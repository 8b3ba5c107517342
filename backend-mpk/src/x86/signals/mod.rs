//! Routes every handled signal of the process through one entry.
//!
//! A signal can arrive while a guest runs, with the guest's stack and FS in place. So the host's
//! own handlers are kept in a table here, and are called once the host's state is back.

mod kick;
mod writes;
#[allow(unsafe_code)] // installs handlers
mod actions;
#[allow(unsafe_code)] // calls handlers by their addresses, on other stacks
mod host_handler;
#[allow(unsafe_code)] // the entry, and its jumps out of a guest
mod handler;
#[allow(unsafe_code)] // defines functions of glibc's
mod interpose;

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::os::threads;

pub use self::kick::{kick, nudge};
pub use self::writes::without_write_signals;
use super::machine::Machine;
use super::sys::signal;

/// Takes over the handlers that exist. The wrappers in `interpose` see to later ones.
pub fn take_over(machine: &Machine) -> Outcome<()> {
    // glibc installs its handler for `setuid` as it sets out to start the first thread. An attempt
    // that fails for want of a stack has been enough so far, and is much quicker.
    let is_installed = || actions::is_function(signal::action_of(actions::SIGSETXID).handler);
    if !is_installed() {
        drop(threads::spawn_with_stack(c"sandgate first", 1 << 62, || ()));
    }
    if !is_installed() {
        let first = threads::spawn_with_stack(c"sandgate first", 64 << 10, || ());
        first.map_err(|error| Cause::unavailable("start a thread", error))?.join();
    }
    interpose::check_linked()?;
    handler::set_rights(machine.host_rights());
    actions::wrap_all(machine.signal_key.is_some());
    Ok(())
}
