//! The calls that wait. None installs a signal mask, and each fails with `EINTR` after a signal.

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use nix::time::{ClockId, clock_gettime};
use rustix::thread::futex;
use sandgate_core::os::{Errno, syscall};

/// A `struct pollfd`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PollEntry {
    pub descriptor: i32,
    pub events: i16,
    pub revents: i16,
}

/// The three sets of `select`. They have one length, which unlike an `fd_set`'s has no limit.
#[derive(Default)]
pub struct SelectSets([Vec<u64>; 3]);

impl SelectSets {
    pub fn insert(&mut self, set: usize, descriptor: usize) {
        let len = self.0[0].len().max(descriptor / 64 + 1);
        self.0.iter_mut().for_each(|words| words.resize(len, 0));
        self.0[set][descriptor / 64] |= 1 << (descriptor % 64);
    }

    pub fn contains(&self, set: usize, descriptor: usize) -> bool {
        self.0[set].get(descriptor / 64).is_some_and(|word| word >> (descriptor % 64) & 1 != 0)
    }
}

fn timespec(time: Duration) -> libc::timespec {
    libc::timespec { tv_sec: time.as_secs() as i64, tv_nsec: time.subsec_nanos().into() }
}

fn address_of(timeout: &mut Option<libc::timespec>) -> usize {
    timeout.as_mut().map_or(0, |timeout| ptr::from_mut(timeout) as usize)
}

/// What `clock` shows.
pub fn time_on(clock: libc::clockid_t) -> Result<Duration, Errno> {
    clock_gettime(ClockId::from_raw(clock)).map(Duration::from).map_err(|_| libc::EINVAL)
}

/// Sleeps until `clock` shows `end`.
pub fn sleep_until(clock: libc::clockid_t, end: Duration) -> Result<usize, Errno> {
    let end = libc::timespec { tv_sec: end.as_secs().min(i64::MAX as u64) as i64, ..timespec(end) };
    let args = [clock as usize, libc::TIMER_ABSTIME as usize, &raw const end as usize, 0];
    // SAFETY: the kernel only reads `end`.
    unsafe { syscall::plain(libc::SYS_clock_nanosleep, args) }
}

/// Sleeps if `word` is still `expected`. It may return early.
pub fn sleep_on(word: &AtomicU32, expected: u32) {
    let _ = futex::wait(word, futex::Flags::PRIVATE, expected, None);
}

/// Ends each [`sleep_on`] `word`.
pub fn wake_all(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::PRIVATE, i32::MAX as u32);
}

/// `ppoll`.
pub fn poll(entries: &mut [PollEntry], timeout: Option<Duration>) -> Result<usize, Errno> {
    let mut timeout = timeout.map(timespec);
    let args = [entries.as_mut_ptr() as usize, entries.len(), address_of(&mut timeout)];
    // SAFETY: the kernel writes only the entries and the timeout, which are borrowed mutably.
    unsafe { syscall::plain(libc::SYS_ppoll, args) }
}

/// `pselect6`. The sets change only if it succeeds.
pub fn select(sets: &mut SelectSets, timeout: Option<Duration>) -> Result<usize, Errno> {
    let count = sets.0[0].len() * 64;
    let mut timeout = timeout.map(timespec);
    let [read, write, except] = sets.0.each_mut().map(|set| set.as_mut_ptr() as usize);
    let args = [count, read, write, except, address_of(&mut timeout)];
    // SAFETY: the kernel writes only the timeout, and the words that hold `count` bits of each set.
    unsafe { syscall::plain(libc::SYS_pselect6, args) }
}
