//! A guest's own signals and timers. None of them exists in the kernel, so they cannot touch the
//! host's, and no mask or handler has a say in how a guest is stopped.

mod pending;
mod stack;
mod state;
mod readers;
mod timers;
mod courier;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Condvar, Mutex};

use sandgate_core::os::lock;
use sandgate_core::os::signals::KernelAction;
use sandgate_core::os::threads::Thread;

pub use self::courier::LockedSignals;
use self::readers::Reader;
pub use self::stack::SignalStack;
use self::state::SignalState;
pub use self::state::{Delivery, LAST_SIGNAL, MAIN_THREAD, ThreadKey, UNBLOCKABLE};
pub use self::timers::{Clock, Notice, Schedule, TimerId};

pub struct GuestSignals {
    state: Mutex<SignalState>,
    pub main_bell: Arc<AtomicBool>,
    /// Locked after the state.
    courier: Mutex<Option<Thread>>,
    has_courier: AtomicBool,
    /// What the courier waits on.
    changed: Condvar,
    has_nudged_caller: AtomicBool,
    runs_fault_handlers: bool,
}

/// What a forked child keeps of its parent's signals. It has no timers, and nothing is pending.
pub struct InheritedSignals {
    actions: [KernelAction; LAST_SIGNAL as usize],
    mask: u64,
    stack: SignalStack,
    readers: Vec<Reader>,
}

impl GuestSignals {
    pub fn new(runs_fault_handlers: bool) -> Self {
        let main_bell = Arc::default();
        Self {
            state: SignalState::new(Arc::clone(&main_bell), runs_fault_handlers).into(),
            main_bell,
            courier: Mutex::default(),
            has_courier: false.into(),
            changed: Condvar::new(),
            has_nudged_caller: false.into(),
            runs_fault_handlers,
        }
    }

    /// Without one, no signal can come from outside the thread that gets it.
    #[inline]
    pub fn has_courier(&self) -> bool {
        self.has_courier.load(Relaxed)
    }

    pub fn for_child(&self) -> InheritedSignals {
        let mut state = lock(&self.state);
        while state.withdraw(|_| true) {}
        let main = state.thread(MAIN_THREAD);
        let (mask, stack) = (main.mask, main.stack);
        InheritedSignals { actions: state.actions, mask, stack, readers: state.readers.clone() }
    }

    /// Starts afresh. Neither the courier nor any thread of the guest may be running.
    pub fn inherit(&self, from: &InheritedSignals) {
        let mut state = lock(&self.state);
        while state.withdraw(|_| true) {}
        self.main_bell.store(false, SeqCst);
        *state = SignalState::new(Arc::clone(&self.main_bell), self.runs_fault_handlers);
        (state.actions, state.readers) = (from.actions, from.readers.clone());
        let main = state.thread(MAIN_THREAD);
        (main.mask, main.stack) = (from.mask, from.stack);
    }
}
