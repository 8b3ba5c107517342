//! Passes the turn between a host and its worker through one shared word.
//!
//! The word says whose turn it is. A side that is about to sleep sets `SLEEPING` in it, and the
//! side that passes the turn swaps the word, and so learns whether it has to wake the other.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use crate::sys::futex;

pub const HOST: u32 = 0;
pub const WORKER: u32 = 1;
const SLEEPING: u32 = 2;

/// A word that threads can sleep on. The tests' model checker supplies another.
pub trait FutexWord {
    fn load(&self) -> u32;
    fn swap(&self, new: u32) -> u32;
    fn replace(&self, old: u32, new: u32) -> bool;
    /// Sleeps if the word is still `expected`. It may return early.
    fn sleep(&self, expected: u32, timeout: Option<Duration>);
    fn wake(&self);
}

impl FutexWord for AtomicU32 {
    #[inline]
    fn load(&self) -> u32 {
        self.load(Acquire)
    }

    #[inline]
    fn swap(&self, new: u32) -> u32 {
        self.swap(new, AcqRel)
    }

    fn replace(&self, old: u32, new: u32) -> bool {
        self.compare_exchange(old, new, AcqRel, Acquire).is_ok()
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
    if word.swap(side) & SLEEPING != 0 {
        word.wake();
    }
}

#[inline]
pub(super) fn has_turn(value: u32, side: u32) -> bool {
    value & WORKER == side
}

/// Sleeps once, unless it is `side`'s turn, and returns whether it is then.
pub fn sleep(word: &impl FutexWord, side: u32, timeout: Option<Duration>) -> bool {
    let value = word.load();
    if !has_turn(value, side) && word.replace(value, value | SLEEPING) {
        word.sleep(value | SLEEPING, timeout);
    }
    has_turn(word.load(), side)
}

/// In a worker: wakes the host without passing the turn, and gives it a moment. Returns false at
/// once if the host is not waiting for this word.
pub fn nudge_host(word: &impl FutexWord) -> bool {
    let value = word.load();
    if has_turn(value, WORKER) {
        word.wake();
        // Not on `word`, where two threads that nudge would wake each other.
        futex::wait(&AtomicU32::new(0), 0, Some(Duration::from_micros(50)));
    }
    has_turn(value, WORKER)
}

#[cfg(test)]
mod model;
