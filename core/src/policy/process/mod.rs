//! Carries out the calls whose rule says [`Process`](super::action::Action::Process): those on a
//! guest's limits, ids and names, and on how it is scheduled.
//!
//! A guest sees itself as a process without privileges that leads its own session. Both backends
//! run this code, so it neither allocates nor locks.

mod state;
mod identity;
mod limits;
mod scheduling;

pub use self::limits::RESOURCES;
pub use self::state::{InheritedState, MOST_THREADS, ProcessState, ThreadHints};
use super::action::ProcessCall;
use super::refusal::RefusedCall;
use super::supervise::{GuestThread, Syscall};
use crate::os::Errno;
use crate::os::attributes::IdKind;

/// The guest that a calling thread belongs to, as its backend sees it.
pub trait GuestProcess: GuestThread {
    /// What it has set.
    fn state(&self) -> &ProcessState;
    /// Room for what its threads set, [`MOST_THREADS`] long. It is asked for only once one has.
    fn thread_hints(&self) -> &[ThreadHints];
    /// The id that the calling thread sees.
    fn thread_id(&self) -> i32;
    /// Whether one of its threads besides the main one has this id.
    fn has_other_thread(&self, id: i32) -> bool;
    /// The number below which a fresh guest's descriptors lie.
    fn descriptor_limit(&self) -> usize {
        super::MAX_DESCRIPTORS
    }
    /// Holds it to a soft limit. Returns false if the backend cannot.
    fn enforce_limit(&self, resource: u32, soft: u64) -> bool;
    /// Fails if this system call may not be made on its behalf.
    fn may_issue(&self, _number: i64) -> Result<(), Errno> {
        Ok(())
    }
}

/// One call in progress.
struct Request<'a, G> {
    call: &'a Syscall,
    guest: &'a G,
}

/// Carries out `call`.
pub fn carry_out(
    which: ProcessCall,
    call: &Syscall,
    guest: &impl GuestProcess,
) -> Result<usize, Errno> {
    use IdKind::{Group, User};
    use ProcessCall as P;
    let request = Request { call, guest };
    let [first, second, third, fourth, ..] = call.args;
    let (id, kept) = (first as i32, u32::MAX as usize);
    match which {
        P::SYS_getrlimit => request.exchange_limits(first as u32, None, Some(second)),
        P::SYS_setrlimit => request.exchange_limits(first as u32, Some(second), None),
        P::SYS_prlimit64 => {
            let [new, old] = [third, fourth].map(|address| (address != 0).then_some(address));
            request.thread(id).and_then(|_| request.exchange_limits(second as u32, new, old))
        }

        P::SYS_getpriority => request.priority(first as u32, second as i32),
        P::SYS_setpriority => request.set_priority(first as u32, second as i32, third as i32),
        P::SYS_ioprio_get => request.io_priority(id, second as i32),
        P::SYS_ioprio_set => request.set_io_priority(id, second as i32, third as i32),
        P::SYS_sched_getaffinity => request.affinity(id, second as u32 as usize, third),
        P::SYS_sched_setaffinity => request.set_affinity(id, second as u32 as usize, third),
        P::SYS_sched_getscheduler => request.scheduler(id),
        P::SYS_sched_setscheduler => request.set_scheduler(id, Some(second as i32), third),
        P::SYS_sched_setparam => request.set_scheduler(id, None, second),
        P::SYS_sched_getparam => request.answer_zeros::<i32>(id, second),
        P::SYS_sched_rr_get_interval => request.answer_zeros::<libc::timespec>(id, second),

        P::SYS_getpgrp => Ok(guest.process_id() as usize),
        P::SYS_getpgid | P::SYS_getsid => request.thread(id).map(|_| guest.process_id() as usize),
        P::SYS_setpgid => request.set_group(id, second as i32),
        P::SYS_setuid => request.keep_ids(User, [kept, first, kept]),
        P::SYS_setgid => request.keep_ids(Group, [kept, first, kept]),
        P::SYS_setreuid => request.keep_ids(User, [first, second, kept]),
        P::SYS_setregid => request.keep_ids(Group, [first, second, kept]),
        P::SYS_setresuid => request.keep_ids(User, [first, second, third]),
        P::SYS_setresgid => request.keep_ids(Group, [first, second, third]),
        P::SYS_setfsuid => request.keep_id_for_files(User, first as u32),
        P::SYS_setfsgid => request.keep_id_for_files(Group, first as u32),
        P::SYS_capget => request.capabilities(first, second),
        P::SYS_capset => request.set_capabilities(first, second),
        P::SYS_prctl => request.control(id, second),
    }
}

impl<G: GuestProcess> Request<'_, G> {
    /// Tells the user, and returns `errno`.
    fn refuse(&self, errno: Errno) -> Errno {
        self.guest.refused(RefusedCall::new(self.call.number, errno, None));
        errno
    }

    /// The guest's thread that `id` names, where 0 is the caller.
    fn thread(&self, id: i32) -> Result<i32, Errno> {
        match id {
            0 => Ok(self.guest.thread_id()),
            ..0 => Err(libc::ESRCH),
            _ if id == self.guest.process_id() || self.guest.has_other_thread(id) => Ok(id),
            _ => Err(self.refuse(libc::EPERM)),
        }
    }

    fn read<const N: usize>(&self, address: usize) -> Result<[u8; N], Errno> {
        let mut bytes = [0; N];
        self.guest.read(address, &mut bytes).map(|()| bytes)
    }

    fn answer(&self, address: usize, bytes: &[u8]) -> Result<usize, Errno> {
        self.guest.write(address, bytes).map(|()| 0)
    }
}
