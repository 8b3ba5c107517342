//! The calls on signals and timers. None of them can hold off a timeout, which is no signal of the
//! guest's.

use libc::*;

use super::Check::*;
use super::Rule;

/// In the id of a clock of processor time, the bit that says that it is a thread's.
const PER_THREAD: i32 = 4;
/// The ids of the three clocks of the calling process's processor time.
const OWN_TIME: &[i32] = &[-8, -7, -6];

pub const RULES: &[Rule] = rules! {
    "the guest's own handlers, masks and signal stacks; those for faults need allow_fault_handlers to run":
        Signals [] else EPERM => SYS_rt_sigaction SYS_rt_sigprocmask SYS_sigaltstack SYS_rt_sigreturn.
    "waiting for its own signals": Signals [] else EPERM =>
        SYS_rt_sigpending SYS_rt_sigsuspend SYS_rt_sigtimedwait; SYS_pause.
    "reading them from a new descriptor": Signals [OneOf(0, &[-1])] else EBADF => SYS_signalfd4; SYS_signalfd.
    "or from one that it has": Signals [Own(0)] else EBADF => SYS_signalfd4; SYS_signalfd.
    "it may signal itself and its threads; any other target ends it": Signals [] else EPERM =>
        SYS_kill SYS_tkill SYS_tgkill SYS_rt_sigqueueinfo SYS_rt_tgsigqueueinfo.
    "timers, which can signal only the process that made them": Signals [] else EPERM =>
        SYS_setitimer SYS_getitimer SYS_timer_settime SYS_timer_gettime SYS_timer_getoverrun SYS_timer_delete; SYS_alarm.
    "on the system's clocks": Signals [Bits(0, i32::MIN, 0)] else EINVAL => SYS_timer_create.
    "on a thread's processor time, which Linux finds only in the same process":
        Signals [Bits(0, PER_THREAD, PER_THREAD)] else EINVAL => SYS_timer_create.
    "on the guest's processor time, but no other process's": Signals [OneOf(0, OWN_TIME)] else EINVAL => SYS_timer_create.
};
