//! A worker's handler for `SIGSYS`, which serves the system calls that the filter traps. It does
//! not allocate, and takes no lock that the guest's code can hold. The guest's signals are blocked
//! while it runs, but for where a call may wait.
//!
//! It is not trusted: code that gets round it still meets the filter and Landlock.

use std::ffi::c_int;

use sandgate_core::fault::{FaultKind, Termination};
use sandgate_core::os::process::thread_id;
use sandgate_core::policy::action::{Action, PathCall};
use sandgate_core::policy::process::{self, GuestProcess};
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::sockets::{self, NETWORK_ADDRESS_SIZE};
use sandgate_core::policy::supervise::{
    GuestThread, Syscall, SyscallError, SyscallResult, supervise,
};
use sandgate_core::policy::table::{self, FOREIGN_ENTRY};

use super::files::Progress;
use super::numbers::with_marked_numbers;
use super::signals::{as_marked_signal, deliver_reserved, stand_in_for};
use super::state::{WORKER, WorkerGlobals};
use super::termination::terminate;
use super::{lost_locks, offspring, output};
use crate::bpf::NATIVE;
use crate::sys::c_library::SIGCANCEL;
use crate::sys::descriptor::marked_number;
use crate::sys::process::exit_worker;
use crate::sys::signal_frame::SignalFrame;
use crate::sys::signals::{self, SignalHandler};
use crate::sys::stack::GuardedStack;
use crate::sys::{self, registers};

/// The `si_code` of a `SIGSYS` that a filter has raised.
const SYS_SECCOMP: c_int = 1;

/// Handles `SIGSYS`.
pub struct Supervisor;

// SAFETY: it does not allocate. From a trapped system call it returns having changed only the
// result register, and what the call is there to change.
unsafe impl SignalHandler for Supervisor {
    fn handle(signal: i32, frame: &mut SignalFrame) {
        let Some(worker) = WORKER.get() else { exit_worker(1) };
        let info = frame.info();
        if info.code != SYS_SECCOMP {
            return deliver_reserved(worker, signal, frame);
        }
        registers::undo_restart(frame.machine(), info.address);
        let number = if info.architecture == NATIVE { info.syscall.into() } else { FOREIGN_ENTRY };
        let call = Syscall { number, args: registers::syscall_arguments(frame.machine()) };
        let result = match serve_syscall(worker, &call, frame) {
            None if number == libc::SYS_connect => connect(worker, &call, frame),
            None => pass_to_kernel(worker, &call, frame),
            Some(Ok(value)) => value,
            Some(Err(SyscallError::Errno(errno))) => -errno as usize,
            Some(Err(SyscallError::Terminate(termination))) => terminate(worker, termination),
            Some(Err(SyscallError::ExitThread)) => {
                worker.state().forget_thread(worker.thread_hints(), thread_id());
                // SAFETY: the thread itself has called `exit`, and so is done with its frames.
                unsafe { sys::guest_calls::exit_thread() }
            }
        };
        registers::set_syscall_result(frame.machine(), result);
    }
}

/// Issues a call that was trapped only for naming 1 or 2, where the guest has put files of its own,
/// or for being a signal to itself, which a template's filter cannot tell.
fn pass_to_kernel(worker: &WorkerGlobals, call: &Syscall, frame: &mut SignalFrame) -> usize {
    let marked = with_marked_numbers(call).or_else(|| as_marked_signal(call));
    let Some(call) = marked else { return refuse_unserved(worker, call) };
    // SAFETY: it is the guest's own call.
    unsafe { issue_instead(&call, frame) }
}

/// Like [`pass_to_kernel`], with the address padded to the length that the filter admits.
fn connect(worker: &WorkerGlobals, call: &Syscall, frame: &mut SignalFrame) -> usize {
    if call.args[2] as u32 as usize == NETWORK_ADDRESS_SIZE {
        return pass_to_kernel(worker, call, frame);
    }
    let address = match sockets::padded_address(call, worker) {
        Ok(address) => address,
        Err(errno) => return -errno as usize,
    };
    let args =
        [marked_number(call.args[0] as i32), address.as_ptr() as usize, address.len(), 0, 0, 0];
    // SAFETY: it is the guest's own call, with a live copy of its address.
    unsafe { issue_instead(&Syscall { args, ..*call }, frame) }
}

/// Issues `call` in place of the one that was trapped. It can be interrupted, restarted and
/// cancelled as that one could, so no frame above it may own anything.
///
/// # Safety
/// The call must be sound with these arguments.
unsafe fn issue_instead(call: &Syscall, frame: &mut SignalFrame) -> usize {
    let trapped = registers::instruction_pointer(frame.machine()) - registers::SYSCALL_LEN;
    // First, because a cancellation may be pending already.
    let outer = stand_in_for(Some(trapped));
    signals::change_mask(libc::SIG_SETMASK, frame.mask());
    // SAFETY: passed on to the caller.
    let result = unsafe { sys::guest_calls::issue_cancellable(call) };
    stand_in_for(outer);
    result
}

/// For a call that the table allows, and that a filter has trapped all the same: the host's, or a
/// worker's under strict overcommit.
#[inline(never)] // as `serve_syscall`
fn refuse_unserved(worker: &WorkerGlobals, call: &Syscall) -> usize {
    worker.refused(RefusedCall::new(call.number, libc::ENOSYS, None));
    -libc::ENOSYS as usize
}

/// Lets the guest's handlers interrupt `work`, which must hold no lock. A cancellation still waits,
/// since it could not unwind these frames.
fn interruptibly<T>(frame: &SignalFrame, work: impl FnOnce() -> T) -> T {
    let blocked = signals::change_mask(libc::SIG_SETMASK, frame.mask() | signals::bit(SIGCANCEL));
    let result = work();
    signals::change_mask(libc::SIG_SETMASK, blocked);
    result
}

/// Returns `None` for a call that the kernel may carry out.
#[inline(never)] // keeps what it has to clean up out of the frames that a cancellation unwinds
fn serve_syscall(
    worker: &WorkerGlobals,
    call: &Syscall,
    frame: &mut SignalFrame,
) -> Option<SyscallResult> {
    if let Some(text) = lost_locks::explain(call) {
        // As `println!` panics when it cannot print.
        worker.crash_log.set_text(text);
        worker.crash_log.declare(FaultKind::Panic);
        return Some(Err(SyscallError::Terminate(Termination::Exit(1))));
    }
    if let Some(result) = offspring::serve_fork(worker, call) {
        return Some(result.map_err(Into::into));
    }
    if let Some(result) = output::submit_record(worker, call) {
        return Some(result.map_err(Into::into));
    }
    if output::precedes_a_thread(call) {
        output::ask_for_relay(worker);
    }
    worker.unpin_for(call);
    if let Some(result) = worker.serve_in_table(call) {
        return Some(result.map_err(Into::into));
    }
    let (config, translated) = (worker.config, worker.translate(call));
    let refuse = |errno| {
        let (switches, owns) = (config.policy.switches, |number| worker.is_own(number));
        let missing = table::missing_switch(call.number, &translated.args, switches, owns);
        worker.refused(RefusedCall::new(call.number, errno, missing));
        Err(errno.into())
    };
    Some(match worker.decide(&translated) {
        Ok(Action::Files(which)) => serve_file_call(worker, which, call, frame),
        Ok(Action::Signals(which)) => worker.serve_signal_call(which, call, frame)?,
        Ok(Action::Sockets(which)) => {
            let call = with_marked_numbers(call).unwrap_or(*call);
            interruptibly(frame, || sockets::carry_out(which, &call, worker)).map_err(Into::into)
        }
        Ok(Action::Supervise(which)) => supervise(which, &translated, worker),
        Ok(Action::SharedMemory(which)) => {
            worker.serve_shared_memory_call(which, call).map_err(Into::into)
        }
        Ok(Action::Process(which)) => process::carry_out(which, call, worker).map_err(Into::into),
        Ok(Action::Allow | Action::Descriptors(_) | Action::Memory(_) | Action::Thread(_)) => {
            return None;
        }
        Ok(Action::Deny | Action::Refuse) => {
            Err(SyscallError::Terminate(Termination::Denied(call.number)))
        }
        Ok(Action::Ignore | Action::Decline(_)) | Err(_) if worker.names_closed_number(call) => {
            Err(libc::EBADF.into())
        }
        Ok(Action::Ignore) => Ok(0),
        Ok(Action::Decline(errno)) => Err(errno.into()),
        Err(errno) => refuse(errno),
    })
}

fn serve_file_call(
    worker: &WorkerGlobals,
    which: PathCall,
    call: &Syscall,
    frame: &mut SignalFrame,
) -> SyscallResult {
    match with_room(worker, frame, || worker.start_file_call(which, call))? {
        Progress::Done(value) => Ok(value),
        Progress::Waiting(open) => {
            interruptibly(frame, || open.wait())?;
            Ok(open.finish(worker)?)
        }
    }
}

/// The stack that a call was made on may be too small for `work`, whose frames are large unless
/// they are optimised.
fn with_room<T>(
    worker: &WorkerGlobals,
    frame: &mut SignalFrame,
    work: impl Fn() -> Result<T, SyscallError>,
) -> Result<T, SyscallError> {
    const SIZE: usize = 64 << 10;
    if worker.config.has_room(registers::stack_pointer(frame.machine()), SIZE) {
        return work();
    }
    let mut result = Err(libc::ENOMEM.into());
    GuardedStack::new(SIZE, SIZE).map_err(|_| libc::ENOMEM)?.call(&mut || result = work());
    result
}
