//! The calls on signals and timers.

use libc::*;

use super::Rule;

pub const RULES: &[Rule] = rules! {
    "a guest's handlers never run, so nothing masks a fault or a timeout; it may signal only itself":
        Supervise [] else EPERM =>
        SYS_rt_sigaction SYS_rt_sigprocmask SYS_sigaltstack SYS_kill SYS_tkill SYS_tgkill.

    "under mpk the timers are the host's": Refuse [] else EPERM => SYS_setitimer SYS_timer_create; SYS_alarm.
};
