//! Serves the calls on signals and timers that the filter traps.

use bytemuck::Pod;
use sandgate_core::fault::Termination;
use sandgate_core::os::Errno;
use sandgate_core::os::signals::KernelAction;
use sandgate_core::os::syscall::MARK;
use sandgate_core::policy::action::SignalCall;
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{
    GuestThread, Syscall, SyscallError, SyscallResult, refuse_foreign_signal,
};

use super::super::state::WorkerGlobals;
use super::{actions, mask, stack};
use crate::sys::signal_frame::{SignalFrame, SignalStack};
use crate::sys::{guest_calls, signals};

/// The calls that send a signal to the process that their first argument names.
pub const SENDING_CALLS: [i64; 4] =
    [libc::SYS_kill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];

/// One of those as the filter lets it through, unless it is so already.
pub fn as_marked_signal(call: &Syscall) -> Option<Syscall> {
    let mut marked = *call;
    marked.args[5] = MARK as usize;
    (SENDING_CALLS.contains(&call.number) && marked.args != call.args).then_some(marked)
}

impl WorkerGlobals {
    /// Returns `None` for a call that the kernel carries out.
    pub(in super::super) fn serve_signal_call(
        &self,
        which: SignalCall,
        call: &Syscall,
        frame: &mut SignalFrame,
    ) -> Option<SyscallResult> {
        use SignalCall as S;
        let [first, second, third, fourth, ..] = call.args;
        let is_own_process = first as i32 == self.id();
        Some(match which {
            S::SYS_rt_sigaction | S::SYS_rt_sigprocmask if fourth != size_of::<u64>() => {
                Err(libc::EINVAL.into())
            }
            S::SYS_rt_sigaction => self.swap_action(first as i32, second, third),
            S::SYS_rt_sigprocmask => self.change_mask(frame, first as i32, second, third),
            S::SYS_sigaltstack => self.swap_stack(frame, first, second),
            S::SYS_kill | S::SYS_rt_sigqueueinfo => self.send(call, is_own_process, second)?,
            S::SYS_tgkill | S::SYS_rt_tgsigqueueinfo => self.send(call, is_own_process, third)?,
            S::SYS_tkill => {
                let thread = first as i32;
                let is_own = signals::signal_thread(thread, 0) != Err(libc::ESRCH);
                self.send(call, is_own, second).unwrap_or_else(|| {
                    Ok(signals::signal_thread(thread, second as i32).map(|()| 0)?)
                })
            }
            S::SYS_timer_create => self.create_timer(call),
            // Every handler returns through one place, which the filter admits.
            S::SYS_rt_sigreturn => Err(SyscallError::Terminate(Termination::Denied(call.number))),
            S::SYS_alarm
            | S::SYS_getitimer
            | S::SYS_pause
            | S::SYS_rt_sigpending
            | S::SYS_rt_sigsuspend
            | S::SYS_rt_sigtimedwait
            | S::SYS_setitimer
            | S::SYS_signalfd
            | S::SYS_signalfd4
            | S::SYS_timer_delete
            | S::SYS_timer_getoverrun
            | S::SYS_timer_gettime
            | S::SYS_timer_settime => return None,
        })
    }

    fn read_unless_null<T: Pod>(&self, address: usize) -> Result<Option<T>, Errno> {
        let mut value = T::zeroed();
        if address != 0 {
            self.read(address, bytemuck::bytes_of_mut(&mut value))?;
        }
        Ok((address != 0).then_some(value))
    }

    fn write_unless_null<T: Pod>(&self, address: usize, value: T) -> SyscallResult {
        if address != 0 {
            self.write(address, bytemuck::bytes_of(&value))?;
        }
        Ok(0)
    }

    fn swap_action(&self, signal: i32, new: usize, old: usize) -> SyscallResult {
        let new = self.read_unless_null(new)?.map(|[handler, flags, restorer, mask]: [u64; 4]| {
            KernelAction { handler: handler as usize, flags, restorer: restorer as usize, mask }
        });
        let KernelAction { handler, flags, restorer, mask } = actions::swap(self, signal, new)?;
        self.write_unless_null(old, [handler as u64, flags, restorer as u64, mask])
    }

    fn change_mask(
        &self,
        frame: &mut SignalFrame,
        how: i32,
        new: usize,
        old: usize,
    ) -> SyscallResult {
        let before = mask::seen(frame.mask());
        if let Some(signals) = self.read_unless_null(new)? {
            mask::change(frame, how, signals)?;
        }
        self.write_unless_null(old, before)
    }

    fn swap_stack(&self, frame: &mut SignalFrame, new: usize, old: usize) -> SyscallResult {
        let before = stack::seen(self, frame);
        if let Some(wanted) = self.read_unless_null::<SignalStack>(new)? {
            // SAFETY: the guest has given up the memory, or it is the worker's own signal stack.
            unsafe { frame.set_stack(stack::for_kernel(self, wanted)?) }?;
        }
        self.write_unless_null(old, before)
    }

    /// Returns `None` for a signal that the kernel may deliver.
    fn send(&self, call: &Syscall, is_own: bool, signal: usize) -> Option<SyscallResult> {
        Some(match signal as i32 {
            signal if !is_own => Err(refuse_foreign_signal(call, signal, self)),
            libc::SIGKILL => Err(SyscallError::Terminate(Termination::Signal(libc::SIGKILL))),
            // Nobody would continue the worker, so it goes on as if that had been done.
            libc::SIGSTOP => Ok(0),
            _ => return None,
        })
    }

    fn create_timer(&self, call: &Syscall) -> SyscallResult {
        /// Where `sigev_signo` is among the words of a `sigevent`.
        const SIGNAL: usize = 2;
        let mut event = self.read_unless_null::<[i32; 16]>(call.args[1])?;
        let mut call = *call;
        if let Some(event) = &mut event {
            if event[SIGNAL] == libc::SIGSTOP && event[SIGNAL + 1] != libc::SIGEV_NONE {
                self.refused(RefusedCall::new(call.number, libc::EINVAL, None));
                return Err(libc::EINVAL.into());
            }
            call.args[1] = event.as_ptr() as usize;
        }
        // SAFETY: it is the guest's own call, with a live copy of its record.
        Ok(unsafe { guest_calls::issue_marked(&call) }?)
    }
}
