//! What Linux would keep of a process's signals: actions, masks and pending sets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use sandgate_core::os::Errno;
use sandgate_core::os::signals::KernelAction;

use super::pending::{Pending, Queued};
use super::readers::Reader;
use super::stack::SignalStack;
use super::timers::Timers;
use crate::x86::sys::signal::{PlainSiginfo, SYNCHRONOUS, bit};

/// A thread's id, or [`MAIN_THREAD`].
pub type ThreadKey = i32;
/// The main thread's id changes with the guest's, so it has a key of its own. It is the lowest.
pub const MAIN_THREAD: ThreadKey = 0;

pub const LAST_SIGNAL: i32 = 64;
pub const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP);
/// The signals whose handlers run only with `allow_fault_handlers`.
pub const FAULTS: u64 = SYNCHRONOUS & !bit(libc::SIGSYS);
const FIRST_REAL_TIME: i32 = 32;
/// Nobody would continue a guest that had stopped, so it goes on as if that had been done.
const STOPS: u64 =
    bit(libc::SIGSTOP) | bit(libc::SIGTSTP) | bit(libc::SIGTTIN) | bit(libc::SIGTTOU);
const IGNORED_BY_DEFAULT: u64 =
    STOPS | bit(libc::SIGCHLD) | bit(libc::SIGCONT) | bit(libc::SIGURG) | bit(libc::SIGWINCH);
/// They are in the host's memory.
const MOST_QUEUED: usize = 4096;

#[derive(Default)]
pub struct ThreadSignals {
    pub(super) mask: u64,
    /// What it waits for in `sigtimedwait` or on a signalfd.
    pub awaited: u64,
    pub stack: SignalStack,
    pub(super) pending: Pending,
    /// Set while it has to look at its signals. Only the thread itself clears it.
    pub bell: Arc<AtomicBool>,
}

impl ThreadSignals {
    pub fn mask(&self) -> u64 {
        self.mask
    }

    fn wanted(&self) -> u64 {
        !self.mask | self.awaited
    }
}

/// A signal that a thread has taken. Unless the action is the default, which is then fatal, the
/// thread already has the handler's mask.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub info: PlainSiginfo,
    pub action: KernelAction,
    /// The mask to go back to.
    pub mask: u64,
}

pub struct SignalState {
    pub(super) actions: [KernelAction; LAST_SIGNAL as usize],
    pub(super) threads: BTreeMap<ThreadKey, ThreadSignals>,
    pub(super) shared: Pending,
    pub(super) queued: usize,
    pub(super) timers: Timers,
    pub(super) readers: Vec<Reader>,
    /// The threads whose bells have been rung since the state was locked.
    pub(super) rung: Vec<ThreadKey>,
    runs_fault_handlers: bool,
    /// Whether any handler has been started, without which there is no frame to return through.
    pub has_run_handler: bool,
    /// Whether the user has been told that a handler for faults will not run.
    pub has_refused_handler: bool,
}

impl SignalState {
    pub(super) fn new(main_bell: Arc<AtomicBool>, runs_fault_handlers: bool) -> Self {
        let mut actions = [KernelAction::default(); LAST_SIGNAL as usize];
        // Rust's start-up, which does not run in a guest, would have ignored the first.
        for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
            actions[signal as usize - 1].handler = libc::SIG_IGN;
        }
        let main = ThreadSignals { bell: main_bell, ..ThreadSignals::default() };
        Self {
            actions,
            threads: [(MAIN_THREAD, main)].into(),
            shared: Pending::default(),
            queued: 0,
            timers: Timers::default(),
            readers: Vec::new(),
            rung: Vec::new(),
            runs_fault_handlers,
            has_run_handler: false,
            has_refused_handler: false,
        }
    }

    /// A thread that is running.
    pub fn thread(&mut self, key: ThreadKey) -> &mut ThreadSignals {
        self.threads.get_mut(&key).expect("a thread is listed for as long as it runs")
    }

    pub fn has_thread(&self, key: ThreadKey) -> bool {
        self.threads.contains_key(&key)
    }

    pub fn add_thread(&mut self, key: ThreadKey, mask: u64) {
        self.threads.insert(key, ThreadSignals { mask, ..ThreadSignals::default() });
    }

    pub fn remove_thread(&mut self, key: ThreadKey) {
        let Some(mut thread) = self.threads.remove(&key) else { return };
        while let Some(queued) = thread.pending.pop(u64::MAX) {
            self.settle(queued);
        }
        self.assign_shared();
    }

    pub fn action(&self, signal: i32) -> KernelAction {
        self.actions[signal as usize - 1]
    }

    pub fn set_action(&mut self, signal: i32, action: KernelAction) {
        self.actions[signal as usize - 1] =
            KernelAction { mask: action.mask & !UNBLOCKABLE, ..action };
        if self.ignores(signal) {
            while self.withdraw(|queued| queued.info.signal == signal) {}
        }
    }

    fn ignores(&self, signal: i32) -> bool {
        match self.action(signal).handler {
            libc::SIG_DFL => IGNORED_BY_DEFAULT & bit(signal) != 0,
            handler => handler == libc::SIG_IGN,
        }
    }

    /// Whether a handler for `signal` would run.
    pub fn may_handle(&self, signal: i32) -> bool {
        self.runs_fault_handlers || FAULTS & bit(signal) == 0
    }

    fn handles(&self, signal: i32) -> bool {
        !matches!(self.action(signal).handler, libc::SIG_DFL | libc::SIG_IGN)
            && self.may_handle(signal)
    }

    /// Whether sending `signal` to a thread, or else to the guest, ends the guest at once.
    pub fn is_fatal(&self, signal: i32, target: Option<ThreadKey>) -> bool {
        let takes_it = |(key, thread): (&ThreadKey, &ThreadSignals)| {
            target.is_none_or(|target| target == *key) && thread.mask & bit(signal) == 0
        };
        !self.ignores(signal) && !self.handles(signal) && self.threads.iter().any(takes_it)
    }

    pub fn set_mask(&mut self, key: ThreadKey, mask: u64) {
        self.thread(key).mask = mask & !UNBLOCKABLE;
        if self.pending_for(key) & self.thread(key).wanted() != 0 {
            self.ring(key);
        }
        self.assign_shared();
    }

    pub fn pending_for(&mut self, key: ThreadKey) -> u64 {
        self.shared.set() | self.thread(key).pending.set()
    }

    /// Sends a signal to a thread, or else to the guest.
    pub fn send(&mut self, info: PlainSiginfo, target: Option<ThreadKey>) -> Result<(), Errno> {
        let pending = match target {
            Some(key) => &self.threads.get(&key).ok_or(libc::ESRCH)?.pending,
            None => &self.shared,
        };
        let is_queued = info.signal >= FIRST_REAL_TIME;
        let is_full = self.queued >= MOST_QUEUED;
        // `kill` cannot fail for want of room, so its signal then merges like an ordinary one.
        if is_queued && is_full && info.code != libc::SI_USER {
            return Err(libc::EAGAIN);
        }
        if is_queued && !is_full || pending.set() & bit(info.signal) == 0 {
            self.enqueue(Queued { info, timer: None }, target);
        }
        Ok(())
    }

    /// Returns false if the signal has been dropped.
    pub(super) fn enqueue(&mut self, queued: Queued, target: Option<ThreadKey>) -> bool {
        let (signal, is_ignored) = (bit(queued.info.signal), self.ignores(queued.info.signal));
        let Some(thread) = self.threads.get_mut(&target.unwrap_or(MAIN_THREAD)) else {
            return false;
        };
        // One that is blocked may have a handler by the time that it is unblocked.
        if is_ignored && thread.mask & signal == 0 {
            return false;
        }
        self.queued += 1;
        if let Some(key) = target {
            thread.pending.push(queued);
            if thread.wanted() & signal != 0 {
                self.ring(key);
            }
        } else {
            self.shared.push(queued);
            self.assign_shared();
        }
        self.announce_to_readers(signal);
        true
    }

    fn ring(&mut self, key: ThreadKey) {
        if !self.thread(key).bell.swap(true, SeqCst) {
            self.rung.push(key);
        }
    }

    /// Rings, for each signal to the guest, the first thread that wants it.
    pub fn assign_shared(&mut self) {
        let mut left = self.shared.set();
        for (key, thread) in &self.threads {
            if left == 0 {
                break;
            }
            if left & thread.wanted() != 0 && !thread.bell.swap(true, SeqCst) {
                self.rung.push(*key);
            }
            left &= !thread.wanted();
        }
    }

    /// Takes one of `set` for a thread, whatever its mask and the signal's action.
    pub fn take_one_of(&mut self, key: ThreadKey, set: u64) -> Option<PlainSiginfo> {
        let queued = self.thread(key).pending.pop(set).or_else(|| self.shared.pop(set))?;
        Some(self.settle(queued))
    }

    /// Drops the first signal that passes `test`, wherever it waits.
    pub(super) fn withdraw(&mut self, test: impl Fn(&Queued) -> bool) -> bool {
        let own = self.threads.values_mut().map(|thread| &mut thread.pending);
        let found = own.chain([&mut self.shared]).find_map(|pending| pending.remove(&test));
        found.map(|queued| self.settle(queued)).is_some()
    }

    /// Does the accounts for a signal that has left its queue.
    fn settle(&mut self, Queued { mut info, timer }: Queued) -> PlainSiginfo {
        self.queued -= 1;
        if let Some(id) = timer {
            info.set_overrun(self.timers.signal_taken(id));
        }
        self.quieten_readers();
        info
    }

    /// Takes the next signal that a thread has to act on. If there is none, it clears the bell.
    pub fn take_delivery(&mut self, key: ThreadKey) -> Option<Delivery> {
        let ThreadSignals { mask, awaited, .. } = *self.thread(key);
        while let Some(info) = self.take_one_of(key, !(mask | awaited)) {
            if !self.ignores(info.signal) {
                let fatal = Delivery { info, action: KernelAction::default(), mask };
                return Some(self.start_handler(key, info).unwrap_or(fatal));
            }
        }
        let has_awaited = self.pending_for(key) & awaited != 0;
        self.thread(key).bell.store(has_awaited, SeqCst);
        None
    }

    /// Does what the start of a handler does to the mask and the action, if there is one to run.
    pub fn start_handler(&mut self, key: ThreadKey, info: PlainSiginfo) -> Option<Delivery> {
        let (signal, mask) = (info.signal, self.thread(key).mask);
        if !self.handles(signal) || mask & bit(signal) != 0 {
            return None;
        }
        let action = self.action(signal);
        if action.flags as i32 & libc::SA_RESETHAND != 0 {
            self.actions[signal as usize - 1].handler = libc::SIG_DFL;
        }
        let deferred = if action.flags as i32 & libc::SA_NODEFER == 0 { bit(signal) } else { 0 };
        self.set_mask(key, mask | action.mask | deferred);
        self.has_run_handler = true;
        Some(Delivery { info, action, mask })
    }
}
