//! Serves the calls that wait for time to pass.

use std::time::Duration;

use sandgate_core::os::Errno;
use sandgate_core::policy::process::GuestProcess;
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{GuestThread, Syscall};

use super::Monitor;
use crate::x86::domain::Counted;
use crate::x86::domain::signals::Clock;
use crate::x86::sys::wait::{self, time_on};

impl Monitor<'_> {
    /// `clock_nanosleep`. To the kernel, a clock's id would name the host's threads and descriptors.
    pub(super) fn sleep_on_clock(&self, call: &Syscall) -> Result<usize, Errno> {
        let [clock, flags, address, rest_at, ..] = call.args;
        let (clock, is_absolute) = (clock as i32, flags as i32 & libc::TIMER_ABSTIME != 0);
        match (self.counted_by(clock)?, clock) {
            (_, libc::CLOCK_THREAD_CPUTIME_ID) => Err(libc::EOPNOTSUPP),
            (Some(Counted::Thread(id)), _) if id == self.thread_id() => Err(libc::EINVAL),
            (Some(counted), _) => {
                let time = self.read_time(address, 1)?.ok_or(libc::EFAULT)?;
                if is_absolute {
                    return self.await_processor_time(counted, time, 0);
                }
                let end = self.domain.processor_time(counted).saturating_add(time);
                self.await_processor_time(counted, end, rest_at)
            }
            // With the host's capabilities they would wake the machine.
            (_, libc::CLOCK_REALTIME_ALARM | libc::CLOCK_BOOTTIME_ALARM) => {
                self.refused(RefusedCall::new(call.number, libc::EPERM, None));
                Err(libc::EPERM)
            }
            _ if is_absolute => self.forward(call),
            _ => self.sleep(clock, address, rest_at),
        }
    }

    /// Sleeps for the length of time at `address`. If it is interrupted, the rest goes to `rest_at`.
    ///
    /// It aims at a point in time. What the kernel says is left after a signal includes the timer
    /// slack, and grows if signals are frequent.
    pub(super) fn sleep(&self, clock: i32, address: usize, rest_at: usize) -> Result<usize, Errno> {
        let length = self.read_time(address, 1)?.ok_or(libc::EFAULT)?;
        // Setting the date does not change a length of time.
        let clock = if clock == libc::CLOCK_REALTIME { libc::CLOCK_MONOTONIC } else { clock };
        let end = time_on(clock)?.saturating_add(length);
        match self.uninterrupted(|| wait::sleep_until(clock, end)) {
            Err(libc::EINTR) => self.cut_short(end.saturating_sub(time_on(clock)?), rest_at),
            result => result,
        }
    }

    fn await_processor_time(
        &self,
        counted: Counted,
        end: Duration,
        rest_at: usize,
    ) -> Result<usize, Errno> {
        loop {
            let rest = end.saturating_sub(self.domain.processor_time(counted));
            if rest.is_zero() {
                return Ok(0);
            }
            if self.is_interrupted() {
                return self.cut_short(rest, rest_at);
            }
            let _ = wait::poll(&mut [], Some(Clock::Processor(counted).patience(rest)));
        }
    }

    fn cut_short(&self, rest: Duration, rest_at: usize) -> Result<usize, Errno> {
        self.write_unless_null(rest_at, &[rest.as_secs(), rest.subsec_nanos().into()])?;
        Err(libc::EINTR)
    }
}
