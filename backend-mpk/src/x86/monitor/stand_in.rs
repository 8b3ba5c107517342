//! Moves a guest's main thread off the caller's thread, which is then free for the messages of the
//! guest's other threads, and back.
//!
//! The guest notices nothing: its stack, thread-locals and id all go with its context.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use sandgate_core::fault::Termination;
use sandgate_core::os::Errno;
use sandgate_core::policy::supervise::{Syscall, SyscallResult};

use super::threads::spawn_listed;
use super::{Monitor, resume_main_thread, run_main_thread};
use crate::x86::abi::SYS_SHARE_EXCHANGE;
use crate::x86::domain::{Domain, TerminationRecord, ThreadOutcome};
use crate::x86::gate::GuestContext;
use crate::x86::thread::ThreadBlock;

impl Monitor<'_> {
    /// Answers `call`, which the policy does not know, if it is [`SYS_SHARE_EXCHANGE`].
    pub(super) fn serve_sharing(&self, call: &Syscall) -> Option<SyscallResult> {
        (call.number == SYS_SHARE_EXCHANGE && self.is_main).then(|| {
            self.domain.handover.is_shared.store(call.args[0] != 0, SeqCst);
            self.review_place();
            Ok(0)
        })
    }

    /// Decides whether the main thread moves as this call returns. A guest with no other thread
    /// stays, since each message of a stand-in costs two wake-ups.
    pub(super) fn review_place(&self) {
        let handover = &self.domain.handover;
        let must_move = match (handover.has_stand_in.load(SeqCst), handover.is_shared.load(SeqCst))
        {
            (true, is_shared) => !is_shared,
            (false, is_shared) => is_shared && !self.is_only_thread(),
        };
        self.must_move.set(self.is_main && must_move);
    }
}

/// Has a new thread go on with `main`, whose system call returns `result`.
pub fn start_stand_in(
    domain: &Arc<Domain>,
    mut main: GuestContext,
    result: usize,
) -> Result<(), Errno> {
    domain.handover.has_stand_in.store(true, SeqCst);
    let run = move |domain: &Arc<Domain>, block: &ThreadBlock| {
        // The caller waits for nothing else, so it must hear even of a bug in the monitor.
        let outcome =
            catch_unwind(AssertUnwindSafe(|| run_turns(domain, block, &mut main, result)));
        let outcome = outcome.unwrap_or_else(|_| ended_by(Termination::Signal(libc::SIGABRT)));
        domain.handover.give_back(outcome, main);
    };
    let started = spawn_listed(domain, |_, _| {}, run);
    started.map(drop).inspect_err(|_| domain.handover.has_stand_in.store(false, SeqCst))
}

fn run_turns(
    domain: &Arc<Domain>,
    block: &ThreadBlock,
    main: &mut GuestContext,
    result: usize,
) -> ThreadOutcome {
    let mut outcome = resume_main_thread(domain, block, main, result);
    loop {
        domain.depart();
        let ThreadOutcome::Message = outcome else { return outcome };
        if let Err(termination) = domain.handover.post(&domain.stop) {
            return ended_by(termination);
        }
        outcome = run_main_thread(domain, block, main);
    }
}

fn ended_by(termination: Termination) -> ThreadOutcome {
    ThreadOutcome::Terminated(TerminationRecord::without_thread(termination))
}
