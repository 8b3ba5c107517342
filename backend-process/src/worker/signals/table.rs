//! The actions that the guest has set, as it reads them back.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};

use sandgate_core::os::lock;
use sandgate_core::os::signals::KernelAction;

use crate::sys::signals::LAST_SIGNAL;

const DEFAULT: KernelAction =
    KernelAction { handler: libc::SIG_DFL, flags: 0, restorer: 0, mask: 0 };
const SLOTS: usize = LAST_SIGNAL as usize + 1;

static ACTIONS: Mutex<[KernelAction; SLOTS]> = Mutex::new([DEFAULT; SLOTS]);
static HANDLERS: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; SLOTS];

pub fn has_handler(action: &KernelAction) -> bool {
    !matches!(action.handler, libc::SIG_DFL | libc::SIG_IGN)
}

pub fn has_flag(action: &KernelAction, flag: i32) -> bool {
    action.flags as i32 & flag != 0
}

/// The last function that was installed for `signal`. A delivery that has begun still finds it
/// when another thread has gone back to the default.
pub fn last_handler(signal: i32) -> usize {
    HANDLERS[signal as usize].load(SeqCst)
}

pub struct ActionTable(MutexGuard<'static, [KernelAction; SLOTS]>);

impl ActionTable {
    /// In a worker, signals must be blocked, so that no thread can meet the lock twice.
    pub fn lock() -> Self {
        Self(lock(&ACTIONS))
    }

    pub fn get(&self, signal: i32) -> KernelAction {
        self.0[signal as usize]
    }

    pub fn set(&mut self, signal: i32, action: KernelAction) {
        self.0[signal as usize] = action;
        if has_handler(&action) {
            HANDLERS[signal as usize].store(action.handler, SeqCst);
        }
    }
}
