//! Serves the calls that wait for a signal, or under another mask.

use std::time::{Duration, Instant};

use sandgate_core::os::Errno;
use sandgate_core::policy::supervise::{Syscall, SyscallError, SyscallResult};

use super::Monitor;
use crate::x86::sys::signal::PlainSiginfo;
use crate::x86::sys::wait;

impl Monitor<'_> {
    pub(super) fn pause(&self) -> Result<usize, Errno> {
        while !self.is_interrupted() {
            let _ = wait::poll(&mut [], None);
        }
        Err(libc::EINTR)
    }

    /// Runs `wait` under `mask`. A handler that interrupts it returns to the mask from before.
    pub(super) fn with_mask(
        &self,
        mask: u64,
        wait: impl FnOnce() -> SyscallResult,
    ) -> SyscallResult {
        let mut signals = self.signals();
        let before = signals.thread(self.key()).mask();
        signals.set_mask(self.key(), mask);
        drop(signals);
        let answer = wait();
        if let Some(mut delivery) = self.due.taken.take() {
            delivery.mask = before;
            self.due.taken.set(Some(delivery));
        } else {
            self.signals().set_mask(self.key(), before);
        }
        answer
    }

    /// Runs `serve` under the mask that `call` brings, if it is a call that can.
    #[inline]
    pub(super) fn with_mask_of(
        &self,
        call: &Syscall,
        serve: impl FnOnce() -> SyscallResult,
    ) -> SyscallResult {
        let [.., fourth, fifth, sixth] = call.args;
        let [address, size] = match call.number {
            libc::SYS_ppoll => [fourth, fifth],
            libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => [fifth, sixth],
            libc::SYS_pselect6 => self.read_unless_null(sixth)?.unwrap_or([0; 2]),
            _ => [0; 2],
        };
        if address == 0 {
            return serve();
        }
        self.with_mask(self.read_set(address, size)?, || {
            // Descriptors that are ready come before a signal that was pending. So the wait starts,
            // and the courier cuts it short.
            if self.is_rung() {
                self.signals().summon_courier()?;
            }
            match serve() {
                Ok(0) if self.is_interrupted() => Err(SyscallError::Errno(libc::EINTR)),
                answer => answer,
            }
        })
    }

    /// Serves `rt_sigtimedwait`.
    pub(super) fn take_signal(
        &self,
        set: usize,
        info_at: usize,
        timeout: usize,
        size: usize,
    ) -> Result<usize, Errno> {
        let info = self.await_one_of(self.read_set(set, size)?, self.read_time(timeout, 1)?)?;
        self.write_unless_null(info_at, &info).map(|_| info.signal as usize)
    }

    /// Takes one of `set`, and runs no handler for it. Fails with `EAGAIN` after the timeout.
    pub(super) fn await_one_of(
        &self,
        set: u64,
        timeout: Option<Duration>,
    ) -> Result<PlainSiginfo, Errno> {
        let (key, start) = (self.key(), Instant::now());
        self.signals().thread(key).awaited = set;
        let outcome = loop {
            if let Some(info) = self.signals().take_one_of(key, set) {
                break Ok(info);
            }
            let left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
            if left.is_some_and(|left| left.is_zero()) {
                break Err(libc::EAGAIN);
            }
            if self.is_interrupted() {
                break Err(libc::EINTR);
            }
            if !self.is_rung() {
                let _ = wait::poll(&mut [], left);
            }
        };
        let mut signals = self.signals();
        signals.thread(key).awaited = 0;
        // More may have come that only this thread was told about.
        signals.assign_shared();
        outcome
    }
}
