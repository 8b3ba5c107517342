//! Serves a guest's system calls by the policy in `core`.
//!
//! It runs as ordinary host code, between two passes through the gate. It copies whatever it
//! checks, and the calls that it forwards run with the guest's rights to memory.

#[allow(unsafe_code)] // issues a guest's calls
mod forward;
mod numbers;
mod guest_thread;
#[allow(unsafe_code)] // owns the descriptors that those calls return
mod descriptors;
mod files;
mod fork;
mod loading;
mod locks;
mod logs;
mod ranges;
mod advice;
mod remap;
mod mappings;
mod shared_memory;
mod process;
mod clocks;
mod signal_frames;
mod delivery;
mod signal_waits;
mod signal_descriptors;
mod timers;
mod signal_calls;
mod futexes;
mod sockets;
mod sleeps;
mod threads;
mod stand_in;
mod waiting;
#[allow(unsafe_code)] // enters the guest
mod run;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sandgate_core::fault::Termination;
#[cfg(feature = "audit")]
use sandgate_core::os::lock;
use sandgate_core::policy::action::Action;
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{
    GuestThread, Syscall, SyscallError, SyscallResult, supervise,
};
use sandgate_core::policy::{self, table};

use self::delivery::Due;
pub use self::run::{resume_main_thread, run_main_thread, serve_syscalls};
pub use self::stand_in::start_stand_in;
#[cfg(feature = "audit")]
use super::audit;
use super::domain::{Domain, OpenFile};
use super::gate::GuestContext;
use super::sys::capabilities::Suspended;
use super::thread::ThreadBlock;

/// One system call in progress.
struct Monitor<'a> {
    domain: &'a Arc<Domain>,
    block: &'a ThreadBlock,
    is_main: bool,
    /// The guest's descriptors that the call uses. Holding them keeps their numbers from going to
    /// the host, should another thread close them meanwhile.
    held: RefCell<Vec<Arc<OpenFile>>>,
    due: Due,
    /// The head of the list of robust mutexes that a thread other than the main one holds, or 0.
    robust_list: Cell<usize>,
    /// Whether the main thread changes host threads as this call returns.
    must_move: Cell<bool>,
}

impl<'a> Monitor<'a> {
    #[inline]
    fn new(domain: &'a Arc<Domain>, block: &'a ThreadBlock, is_main: bool) -> Self {
        let due = if is_main { Due::default() } else { Due::of_thread(domain, block.thread_id) };
        let (held, robust_list, must_move) = Default::default();
        Self { domain, block, is_main, held, due, robust_list, must_move }
    }

    #[inline]
    fn serve_syscall(
        &self,
        call: &Syscall,
        site: usize,
        context: &mut GuestContext,
    ) -> SyscallResult {
        if let Some(answer) = self
            .domain
            .loading
            .load(Relaxed)
            .then(|| self.serve_while_loading(call, context))
            .flatten()
        {
            return answer;
        }
        #[cfg(feature = "audit")]
        if call.number == audit::SYSCALL_NUMBER && self.report_audited_access().is_some() {
            return Ok(0);
        }
        if let Some(answer) = self.serve_in_table(call) {
            return Ok(answer?);
        }
        if let Some(inbox) = &self.domain.logs
            && let Some(answer) = self.serve_log_call(inbox, call)
        {
            return Ok(answer?);
        }
        let _suspended = match self.domain.sandbox.suspends_capabilities {
            true => Some(Suspended::new()?),
            false => None,
        };
        // From here on, an argument that a rule takes for a descriptor is a real one.
        let (as_made, call) = (call, &self.translate(call));
        let (switches, owns) = (self.domain.sandbox.config.policy.switches, numbers::is_own);
        match table::decide(call.number, &call.args, switches, owns) {
            Ok(Action::Allow) if self.may_receive_descriptors(call) => {
                Ok(self.receive_without_control(call)?)
            }
            Ok(Action::Allow) => Ok(self.forward(call)?),
            Ok(Action::Descriptors(which)) => {
                self.with_mask_of(call, || self.serve_descriptor_call(which, call))
            }
            Ok(Action::Memory(which)) => self.serve_memory_call(which, call),
            Ok(Action::SharedMemory(which)) => self.serve_shared_memory_call(which, call),
            Ok(Action::Thread(which)) => self.serve_thread_call(which, call, site, context),
            Ok(Action::Signals(which)) => self.serve_signal_call(which, call, context),
            Ok(Action::Sockets(which)) => Ok(self.serve_socket_call(which, call)?),
            Ok(Action::Supervise(which)) => supervise(which, call, self),
            Ok(Action::Files(which)) => self.serve_file_call(which, as_made),
            Ok(Action::Process(which)) => Ok(policy::process::carry_out(which, call, self)?),
            Ok(Action::Ignore) => Ok(0),
            Ok(Action::Decline(errno)) => Err(errno.into()),
            Ok(Action::Deny | Action::Refuse) => {
                Err(SyscallError::Terminate(Termination::Denied(call.number)))
            }
            Err(_) if self.names_closed_number(call) => Err(numbers::error_for_closed(call).into()),
            Err(errno) => self
                .serve_first_fork(call)
                .or_else(|| self.serve_sharing(call))
                .unwrap_or_else(|| {
                    let missing = table::missing_switch(call.number, &call.args, switches, owns);
                    self.refused(RefusedCall::new(call.number, errno, missing));
                    Err(errno.into())
                }),
        }
    }

    #[cfg(feature = "audit")]
    fn report_audited_access(&self) -> Option<()> {
        let locate = |address| lock(&self.domain.space).locate(address);
        audit::report(self.domain.sandbox.key.number(), locate)
    }
}
