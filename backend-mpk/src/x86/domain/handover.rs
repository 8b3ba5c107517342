//! Gets a message from any of a guest's threads to the caller's thread.
//!
//! Usually the caller's thread runs the guest's main thread, and only that posts. While a guest shares
//! its exchange and has other threads, a *stand-in* runs the main thread, and the caller's waits here.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Condvar, Mutex, PoisonError};

use sandgate_core::fault::Termination;
use sandgate_core::os::lock;

use super::ThreadOutcome;
use crate::x86::gate::GuestContext;
use crate::x86::sys::wait;

const IDLE: u32 = 0;
const POSTED: u32 = 1;
const TAKEN: u32 = 2;

#[derive(Default)]
pub struct Handover {
    /// Whether the guest has said that any of its threads may post.
    pub is_shared: AtomicBool,
    pub has_stand_in: AtomicBool,
    /// The state of the one message. Its poster sleeps on it, where a kick can wake it.
    message: AtomicU32,
    /// The main thread, when the stand-in has given it back.
    returned: Mutex<Option<(ThreadOutcome, GuestContext)>>,
    changed: Condvar,
}

impl Handover {
    /// On a thread that has posted a message: waits for the answer, or until `stop` is set.
    pub fn post(&self, stop: &AtomicBool) -> Result<(), Termination> {
        let is_in_turn = self.is_shared.load(SeqCst) && self.advance(IDLE, POSTED);
        if !is_in_turn {
            return Err(Termination::Signal(libc::SIGILL));
        }
        drop(lock(&self.returned));
        self.changed.notify_one();
        loop {
            match self.message.load(SeqCst) {
                _ if stop.load(SeqCst) => return Err(Termination::Stopped),
                IDLE => return Ok(()),
                state => wait::sleep_on(&self.message, state),
            }
        }
    }

    /// On the stand-in, as its last act.
    pub fn give_back(&self, outcome: ThreadOutcome, main: GuestContext) {
        *lock(&self.returned) = Some((outcome, main));
        self.changed.notify_one();
    }

    /// On the caller's thread: lets the last poster go on, and waits for the next message or else for
    /// the main thread. A guest that ends or is stopped always gives that back.
    pub fn pass_turn(&self) -> Option<(ThreadOutcome, GuestContext)> {
        if self.advance(TAKEN, IDLE) {
            wait::wake_all(&self.message);
        }
        let is_quiet =
            |returned: &mut Option<_>| returned.is_none() && !self.advance(POSTED, TAKEN);
        let returned = self.changed.wait_while(lock(&self.returned), is_quiet);
        returned.unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Makes it that of a fresh guest. No thread of the guest may be running.
    pub fn reset(&self) {
        self.is_shared.store(false, SeqCst);
        self.has_stand_in.store(false, SeqCst);
        self.message.store(IDLE, SeqCst);
        *lock(&self.returned) = None;
    }

    fn advance(&self, from: u32, to: u32) -> bool {
        self.message.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }
}
