//! Serves the calls that wait for time to pass or for descriptors.
//!
//! The host's signals must not cut a wait short, and a guest's signal mask must not be installed.

use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use nix::time::{ClockId, clock_gettime};
use sandgate_core::os::Errno;
use sandgate_core::policy::MAX_DESCRIPTORS;
use sandgate_core::policy::supervise::{GuestThread, Syscall, SyscallResult};

use super::Monitor;
use super::numbers::CLOSED;
use crate::x86::sys::wait::{self, PollEntry, SelectSets};

/// A timeout as `poll` and `epoll_wait` take it: a negative one never ends.
pub(super) fn milliseconds(count: usize) -> Option<Duration> {
    u64::try_from(count as i32).ok().map(Duration::from_millis)
}

fn time_on(clock: i32) -> Result<Duration, Errno> {
    clock_gettime(ClockId::from_raw(clock)).map(Duration::from).map_err(|_| libc::EINVAL)
}

impl Monitor<'_> {
    /// Sleeps for the length of time at `address`.
    ///
    /// It aims at a point in time. What the kernel says is left after a signal includes the timer
    /// slack, and grows if signals are frequent.
    pub(super) fn sleep(&self, clock: i32, address: usize) -> SyscallResult {
        let length = self.read_time(address, 1)?.ok_or(libc::EFAULT)?;
        // Setting the date does not change a length of time.
        let clock = if clock == libc::CLOCK_REALTIME { libc::CLOCK_MONOTONIC } else { clock };
        let end = time_on(clock)?.saturating_add(length);
        Ok(self.uninterrupted(|| wait::sleep_until(clock, end))?)
    }

    pub(super) fn epoll_wait(
        &self,
        descriptor: usize,
        events: usize,
        count: usize,
        timeout: Option<Duration>,
    ) -> Result<usize, Errno> {
        self.until(timeout, |left| {
            let left = left.map_or(-1, |left| left.as_micros().div_ceil(1000) as i32);
            self.forward_once(&Syscall {
                number: libc::SYS_epoll_wait,
                args: [descriptor, events, count, left as usize, 0, 0],
            })
        })
    }

    /// Reads seconds and a fraction in units of `nanoseconds`.
    pub(super) fn read_time(
        &self,
        address: usize,
        nanoseconds: u32,
    ) -> Result<Option<Duration>, Errno> {
        if address == 0 {
            return Ok(None);
        }
        let [seconds, fraction]: [usize; 2] = self.domain.memory.read_value(address)?;
        let fraction = u32::try_from(fraction)
            .ok()
            .and_then(|fraction| fraction.checked_mul(nanoseconds))
            // Only `select` takes a fraction of a second or more.
            .filter(|fraction| *fraction < 1_000_000_000 || nanoseconds != 1)
            .ok_or(libc::EINVAL)?;
        Ok(Some(Duration::new(i64::try_from(seconds).map_err(|_| libc::EINVAL)? as u64, fraction)))
    }

    /// Repeats an interrupted `wait` with the time that is left.
    fn until(
        &self,
        timeout: Option<Duration>,
        mut wait: impl FnMut(Option<Duration>) -> Result<usize, Errno>,
    ) -> Result<usize, Errno> {
        let start = Instant::now();
        self.uninterrupted(|| wait(timeout.map(|timeout| timeout.saturating_sub(start.elapsed()))))
    }

    pub(super) fn poll(
        &self,
        address: usize,
        count: usize,
        timeout: Option<Duration>,
    ) -> Result<usize, Errno> {
        let count = Some(count as u32 as usize)
            .filter(|count| *count <= 4 * MAX_DESCRIPTORS)
            .ok_or(libc::EINVAL)?;
        let mut entries = vec![PollEntry::zeroed(); count];
        if !entries.is_empty() {
            self.read(address, bytemuck::cast_slice_mut(&mut entries))?;
        }
        let mut checked = entries.clone();
        for PollEntry { descriptor, .. } in &mut checked {
            // One that is not open gets `POLLNVAL`.
            if *descriptor >= 0 {
                *descriptor = self.hold(*descriptor).map_or(CLOSED, |real| real.number() as i32);
            }
        }
        let ready = self.until(timeout, |left| wait::poll(&mut checked, left))?;
        for (entry, checked) in entries.iter_mut().zip(checked) {
            entry.revents = checked.revents;
        }
        if !entries.is_empty() {
            self.write(address, bytemuck::cast_slice(&entries))?;
        }
        Ok(ready)
    }

    pub(super) fn select(
        &self,
        count: usize,
        addresses: [usize; 3],
        timeout: Option<Duration>,
    ) -> Result<usize, Errno> {
        // Linux too looks no further than the end of its table.
        let count = usize::try_from(count as i32).map_err(|_| libc::EINVAL)?.min(MAX_DESCRIPTORS);
        let len = count.div_ceil(64) * 8;
        let given = || (0..3).filter(|set| addresses[*set] != 0 && len != 0);
        let mut watched = Vec::new();
        for set in given() {
            let mut bits = [0; MAX_DESCRIPTORS.div_ceil(64) * 8];
            self.read(addresses[set], &mut bits[..len])?;
            for number in (0..count).filter(|number| bits[number / 8] >> (number % 8) & 1 != 0) {
                watched.push((set, number, self.hold(number as i32)?.number()));
            }
        }
        let mut sets = SelectSets::default();
        watched.iter().for_each(|(set, _, real)| sets.insert(*set, *real));
        self.until(timeout, |left| wait::select(&mut sets, left))?;
        watched.retain(|(set, _, real)| sets.contains(*set, *real));
        for set in given() {
            let mut bits = [0; MAX_DESCRIPTORS.div_ceil(64) * 8];
            for (_, number, _) in watched.iter().filter(|ready| ready.0 == set) {
                bits[number / 8] |= 1 << (number % 8);
            }
            self.write(addresses[set], &bits[..len])?;
        }
        Ok(watched.len())
    }
}
