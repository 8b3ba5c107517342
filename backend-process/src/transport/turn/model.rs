//! Checks [`turn::pass`], [`turn::has_come`] and [`turn::sleep`] with loom, under every interleaving
//! that has at most a few preemptions. It judges by the orderings, and not by what this CPU does.
//!
//! Nobody wakes by a timeout here, so a lost wake-up is a deadlock. A side that touches the mailbox
//! out of turn is a data race.

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed};
use std::time::Duration;

use loom::cell::Cell;
use loom::sync::atomic::AtomicU32;
use loom::sync::{Condvar, Mutex};

use crate::transport::turn::{self, FutexWord, HOST, WORKER};

const CALLS: u32 = 2;
/// Without a bound the search takes minutes.
const PREEMPTIONS: usize = 3;

/// The operation that ignores the ordering it is given, to show that the model notices.
#[derive(Clone, Copy, PartialEq)]
enum Weakened {
    Nothing,
    Load,
    Swap,
}

/// The shared word, and the kernel's queue of sleepers.
struct ModelFutex {
    word: AtomicU32,
    weakened: Weakened,
    queue: Mutex<()>,
    woken: Condvar,
}

impl FutexWord for ModelFutex {
    fn load(&self, order: Ordering) -> u32 {
        self.word.load(if self.weakened == Weakened::Load { Relaxed } else { order })
    }

    fn swap(&self, new: u32, order: Ordering) -> u32 {
        self.word.swap(new, if self.weakened == Weakened::Swap { Relaxed } else { order })
    }

    fn replace(&self, old: u32, new: u32, order: Ordering) -> bool {
        self.word.compare_exchange(old, new, order, Relaxed).is_ok()
    }

    fn sleep(&self, expected: u32, _: Option<Duration>) {
        let queue = self.queue.lock().unwrap();
        if self.word.load(Relaxed) == expected {
            drop(self.woken.wait(queue));
        }
    }

    fn wake(&self) {
        let _queue = self.queue.lock().unwrap();
        self.woken.notify_all();
    }
}

struct ModelMailbox {
    turn: ModelFutex,
    message: Cell<u32>,
}

impl ModelMailbox {
    /// Waits for `side`'s turn, and replaces the `expected` message with the next number.
    fn answer(&self, side: u32, expected: u32) {
        // One look stands for all of a side that spins or yields.
        if !turn::has_come(&self.turn, side) {
            while !turn::sleep(&self.turn, side, None) {}
        }
        let found = self.message.replace(expected + 1);
        assert_eq!(found, expected);
    }
}

fn check(pass: fn(&ModelFutex, u32), weakened: Weakened) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(PREEMPTIONS);
    model.check(move || {
        let (word, queue, woken) = (AtomicU32::new(HOST), Mutex::new(()), Condvar::new());
        let turn = ModelFutex { word, weakened, queue, woken };
        #[allow(clippy::arc_with_non_send_sync)] // loom's threads share one real thread
        let mailbox = Arc::new(ModelMailbox { turn, message: Cell::new(0) });
        let theirs = Arc::clone(&mailbox);
        loom::thread::spawn(move || {
            for call in 0..CALLS {
                theirs.answer(WORKER, 2 * call + 1);
                pass(&theirs.turn, HOST);
            }
        });
        for call in 0..CALLS {
            mailbox.answer(HOST, 2 * call);
            pass(&mailbox.turn, WORKER);
        }
        mailbox.answer(HOST, 2 * CALLS);
    });
}

#[test]
fn no_wake_up_is_lost_and_no_message_is_touched_out_of_turn() {
    check(turn::pass, Weakened::Nothing);
}

#[test]
#[should_panic(expected = "deadlock")]
fn looking_for_a_sleeper_before_the_swap_loses_a_wake_up() {
    let pass = |futex: &ModelFutex, side| {
        let is_asleep = futex.load(Acquire) > WORKER;
        futex.swap(side, AcqRel);
        if is_asleep {
            futex.wake();
        }
    };
    check(pass, Weakened::Nothing);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn a_relaxed_swap_does_not_publish_the_message() {
    check(turn::pass, Weakened::Swap);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn a_relaxed_load_does_not_receive_the_message() {
    check(turn::pass, Weakened::Load);
}
