//! Turns a fork of a template into a worker.
//!
//! This runs in the signal handler, inside libc's `fork`, and does not allocate. So the guest's
//! fork handlers already find a worker that shares nothing with the template, and has none of its
//! rights.

use std::cell::Cell;
use std::os::fd::AsFd;
use std::os::unix::process::parent_id;
use std::sync::atomic::Ordering::Relaxed;

use libc::sock_filter as Instruction;
use nix::unistd::getpid;
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::numbers::RLIMIT_NOFILE;
use sandgate_core::os::{Errno, attributes};
use sandgate_core::policy::process::GuestProcess;
use sandgate_core::policy::supervise::Syscall;
use sandgate_core::protocol::Mailbox;

use super::hidden::Hidden;
use super::leftovers::Leftovers;
use super::state::{WorkerGlobals, insert_id};
use super::{output, signals, streams};
use crate::sys::process::exit_worker;
use crate::sys::template::{self, TO_NAME, TO_READ};
use crate::sys::{c_library, descriptor, socket};

pub const LONGEST_OFFSPRING_FILTER: usize = 32;

/// What each fork of a template starts from.
pub struct Legacy {
    pub mailbox: &'static Mailbox,
    pub leftovers: Leftovers,
    /// It has `OWN_ID` in the place of a worker's id.
    pub filter: &'static [Instruction],
    /// Whether there is a [`Hidden::Ruleset`].
    pub has_ruleset: bool,
    /// The soft limit on descriptors that the function has left.
    pub descriptor_limit: u64,
}

thread_local! {
    /// Set from the start of the template's `fork` to its `clone`.
    pub static DUE: Cell<Option<&'static Legacy>> = const { Cell::new(None) };
}

/// Answers `call` if it is the `clone` of that fork.
pub fn serve_fork(worker: &WorkerGlobals, call: &Syscall) -> Option<Result<usize, Errno>> {
    let legacy = c_library::is_fork(call).then(|| DUE.take())??;
    let from_host = socket::receive_several(worker.config.descriptors.number(Hidden::Link));
    Some(from_host.and_then(|from_host| {
        let id = template::fork_sibling(call)?;
        if id == 0 {
            // The exit code tells the host the errno.
            set_up(worker, legacy, from_host).unwrap_or_else(|errno| exit_worker(errno));
        }
        Ok(id)
    }))
}

fn set_up(
    worker: &WorkerGlobals,
    legacy: &Legacy,
    from_host: [Descriptor; 4],
) -> Result<(), Errno> {
    let [mailbox, link, output, broker] = from_host;
    let moved = legacy.mailbox.move_to(mailbox.as_fd());
    moved.map_err(|error| error.raw_os_error().unwrap_or(libc::ENOMEM))?;
    drop(mailbox);
    let id = getpid().as_raw();
    worker.state().renumber_thread(worker.thread_hints(), worker.id.swap(id, Relaxed), id);
    template::end_with_parent()?;
    if parent_id() != worker.config.server_id {
        return Err(libc::ESRCH);
    }
    take_own_descriptors(worker, legacy, [link, output, broker])?;
    give_up_rights(worker, legacy)?;

    worker.status.has_files.store(legacy.leftovers.has_files().into(), Relaxed);
    streams::renew_copies(worker, &legacy.leftovers.copies)?;
    if let Some((directory, umask)) = &legacy.leftovers.broker_state {
        rustix::process::chdir(directory.as_c_str()).map_err(rustix::io::Errno::raw_os_error)?;
        rustix::process::umask(*umask);
    }
    if signals::has_handler_that_may_write() {
        output::ask_for_relay(worker);
    }
    Ok(())
}

fn take_own_descriptors(
    worker: &WorkerGlobals,
    legacy: &Legacy,
    sockets: [Descriptor; 3],
) -> Result<(), Errno> {
    let number = |which| worker.config.descriptors.number(which);
    for (which, socket) in [Hidden::Link, Hidden::Output, Hidden::Broker].into_iter().zip(sockets) {
        template::replace_hidden(number(which), socket)?;
    }
    template::replace_hidden(number(Hidden::Maps), template::open(c"/proc/self/maps", TO_READ)?)?;
    if worker.config.guest.memory_limit.is_some() {
        let status = template::open(c"/proc/self/status", TO_NAME)?;
        template::send_descriptor(number(Hidden::Link), &status)?;
    }
    if legacy.leftovers.has_first_stdin {
        descriptor::replace(0, &template::open(c"/dev/null", TO_READ)?)?;
    }
    Ok(())
}

fn give_up_rights(worker: &WorkerGlobals, legacy: &Legacy) -> Result<(), Errno> {
    let descriptors = worker.config.descriptors;
    attributes::set_limits(RLIMIT_NOFILE, [legacy.descriptor_limit, descriptors.limit as u64])?;
    if legacy.has_ruleset {
        template::restrict_files(descriptors.number(Hidden::Ruleset))?;
    }
    let mut room = [legacy.filter[0]; LONGEST_OFFSPRING_FILTER];
    let filter = &mut room[..legacy.filter.len()];
    filter.copy_from_slice(legacy.filter);
    insert_id(filter, worker.id());
    template::add_filter(filter)
}
