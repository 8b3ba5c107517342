//! What a worker tells its host beside its messages. The host takes all of it as hostile.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use sandgate_core::fault::{Access, Crash, Termination};
use sandgate_core::os::mapping::Atomics;
use sandgate_core::protocol::{Mailbox, StderrTail};

use super::pin::PinState;
use super::refusals::RefusalQueue;

/// It lies in the mailbox. Writing it neither allocates nor locks, so a signal handler may.
#[repr(C)]
pub struct WorkerStatus {
    termination: [AtomicUsize; 5],
    /// Not 0 once the worker needs the host to carry out its output.
    pub needs_relay: AtomicU32,
    /// Not 0 once it may have a file: from its template, or by a call on a path.
    pub has_files: AtomicU32,
    /// Whether it has all its CPUs.
    pub pin: PinState,
    /// What it last wrote to stderr.
    pub stderr: StderrTail,
    /// What it was refused.
    pub refusals: RefusalQueue,
}

// SAFETY: its fields, and those of a `PinState`, a `Ring` and a `RefusalQueue`, are atomic integers.
unsafe impl Atomics for WorkerStatus {}

const ACCESSES: [Access; 4] = [Access::Read, Access::Write, Access::Execute, Access::Unknown];

impl WorkerStatus {
    /// The status in a worker's mailbox.
    #[inline]
    pub fn of(mailbox: &Mailbox) -> &Self {
        mailbox.backend_area()
    }

    /// Whether the worker has said how it ended.
    #[inline]
    pub fn has_terminated(&self) -> bool {
        self.termination[0].load(SeqCst) != 0
    }

    /// In the worker: says how it ended.
    pub fn record(&self, termination: Termination) {
        let words = match termination {
            Termination::Crash(crash) => {
                let detail = crash.access as usize | usize::from(crash.address.is_some()) << 2;
                [1, crash.signal as usize, crash.instruction, crash.address.unwrap_or(0), detail]
            }
            Termination::StackOverflow(instruction) => [2, 0, instruction.unwrap_or(0), 0, 0],
            Termination::Signal(signal) => [3, signal as usize, 0, 0, 0],
            Termination::Exit(code) => [4, code as usize, 0, 0, 0],
            Termination::Denied(number) => [5, number as usize, 0, 0, 0],
            Termination::TempDirOverrun => [6, 0, 0, 0, 0],
            Termination::BrokerLost => [7, 0, 0, 0, 0],
            Termination::Stopped => [0; 5],
        };
        // The tag goes last: it says that the rest is there.
        self.termination.iter().zip(words).rev().for_each(|(slot, word)| slot.store(word, Release));
    }

    /// What a worker recorded.
    pub fn termination(&self) -> Option<Termination> {
        let tag = self.termination[0].load(Acquire);
        let [_, number, instruction, address, detail] =
            self.termination.each_ref().map(|word| word.load(Relaxed));
        Some(match tag {
            1 => Termination::Crash(Crash {
                signal: number as i32,
                address: (detail & 4 != 0).then_some(address),
                access: ACCESSES[detail & 3],
                instruction,
            }),
            2 => Termination::StackOverflow((instruction != 0).then_some(instruction)),
            3 => Termination::Signal(number as i32),
            4 => Termination::Exit(number as i32),
            5 => Termination::Denied(number as i64),
            6 => Termination::TempDirOverrun,
            7 => Termination::BrokerLost,
            _ => return None,
        })
    }
}
