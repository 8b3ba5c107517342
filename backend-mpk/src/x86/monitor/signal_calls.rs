//! Serves the calls on signals and timers.

use sandgate_core::fault::Termination;
use sandgate_core::os::signals::KernelAction;
use sandgate_core::policy::action::SignalCall;
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{
    GuestThread, Syscall, SyscallError, SyscallResult, refuse_foreign_signal,
};

use super::Monitor;

impl Monitor<'_> {
    pub(super) fn serve_signal_call(&self, which: SignalCall, call: &Syscall) -> SyscallResult {
        use SignalCall as S;
        let [first, second, third, fourth, ..] = call.args;
        // The old setting that a guest asks for is always the one it started with.
        let report = |address: usize, bytes: &[u8]| -> SyscallResult {
            if address != 0 {
                self.write(address, bytes)?;
            }
            Ok(0)
        };
        match which {
            S::SYS_rt_sigaction => report(third, &[0; size_of::<KernelAction>()]),
            S::SYS_rt_sigprocmask => report(third, &[0; 8][..fourth.min(8)]),
            S::SYS_sigaltstack => report(
                second,
                [0, libc::SS_DISABLE as usize, 0].map(usize::to_ne_bytes).as_flattened(),
            ),
            S::SYS_kill | S::SYS_tkill => self.send_signal(call, first as i32, second as i32),
            S::SYS_tgkill => self.send_signal(call, first as i32, third as i32),
            S::SYS_pause => Ok(self.forward(call)?),
            S::SYS_rt_sigreturn | S::SYS_rt_sigqueueinfo | S::SYS_rt_tgsigqueueinfo => {
                Err(SyscallError::Terminate(Termination::Denied(call.number)))
            }
            _ => {
                self.refused(RefusedCall::new(call.number, libc::EPERM, None));
                Err(libc::EPERM.into())
            }
        }
    }

    /// A signal that a guest sends to itself has its default effect.
    fn send_signal(&self, call: &Syscall, process: i32, signal: i32) -> SyscallResult {
        if process != self.process_id() {
            return Err(refuse_foreign_signal(call, signal, self));
        }
        match signal {
            0 | libc::SIGCHLD | libc::SIGCONT | libc::SIGURG | libc::SIGWINCH | libc::SIGPIPE => {
                Ok(0)
            }
            1..=64 => Err(SyscallError::Terminate(Termination::Signal(signal))),
            _ => Err(libc::EINVAL.into()),
        }
    }
}
