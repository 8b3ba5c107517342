//! Runs a guest's thread from one system call to the next, and finds out why it has stopped.

use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sandgate_core::fault::Termination;
use sandgate_core::os::lock;
use sandgate_core::policy::supervise::{Syscall, SyscallError};

use super::Monitor;
use crate::x86::abi::UnwindRegisters;
use crate::x86::domain::signals::MAIN_THREAD;
use crate::x86::domain::{Domain, TerminationRecord, ThreadOutcome};
use crate::x86::gate::{self, GateExit, GuestContext, SyscallFrame};
use crate::x86::thread::{Interruption, ThreadBlock};

/// Deals with `exit` and runs the thread on, until it posts a message or something ends.
#[inline(never)]
pub fn serve_syscalls(
    domain: &Arc<Domain>,
    block: &ThreadBlock,
    context: &mut GuestContext,
    mut exit: GateExit,
    is_main: bool,
) -> ThreadOutcome {
    let mut monitor = Monitor::new(domain, block, is_main);
    loop {
        let result = match exit {
            GateExit::Message => return ThreadOutcome::Message,
            GateExit::Syscall(call, site) => monitor.answer(&call, site, context),
            GateExit::Stopped => {
                // The stop may have come between a signal and this exit.
                block.interruption.set(None);
                Err(ended_by(TerminationRecord::without_thread(Termination::Stopped)))
            }
            GateExit::Interrupted => monitor.after_interruption(context).map(|()| 0),
        };
        exit = match result {
            // SAFETY: the context keeps the rights that it had, and `loading` and `threads` keep its
            // FS in the arena.
            Ok(result) => unsafe { gate::enter(block, context, result, &domain.stop) },
            Err(outcome) => return *outcome,
        };
    }
}

/// Gives the main thread its turn, and first the signals that have waited for that.
pub fn run_main_thread(
    domain: &Arc<Domain>,
    block: &ThreadBlock,
    context: &mut GuestContext,
) -> ThreadOutcome {
    if domain.arrive(block.thread_id)
        && let Err(record) = Monitor::new(domain, block, true).deliver_in_exchange(context)
    {
        return ThreadOutcome::Terminated(*record);
    }
    let exit = domain.enter(block, context);
    serve_syscalls(domain, block, context, exit, true)
}

/// Goes on with a main thread that has [moved](ThreadOutcome::Moves) here.
pub fn resume_main_thread(
    domain: &Arc<Domain>,
    block: &ThreadBlock,
    context: &mut GuestContext,
    result: usize,
) -> ThreadOutcome {
    if domain.arrive(block.thread_id) {
        // The signal came while there was no thread to nudge.
        let _ = domain.lock_signals(MAIN_THREAD).summon_courier();
    }
    // SAFETY: the context is as `serve_syscalls` left it, which would have entered it itself.
    let exit = unsafe { gate::enter(block, context, result, &domain.stop) };
    serve_syscalls(domain, block, context, exit, true)
}

#[cold]
fn ended_by(record: TerminationRecord) -> Box<ThreadOutcome> {
    Box::new(ThreadOutcome::Terminated(record))
}

impl Monitor<'_> {
    /// Serves a call, and returns what goes into rax.
    #[inline]
    fn answer(
        &mut self,
        call: &Syscall,
        site: usize,
        context: &mut GuestContext,
    ) -> Result<usize, Box<ThreadOutcome>> {
        let answer = match self.serve_syscall(call, site, context) {
            Err(SyscallError::Errno(libc::EPIPE)) => self.break_pipe(call),
            Err(SyscallError::Errno(libc::EINVAL)) => self.read_signalfd(call).map_err(Into::into),
            answer => answer,
        };
        self.held.get_mut().clear();
        let result = match answer {
            Ok(value) => value,
            Err(SyscallError::Errno(errno)) => -errno as usize,
            Err(SyscallError::ExitThread) => {
                self.release_robust_mutexes();
                return Err(Box::new(ThreadOutcome::Exited));
            }
            Err(SyscallError::Terminate(termination)) => {
                let thread = self.registers_in_call(context).map(|registers| (*context, registers));
                return Err(ended_by(TerminationRecord { termination, thread }));
            }
        };
        // Unwinders know a signal's frame by the bytes of its `rt_sigreturn`.
        let may_rewrite = self.is_main && call.number != libc::SYS_rt_sigreturn;
        if may_rewrite && !self.domain.stubs.contains(&site) {
            self.count_trap(call, site, context);
        }
        if self.is_rung() {
            self.deliver_after_call(call, site, result, context).map_err(|it| ended_by(*it))?;
        }
        if self.must_move.get() { Err(Box::new(ThreadOutcome::Moves(result))) } else { Ok(result) }
    }

    #[cold]
    fn after_interruption(&self, context: &mut GuestContext) -> Result<(), Box<ThreadOutcome>> {
        let Some(Interruption { registers, fault }) = self.block.interruption.take() else {
            // The guest left through the gate with a reason of its own making.
            let termination = Termination::Signal(libc::SIGILL);
            return Err(ended_by(TerminationRecord::without_thread(termination)));
        };
        let Some((crash, trap)) = fault else {
            return self.deliver_in_code(registers, context).map_err(|it| ended_by(*it));
        };
        if self.deliver_fault(&crash, trap, registers, context).is_some() {
            return Ok(());
        }
        let registers = registers.general.for_unwinding();
        let overflowed = |address: usize| {
            crash.signal == libc::SIGSEGV
                && lock(&self.domain.space).is_stack_overflow(address, registers.sp)
        };
        let termination = if crash.address.is_some_and(overflowed) {
            Termination::StackOverflow(Some(crash.instruction))
        } else {
            Termination::Crash(crash)
        };
        Err(ended_by(TerminationRecord { termination, thread: Some((*context, registers)) }))
    }

    /// The registers of a thread that is in one of the gate's system call stubs.
    fn registers_in_call(&self, context: &GuestContext) -> Option<UnwindRegisters> {
        let registers = context.general_in_call(self.domain.memory).ok()?.for_unwinding();
        let instruction = lock(&self.domain.space).original_site(registers.instruction);
        Some(UnwindRegisters { instruction, ..registers })
    }

    /// Code is rewritten only while no other thread can be running it.
    #[inline]
    pub(super) fn is_only_thread(&self) -> bool {
        self.is_main && lock(&self.domain.threads).iter().all(|(_, thread)| thread.is_finished())
    }

    /// Gives a call site that traps often a direct path to the gate.
    #[inline]
    fn count_trap(&self, call: &Syscall, site: usize, context: &GuestContext) {
        let memory = self.domain.memory;
        if self.domain.loading.load(Relaxed) || !self.is_only_thread() {
            return;
        }
        if let Some(resume) = lock(&self.domain.space).count_call(site, call.number) {
            // A guest that has wrecked its stack faults by itself.
            let _ = memory.read_value(context.sp).and_then(|frame: usize| {
                memory.write_value(
                    frame.wrapping_add(offset_of!(SyscallFrame, return_address)),
                    &resume,
                )
            });
        }
    }
}
