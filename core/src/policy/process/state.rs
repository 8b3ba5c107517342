//! What a guest has set, kept where any of its threads can read it without a lock.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use super::GuestProcess;
use super::limits::RESOURCES;
use crate::os::attributes::Limits;
use crate::os::{Errno, image};

/// The most threads that can have hints of their own at one time.
pub const MOST_THREADS: usize = 1025;
/// A thread's name, with its terminator.
pub(super) const NAME_SIZE: usize = 16;
/// A `cpu_set_t`.
pub(super) const MASK_SIZE: usize = 128;
const HINTS_SIZE: usize = 12 + NAME_SIZE + MASK_SIZE;

/// What a thread can set and read back. None of it has any other effect.
#[derive(Clone, Copy)]
pub(super) enum Hint {
    Nice,
    IoPriority,
    Scheduler,
    Name,
    Affinity,
}

impl Hint {
    fn place(self) -> Range<usize> {
        match self {
            Self::Nice => 0..4,
            Self::IoPriority => 4..8,
            Self::Scheduler => 8..12,
            Self::Name => 12..12 + NAME_SIZE,
            Self::Affinity => 12 + NAME_SIZE..HINTS_SIZE,
        }
    }

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// One thread's hints.
pub struct ThreadHints {
    /// 0 while the entry is free.
    thread: AtomicI32,
    present: AtomicU8,
    bytes: [AtomicU8; HINTS_SIZE],
}

impl ThreadHints {
    /// A free entry. It is all zeros, so a static array of them costs nothing until it is used.
    pub const fn free() -> Self {
        let bytes = [const { AtomicU8::new(0) }; HINTS_SIZE];
        Self { thread: AtomicI32::new(0), present: AtomicU8::new(0), bytes }
    }

    fn belongs_to(&self, thread: i32) -> bool {
        self.thread.load(SeqCst) == thread
    }

    /// Gives `thread` the entry, if its own has ended unseen, as musl's detached threads do.
    fn take_over(&self, guest: &impl GuestProcess, thread: i32) -> bool {
        let owner = self.thread.load(SeqCst);
        let is_taken = owner != guest.process_id()
            && !guest.has_other_thread(owner)
            && self.thread.compare_exchange(owner, thread, SeqCst, SeqCst).is_ok();
        if is_taken {
            self.present.store(0, SeqCst);
        }
        is_taken
    }

    fn clear(&self) {
        self.present.store(0, SeqCst);
        self.thread.store(0, SeqCst);
    }
}

/// A guest's limits, and what its threads start with.
pub struct ProcessState {
    pub(super) stack_size: u64,
    pub(super) name: [u8; NAME_SIZE],
    limits: [[AtomicU64; 2]; RESOURCES as usize],
    /// A bit for each resource whose limits the guest has set.
    limited: AtomicU32,
    /// No entry of the threads' hints from this one on is in use.
    entries: AtomicUsize,
}

/// What a forked child keeps of a [`ProcessState`].
#[derive(Default)]
pub struct InheritedState {
    limits: Vec<(u32, Limits)>,
    /// Which hints the main thread has, and their bytes.
    hints: Option<(u8, [u8; HINTS_SIZE])>,
}

impl ProcessState {
    /// The state of a fresh guest, whose main stack is a mapping of `stack_size` bytes.
    pub fn new(stack_size: usize) -> Self {
        let program = image::program_path().file_name().unwrap_or_default().as_bytes();
        let (mut name, len) = ([0; NAME_SIZE], program.len().min(NAME_SIZE - 1));
        name[..len].copy_from_slice(&program[..len]);
        let (limits, limited, entries) = Default::default();
        Self { stack_size: stack_size as u64, name, limits, limited, entries }
    }

    /// Forgets all that a guest has set. None of its threads may run.
    pub fn reset(&self, hints: &[ThreadHints]) {
        self.limited.store(0, Relaxed);
        hints.iter().take(self.entries.swap(0, Relaxed)).for_each(ThreadHints::clear);
    }

    /// What a child of the thread `main` would start with.
    pub fn for_child(&self, hints: &[ThreadHints], main: i32) -> InheritedState {
        let limits = (0..RESOURCES).filter_map(|it| Some((it, self.limits(it)?))).collect();
        let hints = self.entry_of(hints, main).map(|entry| {
            (entry.present.load(Acquire), entry.bytes.each_ref().map(|byte| byte.load(Relaxed)))
        });
        InheritedState { limits, hints }
    }

    /// Like [`reset`](Self::reset), but it then has `from`, with `main` for its only thread.
    pub fn inherit(&self, hints: &[ThreadHints], main: i32, from: &InheritedState) {
        self.reset(hints);
        from.limits.iter().for_each(|(resource, limits)| self.set_limits(*resource, *limits));
        if let (Some((present, bytes)), Some(entry)) = (from.hints, hints.first()) {
            entry.bytes.iter().zip(bytes).for_each(|(place, byte)| place.store(byte, Relaxed));
            entry.present.store(present, Release);
            entry.thread.store(main, SeqCst);
            self.entries.store(1, SeqCst);
        }
    }

    /// Lets a thread keep its hints when a fork gives it a new id.
    pub fn renumber_thread(&self, hints: &[ThreadHints], old: i32, new: i32) {
        self.entry_of(hints, old).inspect(|entry| entry.thread.store(new, SeqCst));
    }

    fn entry_of<'a>(&self, hints: &'a [ThreadHints], thread: i32) -> Option<&'a ThreadHints> {
        hints.iter().take(self.entries.load(SeqCst)).find(|entry| entry.belongs_to(thread))
    }

    /// Frees the hints of a thread that ends, whose id another may get.
    pub fn forget_thread(&self, hints: &[ThreadHints], thread: i32) {
        let used = hints.iter().take(self.entries.load(SeqCst));
        used.filter(|entry| entry.belongs_to(thread)).for_each(ThreadHints::clear);
    }

    pub(super) fn limits(&self, resource: u32) -> Option<Limits> {
        (self.limited.load(Acquire) & 1 << resource != 0)
            .then(|| self.limits[resource as usize].each_ref().map(|limit| limit.load(Relaxed)))
    }

    pub(super) fn set_limits(&self, resource: u32, limits: Limits) {
        let places = self.limits[resource as usize].iter();
        places.zip(limits).for_each(|(place, limit)| place.store(limit, Relaxed));
        self.limited.fetch_or(1 << resource, Release);
    }
}

/// What `thread` has set. Failing that, it inherits from the main thread.
pub(super) fn hint<const N: usize>(
    guest: &impl GuestProcess,
    thread: i32,
    hint: Hint,
) -> Option<[u8; N]> {
    let used = Some(guest.state().entries.load(SeqCst)).filter(|used| *used != 0)?;
    let entry = [thread, guest.process_id()].into_iter().find_map(|thread| {
        let mut entries = guest.thread_hints().iter().take(used);
        entries.find(|it| it.belongs_to(thread) && it.present.load(Acquire) & hint.bit() != 0)
    })?;
    let bytes = &entry.bytes[hint.place()];
    Some(std::array::from_fn(|index| bytes[index].load(Relaxed)))
}

pub(super) fn set_hint(
    guest: &impl GuestProcess,
    thread: i32,
    hint: Hint,
    bytes: &[u8],
) -> Result<usize, Errno> {
    let (entries, used) = (guest.thread_hints(), &guest.state().entries);
    let claim = |entry: &ThreadHints| entry.thread.compare_exchange(0, thread, SeqCst, SeqCst);
    let index = (entries.iter().take(used.load(SeqCst)))
        .position(|entry| entry.belongs_to(thread))
        .or_else(|| entries.iter().position(|entry| claim(entry).is_ok()))
        .or_else(|| entries.iter().position(|entry| entry.take_over(guest, thread)))
        .ok_or(libc::ENOMEM)?;
    used.fetch_max(index + 1, SeqCst);
    let places = entries[index].bytes[hint.place()].iter();
    places.zip(bytes).for_each(|(place, byte)| place.store(*byte, Relaxed));
    entries[index].present.fetch_or(hint.bit(), Release);
    Ok(0)
}
