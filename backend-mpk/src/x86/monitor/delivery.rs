//! Starts a guest's handlers: after a system call, in the middle of its code, or for a fault.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sandgate_core::fault::{Access, Crash, Termination};
use sandgate_core::os::lock;
use sandgate_core::policy::supervise::Syscall;

use super::Monitor;
use super::signal_frames::Resumption;
use crate::x86::domain::signals::{Delivery, LockedSignals, MAIN_THREAD, ThreadKey};
use crate::x86::domain::{Domain, TerminationRecord};
use crate::x86::gate::{GuestContext, STACK_NEEDED};
use crate::x86::machine_code::SYSCALL;
use crate::x86::registers::{General, Registers, Trap};
use crate::x86::sys::signal::PlainSiginfo;

/// What a thread has to do about signals before it goes on. Its bell rings while there is anything.
#[derive(Default)]
pub(super) struct Due {
    /// The main thread's is in the domain.
    bell: Option<Arc<AtomicBool>>,
    /// The signal that has interrupted the call.
    pub taken: Cell<Option<Box<Delivery>>>,
    /// What `rt_sigreturn` has read.
    restored: Cell<Option<Box<Resumption>>>,
}

impl Due {
    pub fn of_thread(domain: &Arc<Domain>, key: ThreadKey) -> Self {
        Self {
            bell: Some(Arc::clone(&domain.lock_signals(key).thread(key).bell)),
            ..Self::default()
        }
    }
}

/// Fails with the end of the guest.
pub(super) type Delivered = Result<(), Box<TerminationRecord>>;

fn ended(termination: Termination, context: &GuestContext, at: &General) -> Box<TerminationRecord> {
    Box::new(TerminationRecord { termination, thread: Some((*context, at.for_unwinding())) })
}

impl Monitor<'_> {
    pub(super) fn key(&self) -> ThreadKey {
        if self.is_main { MAIN_THREAD } else { self.block.thread_id }
    }

    pub(super) fn signals(&self) -> LockedSignals<'_> {
        self.domain.lock_signals(self.key())
    }

    #[inline]
    fn bell(&self) -> &AtomicBool {
        self.due.bell.as_deref().unwrap_or(&self.domain.signals.main_bell)
    }

    #[inline]
    pub(super) fn is_rung(&self) -> bool {
        self.bell().load(Relaxed)
    }

    /// Whether a call that waits must end with `EINTR`. If so, that holds until the call returns.
    pub(super) fn is_interrupted(&self) -> bool {
        if self.domain.is_stopped() || !self.is_rung() {
            return self.domain.is_stopped();
        }
        let taken = self.next_delivery();
        let is_taken = taken.is_some();
        self.due.taken.set(taken);
        is_taken
    }

    fn next_delivery(&self) -> Option<Box<Delivery>> {
        self.due.taken.take().or_else(|| self.signals().take_delivery(self.key()).map(Box::new))
    }

    pub(super) fn resume_from_frame(&self, thread: Resumption) {
        self.due.restored.set(Some(Box::new(thread)));
        self.bell().store(true, SeqCst);
    }

    /// Answers the bell at the end of `call`, which would return `result` to `site`.
    #[cold]
    pub(super) fn deliver_after_call(
        &self,
        call: &Syscall,
        site: usize,
        result: usize,
        context: &mut GuestContext,
    ) -> Delivered {
        if let Some(thread) = self.due.restored.take() {
            return self.deliver_and_resume(*thread, context);
        }
        let memory = self.domain.memory;
        // An audited access returns to the host's code, which no frame may name.
        if !memory.holds(site, 0) {
            return Ok(());
        }
        let Some(first) = self.next_delivery() else { return Ok(()) };
        let (Ok(mut general), Ok(vectors)) =
            (context.general_in_call(memory), context.vectors_in_call(memory))
        else {
            return Err(
                TerminationRecord::without_thread(Termination::Signal(libc::SIGSEGV)).into()
            );
        };
        general.rax = result;
        if result == -libc::EINTR as usize && self.is_restarted(call, first.action.flags as i32) {
            let site = lock(&self.domain.space).original_site(general.instruction);
            // Where a site has been rewritten, this is still a `syscall` or else the jump for it.
            (general.rax, general.instruction) =
                (call.number as usize, site.wrapping_sub(SYSCALL.len()));
        }
        self.due.taken.set(Some(first));
        self.deliver_and_resume(Resumption::at(Registers { general, vectors }), context)
    }

    /// Whether an interrupted call is made again after a handler with `flags`, as signal(7) lists.
    fn is_restarted(&self, call: &Syscall, flags: i32) -> bool {
        use libc::*;
        #[allow(non_upper_case_globals)]
        match call.number {
            _ if flags & SA_RESTART == 0 => false,
            SYS_pause | SYS_rt_sigsuspend | SYS_rt_sigtimedwait | SYS_nanosleep
            | SYS_clock_nanosleep | SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6
            | SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 => false,
            SYS_futex => call.args[3] == 0,
            _ => {
                let has_timeout = self.timeout_of(&self.translate(call)).is_some();
                self.held.borrow_mut().clear();
                !has_timeout
            }
        }
    }

    /// Answers the bell of a main thread that is about to get a message.
    #[cold]
    pub(super) fn deliver_in_exchange(&self, context: &mut GuestContext) -> Delivered {
        if !self.is_interrupted() {
            return Ok(());
        }
        self.deliver_and_resume(Resumption::at(context.registers_in_exchange()), context)
    }

    /// Answers the bell of a thread that a nudge has got out of its own code.
    #[cold]
    pub(super) fn deliver_in_code(
        &self,
        registers: Registers,
        context: &mut GuestContext,
    ) -> Delivered {
        let thread = Resumption::at(registers);
        // A handler could not unwind through a stub. The courier tries again.
        if self.domain.stubs.contains(&registers.general.instruction) {
            return self.resume(&thread, context);
        }
        self.deliver_and_resume(thread, context)
    }

    /// Starts the guest's handler for a fault. Returns `None` if the fault has to end the guest.
    #[cold]
    pub(super) fn deliver_fault(
        &self,
        crash: &Crash,
        trap: Trap,
        registers: Registers,
        context: &mut GuestContext,
    ) -> Option<()> {
        let info = self.fault_as_guest_sees_it(crash, trap.code)?;
        let delivery = self.signals().start_handler(self.key(), info)?;
        let mut thread = Resumption::at(registers);
        self.push_frame(&mut thread, delivery, Some(trap)).ok()?;
        self.resume(&thread, context).ok()
    }

    /// `None` for a fault outside the guest's code, or on memory that is another's.
    fn fault_as_guest_sees_it(&self, crash: &Crash, code: i32) -> Option<PlainSiginfo> {
        const SEGV_MAPERR: i32 = 1;
        const SEGV_ACCERR: i32 = 2;
        const SEGV_PKUERR: i32 = 4;
        let (memory, address) = (self.domain.memory, crash.address.unwrap_or(0));
        let is_wild_jump = crash.access == Access::Execute
            && code == SEGV_MAPERR
            && !self.is_hosts_code(crash.instruction);
        let code = match (crash.signal, code) {
            _ if !memory.holds(crash.instruction, 0) && !is_wild_jump => return None,
            // The kernel has lost the details.
            (_, libc::SI_USER) => return None,
            // What the guest has not mapped of its arena is inaccessible, under the host's key.
            (libc::SIGSEGV, SEGV_ACCERR | SEGV_PKUERR) if memory.holds(address, 1) => {
                if lock(&self.domain.space).is_mapped(address) { SEGV_ACCERR } else { SEGV_MAPERR }
            }
            (libc::SIGSEGV, SEGV_ACCERR | SEGV_PKUERR) => return None,
            _ => code,
        };
        Some(PlainSiginfo::from_fault(crash.signal, code, address))
    }

    /// Piles up a frame for each signal that is due, as Linux does.
    fn deliver_and_resume(&self, mut thread: Resumption, context: &mut GuestContext) -> Delivered {
        let interrupted = thread.registers.general;
        while let Some(delivery) = self.next_delivery().filter(|_| !self.domain.is_stopped()) {
            if delivery.action.handler == libc::SIG_DFL {
                let instruction = lock(&self.domain.space).original_site(interrupted.instruction);
                let at = General { instruction, ..interrupted };
                return Err(ended(Termination::Signal(delivery.info.signal), context, &at));
            }
            if self.push_frame(&mut thread, *delivery, None).is_err() {
                return Err(self.out_of_stack(&thread.registers.general, context));
            }
        }
        self.resume(&thread, context)
    }

    fn resume(&self, thread: &Resumption, context: &mut GuestContext) -> Delivered {
        (context.resume_with(&thread.registers, thread.top, self.domain.memory))
            .map_err(|_| self.out_of_stack(&thread.registers.general, context))
    }

    fn out_of_stack(&self, at: &General, context: &GuestContext) -> Box<TerminationRecord> {
        let needed = at.sp.wrapping_sub(2 * STACK_NEEDED);
        let termination = if lock(&self.domain.space).is_stack_overflow(needed, needed) {
            Termination::StackOverflow(None)
        } else {
            Termination::Signal(libc::SIGSEGV)
        };
        ended(termination, context, at)
    }
}
