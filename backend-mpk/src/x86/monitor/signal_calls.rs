//! Serves the calls that set up and send signals, and hands on the others.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use sandgate_core::fault::Termination;
use sandgate_core::os::Errno;
use sandgate_core::os::signals::KernelAction;
use sandgate_core::policy::Switches;
use sandgate_core::policy::action::SignalCall;
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{
    GuestThread, Syscall, SyscallError, SyscallResult, refuse_foreign_signal,
};

use super::Monitor;
use crate::x86::domain::signals::{LAST_SIGNAL, MAIN_THREAD, ThreadKey, UNBLOCKABLE};
use crate::x86::gate::GuestContext;
use crate::x86::sys::signal::{PlainSiginfo, SET_SIZE, bit};

impl Monitor<'_> {
    pub(super) fn serve_signal_call(
        &self,
        which: SignalCall,
        call: &Syscall,
        context: &GuestContext,
    ) -> SyscallResult {
        use SignalCall as S;
        let [first, second, third, fourth, ..] = call.args;
        let [first_id, second_id, third_id, ..] = call.args.map(|argument| argument as i32);
        let send = |process, thread, signal, info| self.send(call, process, thread, signal, info);
        Ok(match which {
            S::SYS_rt_sigaction => self.swap_action(first_id, second, third, fourth)?,
            S::SYS_rt_sigprocmask => self.swap_mask(first_id, second, third, fourth)?,
            S::SYS_sigaltstack => self.swap_stack(first, second, context)?,
            S::SYS_rt_sigreturn => self.pop_frame(context)?,
            S::SYS_rt_sigpending => self.report_pending(first, second)?,

            S::SYS_kill => send(first_id, None, second_id, None)?,
            S::SYS_rt_sigqueueinfo => send(first_id, None, second_id, Some(third))?,
            S::SYS_tkill => send(first_id, Some(first_id), second_id, None)?,
            S::SYS_tgkill => send(first_id, Some(second_id), third_id, None)?,
            S::SYS_rt_tgsigqueueinfo => send(first_id, Some(second_id), third_id, Some(fourth))?,

            S::SYS_pause => self.pause()?,
            S::SYS_rt_sigsuspend => {
                self.with_mask(self.read_set(first, second)?, || Ok(self.pause()?))?
            }
            S::SYS_rt_sigtimedwait => self.take_signal(first, second, third, fourth)?,
            S::SYS_signalfd => self.signalfd(first_id, self.read_set(second, third)?, 0)?,
            S::SYS_signalfd4 => {
                self.signalfd(first_id, self.read_set(second, third)?, fourth as i32)?
            }

            S::SYS_alarm => self.alarm(first as u32)?,
            S::SYS_setitimer => self.set_interval_timer(first_id, second, third)?,
            S::SYS_getitimer => self.report_interval_timer(first_id, second)?,
            S::SYS_timer_create => self.create_timer(first_id, second, third)?,
            S::SYS_timer_settime => self.set_timer(first_id, second_id, third, fourth)?,
            S::SYS_timer_gettime => self.report_timer(first_id, second)?,
            S::SYS_timer_getoverrun => self.signals().timer_overrun(first_id)? as usize,
            S::SYS_timer_delete => self.signals().delete_timer(first_id).map(|()| 0)?,
        })
    }

    /// Reads an argument, which may be one that the guest borrows from the host.
    pub(super) fn read_argument<T: Pod>(&self, address: usize) -> Result<T, Errno> {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    pub(super) fn read_unless_null<T: Pod>(&self, address: usize) -> Result<Option<T>, Errno> {
        (address != 0).then(|| self.read_argument(address)).transpose()
    }

    pub(super) fn write_unless_null<T: Pod>(&self, at: usize, value: &T) -> Result<usize, Errno> {
        if at == 0 { Ok(0) } else { self.domain.memory.write_value(at, value).map(|()| 0) }
    }

    pub(super) fn read_set(&self, address: usize, size: usize) -> Result<u64, Errno> {
        if size != SET_SIZE {
            return Err(libc::EINVAL);
        }
        Ok(self.read_argument::<u64>(address)? & !UNBLOCKABLE)
    }

    fn swap_action(
        &self,
        signal: i32,
        new: usize,
        old: usize,
        size: usize,
    ) -> Result<usize, Errno> {
        /// Linux clears the flags that it does not know, so that a program can probe for them.
        const KNOWN_FLAGS: usize = 0xdc00_0807;
        let is_valid = (1..=LAST_SIGNAL).contains(&signal) && size == SET_SIZE;
        if !is_valid || new != 0 && UNBLOCKABLE & bit(signal) != 0 {
            return Err(libc::EINVAL);
        }
        let new = self.read_unless_null::<[usize; 4]>(new)?;
        let mut signals = self.signals();
        let before = signals.action(signal);
        if let Some([handler, flags, restorer, mask]) = new {
            let (flags, mask) = ((flags & KNOWN_FLAGS) as u64, mask as u64);
            signals.set_action(signal, KernelAction { handler, flags, restorer, mask });
            let is_in_vain = !matches!(handler, libc::SIG_DFL | libc::SIG_IGN)
                && !signals.may_handle(signal)
                && !self.domain.loading.load(Relaxed);
            if is_in_vain && !std::mem::replace(&mut signals.has_refused_handler, true) {
                drop(signals);
                let remedy = Some(Switches::FAULT_HANDLERS);
                self.refused(RefusedCall::new(libc::SYS_rt_sigaction, 0, remedy));
            }
        }
        let KernelAction { handler, flags, restorer, mask } = before;
        self.write_unless_null(old, &[handler, flags as usize, restorer, mask as usize])
    }

    fn swap_mask(&self, how: i32, new: usize, old: usize, size: usize) -> Result<usize, Errno> {
        if size != SET_SIZE {
            return Err(libc::EINVAL);
        }
        let new = self.read_unless_null::<u64>(new)?;
        let mut signals = self.signals();
        let before = signals.thread(self.key()).mask();
        if let Some(set) = new {
            let mask = match how {
                libc::SIG_BLOCK => before | set,
                libc::SIG_UNBLOCK => before & !set,
                libc::SIG_SETMASK => set,
                _ => return Err(libc::EINVAL),
            };
            signals.set_mask(self.key(), mask);
        }
        drop(signals);
        self.write_unless_null(old, &before)
    }

    fn swap_stack(&self, new: usize, old: usize, context: &GuestContext) -> Result<usize, Errno> {
        let new = self.read_unless_null(new)?;
        let sp = context.general_in_call(self.domain.memory)?.sp;
        let mut signals = self.signals();
        let stack = &mut signals.thread(self.key()).stack;
        let before = stack.seen_from(sp);
        new.map_or(Ok(()), |new| stack.replace(new, sp))?;
        drop(signals);
        self.write_unless_null(old, &before)
    }

    fn report_pending(&self, address: usize, size: usize) -> Result<usize, Errno> {
        let mut signals = self.signals();
        let set = signals.pending_for(self.key()) & signals.thread(self.key()).mask();
        drop(signals);
        self.write(address, set.to_ne_bytes().get(..size).ok_or(libc::EINVAL)?).map(|()| 0)
    }

    /// The guest's thread with this id.
    pub(super) fn thread_with(&self, id: i32) -> Option<ThreadKey> {
        if id == self.process_id() {
            return Some(MAIN_THREAD);
        }
        (id > 0 && self.signals().has_thread(id)).then_some(id)
    }

    /// Sends `signal` to a thread of `process`, or else to all of it. `info` is its address, if any.
    fn send(
        &self,
        call: &Syscall,
        process: i32,
        thread: Option<i32>,
        signal: i32,
        info: Option<usize>,
    ) -> SyscallResult {
        if thread.is_some_and(|thread| thread <= 0 || process <= 0) {
            return Err(libc::EINVAL.into());
        }
        if self.thread_with(process).is_none() {
            return Err(refuse_foreign_signal(call, signal, self));
        }
        let target = thread.map(|id| self.thread_with(id).ok_or(libc::ESRCH)).transpose()?;
        let info = match info {
            Some(address) => self.read_info(address, signal, thread.unwrap_or(process))?,
            None if thread.is_some() => self.info_from_guest(signal, libc::SI_TKILL),
            None => self.info_from_guest(signal, libc::SI_USER),
        };
        match signal {
            0 => Ok(0),
            1..=LAST_SIGNAL => self.raise(info, target),
            _ => Err(libc::EINVAL.into()),
        }
    }

    /// A thread may pose as the kernel, or as `kill`, only to itself.
    fn read_info(&self, address: usize, signal: i32, to: i32) -> Result<PlainSiginfo, Errno> {
        let mut info: PlainSiginfo = self.read_argument(address)?;
        info.signal = signal;
        let poses = info.code >= 0 || info.code == libc::SI_TKILL;
        if poses && self.thread_with(to) != Some(self.key()) { Err(libc::EPERM) } else { Ok(info) }
    }

    fn info_from_guest(&self, signal: i32, code: i32) -> PlainSiginfo {
        let user = self.forward_once(&Syscall { number: libc::SYS_getuid, args: [0; 6] });
        PlainSiginfo::from_process(signal, code, self.process_id(), user.unwrap_or(0) as u32)
    }

    fn raise(&self, info: PlainSiginfo, target: Option<ThreadKey>) -> SyscallResult {
        let mut signals = self.signals();
        if signals.is_fatal(info.signal, target) {
            return Err(SyscallError::Terminate(Termination::Signal(info.signal)));
        }
        Ok(signals.send(info, target).map(|()| 0)?)
    }

    /// Adds the `SIGPIPE` that goes with a stream's `EPIPE`. The kernel's own was kept from the host.
    #[cold]
    pub(super) fn break_pipe(&self, call: &Syscall) -> SyscallResult {
        let flags = match call.number {
            libc::SYS_sendto | libc::SYS_sendmmsg => call.args[3],
            libc::SYS_sendmsg => call.args[2],
            _ => 0,
        };
        if flags as i32 & libc::MSG_NOSIGNAL == 0 && !self.is_message_socket(call.args[0] as i32) {
            self.raise(self.info_from_guest(libc::SIGPIPE, libc::SI_USER), Some(self.key()))?;
        }
        Err(libc::EPIPE.into())
    }
}
