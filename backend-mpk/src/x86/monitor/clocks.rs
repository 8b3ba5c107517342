//! Serves the calls that tell processor time, so that they count the guest's threads alone.

use std::mem::offset_of;
use std::time::Duration;

use sandgate_core::os::Errno;
use sandgate_core::policy::process::GuestProcess;
use sandgate_core::policy::supervise::{GuestThread, Syscall};

use super::Monitor;
use crate::x86::domain::Counted;

impl Monitor<'_> {
    /// `None` for a clock that counts no processor time.
    #[inline]
    pub(super) fn counted_by(&self, clock: i32) -> Result<Option<Counted>, Errno> {
        const PER_THREAD: i32 = 4;
        /// In the two lowest bits, it means that the clock is a device's.
        const DESCRIPTOR: i32 = 3;
        let (id, own) = (!(clock >> 3), self.domain.process_id.get());
        Ok(Some(match (clock, clock & PER_THREAD != 0) {
            (libc::CLOCK_PROCESS_CPUTIME_ID, _) => Counted::Guest,
            (libc::CLOCK_THREAD_CPUTIME_ID, _) => Counted::Thread(self.thread_id()),
            (0.., _) => return Ok(None),
            _ if clock & DESCRIPTOR == DESCRIPTOR => return Err(libc::EINVAL),
            (_, false) if id == 0 || id == own => Counted::Guest,
            (_, true) if id == 0 => Counted::Thread(self.thread_id()),
            (_, true) if id == own || self.has_other_thread(id) => Counted::Thread(id),
            _ => return Err(libc::EINVAL),
        }))
    }

    /// `clock_gettime` and `clock_getres`.
    #[inline]
    pub(super) fn read_clock(&self, call: &Syscall) -> Result<usize, Errno> {
        let [clock, address, ..] = call.args;
        let time = match self.counted_by(clock as i32)? {
            None => return self.forward_once(call),
            Some(_) if call.number == libc::SYS_clock_getres && address == 0 => return Ok(0),
            Some(_) if call.number == libc::SYS_clock_getres => Duration::from_nanos(1),
            Some(counted) => self.domain.processor_time(counted),
        };
        let words = [time.as_secs(), time.subsec_nanos().into()];
        self.domain.memory.write_value(address, &words).map(|()| 0)
    }

    /// `getrusage`. All time counts as the user's, and the other figures are the host thread's.
    pub(super) fn read_usage(&self, call: &Syscall) -> Result<usize, Errno> {
        let [who, address, ..] = call.args;
        let counted = match who as i32 {
            libc::RUSAGE_SELF => Counted::Guest,
            libc::RUSAGE_THREAD => Counted::Thread(self.thread_id()),
            libc::RUSAGE_CHILDREN => {
                return self.write(address, &[0; size_of::<libc::rusage>()]).map(|()| 0);
            }
            _ => return Err(libc::EINVAL),
        };
        let args = [libc::RUSAGE_THREAD as usize, address, 0, 0, 0, 0];
        self.forward_once(&Syscall { args, ..*call })?;
        const { assert!(offset_of!(libc::rusage, ru_stime) == size_of::<libc::timeval>()) };
        let time = self.domain.processor_time(counted);
        let user_and_system = [time.as_secs(), time.subsec_micros().into(), 0, 0];
        self.domain.memory.write_value(address, &user_and_system).map(|()| 0)
    }

    /// `times`.
    pub(super) fn read_ticks(&self, call: &Syscall) -> Result<usize, Errno> {
        const TICK: Duration = Duration::from_millis(10);
        if call.args[0] != 0 {
            let ticks = self.domain.processor_time(Counted::Guest).as_nanos() / TICK.as_nanos();
            self.domain.memory.write_value(call.args[0], &[ticks as u64, 0, 0, 0])?;
        }
        self.forward_once(&Syscall { args: [0; 6], ..*call })
    }
}
