//! A worker's signal handler. It serves the system calls that the filter traps, and tells the host
//! how the worker ended. It does not allocate, and takes no lock that the guest's code can hold.
//!
//! It is not trusted: code that gets round it still meets the filter and Landlock.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use sandgate_core::fault::{Crash, FaultKind, Termination};
use sandgate_core::guest::backtrace;
use sandgate_core::os::process::thread_id;
use sandgate_core::policy::action::Action;
use sandgate_core::policy::process::{self, GuestProcess};
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{
    GuestThread, Syscall, SyscallError, SyscallResult, supervise,
};
use sandgate_core::policy::table::{self, FOREIGN_ENTRY};
use sandgate_core::policy::{files, sockets};

use super::state::{WORKER, WorkerGlobals};
use super::{lost_locks, output};
use crate::bpf::NATIVE;
use crate::protocol::server::FileEnforcement;
use crate::sys::process::exit_worker;
use crate::sys::signals::{SignalHandler, SignalInfo};
use crate::sys::stack::GuardedStack;
use crate::sys::{self, registers};
use crate::transport::turn;

/// The `si_code` of a `SIGSYS` that a filter has raised.
const SYS_SECCOMP: c_int = 1;

/// Handles the signals that a thread's own instructions raise.
pub struct Supervisor;

// SAFETY: it does not allocate. It returns only from a trapped system call, having changed only the
// result register and the memory that the call names. The backtrace may block, but only after the
// termination is recorded, and the host then kills the worker.
unsafe impl SignalHandler for Supervisor {
    fn handle(signal: i32, info: &SignalInfo, machine: &mut libc::mcontext_t) {
        let Some(worker) = WORKER.get() else { exit_worker(1) };
        if info.code <= 0 {
            terminate(worker, Termination::Signal(signal));
        }
        if signal != libc::SIGSYS || info.code != SYS_SECCOMP {
            let crash = Crash::new(signal, info.code, info.address, machine);
            let sp = registers::stack_pointer(machine);
            if signal == libc::SIGSEGV && worker.config.is_stack_overflow(info.address, sp) {
                terminate(worker, Termination::StackOverflow(Some(crash.instruction)));
            }
            terminate(worker, Termination::Crash(crash));
        }
        let number = if info.architecture == NATIVE { info.syscall.into() } else { FOREIGN_ENTRY };
        let call = Syscall { number, args: registers::syscall_arguments(machine) };
        let result = match serve_syscall(worker, &call) {
            Ok(value) => value,
            Err(SyscallError::Errno(errno)) => -errno as usize,
            Err(SyscallError::Terminate(termination)) => terminate(worker, termination),
            Err(SyscallError::ExitThread) => {
                worker.state().forget_thread(worker.thread_hints(), thread_id());
                // SAFETY: the thread itself has called `exit`, and so is done with its frames.
                unsafe { sys::guest_calls::exit_thread() }
            }
        };
        registers::set_syscall_result(machine, result);
    }
}

fn serve_syscall(worker: &WorkerGlobals, call: &Syscall) -> SyscallResult {
    if let Some(text) = lost_locks::explain(call) {
        // As `println!` panics when it cannot print.
        worker.crash_log.set_text(text);
        worker.crash_log.declare(FaultKind::Panic);
        return Err(SyscallError::Terminate(Termination::Exit(1)));
    }
    if output::precedes_a_thread(call) {
        output::ask_for_relay(worker);
    }
    let config = worker.config;
    let owns = |number| worker.descriptor(number).is_ok();
    let errno = match table::decide(call.number, &call.args, config.policy.switches, owns) {
        // The first step of every call that takes a path.
        Ok(_) if call.number == libc::SYS_openat && config.files == FileEnforcement::Refused => {
            libc::EACCES
        }
        Ok(Action::Files(which)) if worker.is_main_thread() => {
            return files::carry_out(which, call, worker);
        }
        Ok(Action::Files(which)) => {
            return on_a_spare_stack(|| files::carry_out(which, call, worker));
        }
        Ok(Action::Signals(which)) => return worker.serve_signal_call(which, call),
        Ok(Action::Sockets(which)) => return Ok(sockets::carry_out(which, call, worker)?),
        Ok(Action::Supervise(which)) => return supervise(which, call, worker),
        Ok(Action::Process(which)) => return Ok(process::carry_out(which, call, worker)?),
        Ok(Action::Ignore) => return Ok(0),
        Ok(Action::Decline(errno)) => return Err(errno.into()),
        Ok(Action::Deny | Action::Refuse) => {
            return Err(SyscallError::Terminate(Termination::Denied(call.number)));
        }
        // The filter lets these through, so they never arrive here.
        Ok(Action::Allow | Action::Descriptors(_) | Action::Memory(_) | Action::Thread(_)) => {
            libc::ENOSYS
        }
        // The guest's own mistake, and no refusal.
        Err(_)
            if table::descriptor_arguments(call.number) & 1 != 0
                && !worker.is_open(call.args[0] as i32) =>
        {
            return Err(libc::EBADF.into());
        }
        Err(errno) => errno,
    };
    let missing = table::missing_switch(call.number, &call.args, config.policy.switches, owns);
    worker.refused(RefusedCall::new(call.number, errno, missing));
    Err(errno.into())
}

/// Only the main thread has a signal stack. Another's own may be too small for a few paths.
fn on_a_spare_stack(work: impl Fn() -> SyscallResult) -> SyscallResult {
    const SIZE: usize = 64 << 10;
    let mut result = Ok(0);
    GuardedStack::new(SIZE, SIZE).map_err(|_| libc::ENOMEM)?.call(&mut || result = work());
    result
}

/// Tells the host, and ends the process.
fn terminate(worker: &WorkerGlobals, termination: Termination) -> ! {
    static REPORTER: AtomicI32 = AtomicI32::new(0);
    match REPORTER.compare_exchange(0, thread_id(), SeqCst, SeqCst) {
        Ok(_) => {
            worker.status.record(termination);
            if worker.crash_log.frames().next().is_none() {
                backtrace::record(true);
            }
        }
        // The backtrace has faulted.
        Err(reporter) if reporter == thread_id() => {}
        Err(_) => loop {
            std::thread::sleep(Duration::from_secs(1));
        },
    }
    turn::pass(worker.turn, turn::HOST);
    exit_worker(1)
}
