//! The signals that have been sent to a thread, or to the guest as a whole, and not yet taken.

use std::collections::VecDeque;

use crate::x86::sys::signal::{PlainSiginfo, SYNCHRONOUS, bit};

#[derive(Clone, Copy)]
pub struct Queued {
    pub info: PlainSiginfo,
    /// The POSIX timer that sent it. A guest can forge what `info` says about that.
    pub timer: Option<i32>,
}

#[derive(Default)]
pub struct Pending {
    set: u64,
    queue: VecDeque<Queued>,
}

impl Pending {
    pub fn set(&self) -> u64 {
        self.set
    }

    pub fn push(&mut self, queued: Queued) {
        self.set |= bit(queued.info.signal);
        self.queue.push_back(queued);
    }

    /// Takes one of `wanted` in Linux's order: a fault's signal, then the lowest, and of that the oldest.
    pub fn pop(&mut self, wanted: u64) -> Option<Queued> {
        let ready = self.set & wanted;
        let first = [ready & SYNCHRONOUS, ready].into_iter().find(|set| *set != 0)?;
        let signal = first.trailing_zeros() as i32 + 1;
        self.remove(|queued| queued.info.signal == signal)
    }

    /// Takes the oldest that passes `test`.
    pub fn remove(&mut self, test: impl Fn(&Queued) -> bool) -> Option<Queued> {
        let removed = self.queue.remove(self.queue.iter().position(test)?)?;
        if !self.queue.iter().any(|queued| queued.info.signal == removed.info.signal) {
            self.set &= !bit(removed.info.signal);
        }
        Some(removed)
    }
}
