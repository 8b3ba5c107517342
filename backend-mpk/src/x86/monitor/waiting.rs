//! Serves the calls that wait for descriptors.
//!
//! The host's signals must not cut a wait short, and a guest's signal mask must not reach the kernel.

use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use sandgate_core::os::Errno;
use sandgate_core::policy::MAX_DESCRIPTORS;
use sandgate_core::policy::supervise::{GuestThread, Syscall};

use super::Monitor;
use super::numbers::{CLOSED, Real};
use crate::x86::sys::wait::{self, PollEntry, SelectSets};

/// What a guest may wait for on the host's streams. Input at a terminal is the host's business.
const OUTPUT_EVENTS: i16 = libc::POLLOUT | libc::POLLWRNORM | libc::POLLWRBAND;
const WRITE_SET: usize = 1;

/// A timeout as `poll` and `epoll_wait` take it: a negative one never ends.
pub(super) fn milliseconds(count: usize) -> Option<Duration> {
    u64::try_from(count as i32).ok().map(Duration::from_millis)
}

impl Monitor<'_> {
    pub(super) fn epoll_wait(
        &self,
        descriptor: usize,
        events: usize,
        count: usize,
        timeout: Option<Duration>,
    ) -> Result<usize, Errno> {
        self.until(timeout, |left| {
            let left = left.map_or(-1, |left| {
                left.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as i32
            });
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

    /// Runs `wait` with the timeout at `address`, and leaves there what remains of it.
    pub(super) fn count_down(
        &self,
        address: usize,
        nanoseconds: u32,
        wait: impl FnOnce(Option<Duration>) -> Result<usize, Errno>,
    ) -> Result<usize, Errno> {
        let (timeout, start) = (self.read_time(address, nanoseconds)?, Instant::now());
        let result = wait(timeout);
        if let Some(left) = timeout.map(|timeout| timeout.saturating_sub(start.elapsed())) {
            let left = [left.as_secs(), (left.subsec_nanos() / nanoseconds).into()];
            // Linux too lets a timeout lie in read-only memory.
            let _ = self.domain.memory.write_value(address, &left);
        }
        result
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
        for entry in checked.iter_mut().filter(|entry| entry.descriptor >= 0) {
            let real = self.hold(entry.descriptor);
            if let Ok(Real::Output(_)) = real {
                entry.events &= OUTPUT_EVENTS;
            }
            // One that is not open gets `POLLNVAL`.
            entry.descriptor = real.map_or(CLOSED, |real| real.number() as i32);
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
                match self.hold(number as i32)? {
                    Real::Output(_) if set != WRITE_SET => {}
                    real => watched.push((set, number, real.number())),
                }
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
