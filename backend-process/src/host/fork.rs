//! Forks the host, as a fork server.

use std::io;
use std::os::unix::net::UnixStream;

use nix::unistd::{ForkResult, Pid, fork};
use sandgate_core::host::{Config, without_copies};

use super::session;
use crate::fork::streams;
use crate::options::Origin;
use crate::server;
use crate::sys::c_stdio;

pub fn fork_server(config: &Config, socket: UnixStream, origin: Origin) -> io::Result<Pid> {
    let shares_session = session::may_be_shared();
    let forked = streams::with_locks(Some(&config.name), || {
        flush_c_streams(origin);
        // SAFETY: the child never returns from this function, and glibc's `fork` leaves the
        // allocator usable in it.
        Ok(without_copies(|| unsafe { fork() })?)
    })?;
    match forked {
        // SAFETY: this is the child, which has started no thread.
        ForkResult::Child => unsafe {
            server::run_forked(socket, &config.policy.environment, origin, shares_session)
        },
        ForkResult::Parent { child } => Ok(child),
    }
}

/// Puts the host's pending output ahead of the guest's, and keeps the guest from repeating it.
fn flush_c_streams(origin: Origin) {
    // Flushing all of them waits for each one's lock, which a thread holds while it waits for
    // input. Only a guest that keeps the descriptors needs that.
    if origin == Origin::ForkWithDescriptors {
        c_stdio::flush_all();
    } else {
        c_stdio::try_flush_stdout();
    }
}
