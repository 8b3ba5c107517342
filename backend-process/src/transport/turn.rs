//! Passes the turn between a host and its worker through one shared word.
//!
//! The word says whose turn it is. A side that is about to sleep sets `SLEEPING` in it, and the
//! side that passes the turn swaps the word, and so learns whether it has to wake the other.
//! The remaining bits carry a note about waiting, on which only speed depends.
//!
//! Nothing else orders the two sides' accesses to the mailbox. Passing the turn releases them, and
//! seeing it acquires them. Each ordering is chosen above [`FutexWord`], so the model checks it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire};
use std::time::Duration;

use crate::sys::futex;

pub const HOST: u32 = 0;
pub const WORKER: u32 = 1;
const SLEEPING: u32 = 2;
const NOTE_SHIFT: u32 = 2;

/// A word that threads can sleep on. The tests' model checker supplies another.
pub trait FutexWord {
    fn load(&self, order: Ordering) -> u32;
    fn swap(&self, new: u32, order: Ordering) -> u32;
    fn replace(&self, old: u32, new: u32, order: Ordering) -> bool;
    /// Sleeps if the word is still `expected`. It may return early.
    fn sleep(&self, expected: u32, timeout: Option<Duration>);
    fn wake(&self);
}

impl FutexWord for AtomicU32 {
    #[inline]
    fn load(&self, order: Ordering) -> u32 {
        self.load(order)
    }

    #[inline]
    fn swap(&self, new: u32, order: Ordering) -> u32 {
        self.swap(new, order)
    }

    #[inline]
    fn replace(&self, old: u32, new: u32, order: Ordering) -> bool {
        self.compare_exchange(old, new, order, Ordering::Relaxed).is_ok()
    }

    fn sleep(&self, expected: u32, timeout: Option<Duration>) {
        futex::wait(self, expected, timeout);
    }

    fn wake(&self) {
        futex::wake_all(self);
    }
}

/// Gives the turn to `side`.
#[inline]
pub fn pass(word: &impl FutexWord, side: u32) {
    pass_with_note(word, side, 0);
}

/// Like [`pass`]. A `note` that is too large arrives as the largest that fits.
#[inline]
pub fn pass_with_note(word: &impl FutexWord, side: u32, note: u32) {
    let value = side | note.min(u32::MAX >> NOTE_SHIFT) << NOTE_SHIFT;
    if word.swap(value, AcqRel) & SLEEPING != 0 {
        word.wake();
    }
}

/// What came with the turn.
#[inline]
pub fn note(word: &impl FutexWord) -> u32 {
    word.load(Acquire) >> NOTE_SHIFT
}

/// For the side that has the turn.
#[inline]
pub fn is_other_asleep(word: &impl FutexWord) -> bool {
    word.load(Acquire) & SLEEPING != 0
}

/// Whether it is `side`'s turn. If so, that side may use the mailbox.
#[inline]
pub(super) fn has_come(word: &impl FutexWord, side: u32) -> bool {
    has_turn(word.load(Acquire), side)
}

#[inline]
fn has_turn(value: u32, side: u32) -> bool {
    value & WORKER == side
}

/// Sleeps once, unless it is `side`'s turn, and returns whether it is then.
pub fn sleep(word: &impl FutexWord, side: u32, timeout: Option<Duration>) -> bool {
    let value = word.load(Acquire);
    if !has_turn(value, side) && word.replace(value, value | SLEEPING, AcqRel) {
        word.sleep(value | SLEEPING, timeout);
    }
    has_come(word, side)
}

/// In a worker: wakes the host without passing the turn. Returns false if the host is not waiting
/// for this word.
pub fn wake_host(word: &impl FutexWord) -> bool {
    has_come(word, WORKER).then(|| word.wake()).is_some()
}

/// Like [`wake_host`], and gives it a moment.
pub fn nudge_host(word: &impl FutexWord) -> bool {
    // Not on `word`, where two threads that nudge would wake each other.
    let pause = || futex::wait(&AtomicU32::new(0), 0, Some(Duration::from_micros(50)));
    wake_host(word).then(pause).is_some()
}

#[cfg(test)]
mod model;
