//! Compiles the policy into a seccomp filter.
//!
//! The filter allows what the kernel may simply carry out, and traps the rest to the worker's
//! supervisor. For each worker the kernel compiles the filter, and runs it for every call number.
//! So it is short, and searches the numbers by halves. `seccompiler` would make a long list.

mod code;
pub mod template;

use libc::sock_filter as Instruction;
use sandgate_core::os::syscall::MARK;
use sandgate_core::policy::Switches;
use sandgate_core::policy::action::{
    Action, DescriptorCall, MemoryCall, ProcessCall, SharedMemoryCall, SignalCall, SupervisedCall,
};
use sandgate_core::policy::sockets::NETWORK_ADDRESS_SIZE;
use sandgate_core::policy::table::{self, Check, NUMBERS, Rule};

use self::code::{FilterCase, WordTest};
use crate::bpf::{FIRST_ARGUMENT, HIGH_HALF, INSTRUCTION};
use crate::sys::c_library::EXITS_WITHOUT_STACK;
use crate::worker::{DescriptorLayout, Hidden, OWN_ID};

/// What the filter depends on besides the table.
#[derive(Clone, Copy)]
pub struct FilterConfig {
    pub switches: Switches,
    /// Where the descriptors are that are not the guest's to use.
    pub descriptors: DescriptorLayout,
    /// Whether the worker talks through ipc-channel, which makes a socket pair for each long
    /// message.
    pub ipc_channel: bool,
    /// Whether the host must make the worker's shared memory, to count it against a limit.
    pub counts_shared_memory: bool,
    /// Whether a hole in the mailbox or a shared buffer could cost the host a `SIGBUS`.
    pub is_overcommit_strict: bool,
    /// The address behind the `rt_sigreturn` that ends a handler, where that is known.
    pub sigreturn: Option<usize>,
    /// Whether the worker may become a template.
    pub is_template: bool,
}

fn argument(index: usize, mask: i32, values: &[i32], among: bool) -> WordTest {
    WordTest {
        offset: FIRST_ARGUMENT + 8 * index as u32,
        mask: mask as u32,
        values: values.iter().map(|value| *value as u32).collect(),
        among,
        yields_to_mark: false,
    }
}

fn only_bits(index: usize, bits: i32) -> WordTest {
    argument(index, !bits, &[0], true)
}

/// A test for 1 and 2, whose calls the supervisor must see unless it has marked the number. What a
/// worker really has there is harmless.
fn standard_output(index: usize, among: bool) -> WordTest {
    WordTest { yields_to_mark: true, ..argument(index, !0, &[1, 2], among) }
}

fn hidden(index: usize, which: &[Hidden], config: &FilterConfig) -> WordTest {
    let numbers = Vec::from_iter(which.iter().map(|which| config.descriptors.number(*which)));
    argument(index, !0, &numbers, true)
}

fn tests(check: Check, config: &FilterConfig) -> Option<Vec<WordTest>> {
    Some(match check {
        Check::Own(at) => vec![
            argument(at, -DescriptorLayout::HIDDEN, &[config.descriptors.first_hidden], false),
            standard_output(at, false),
        ],
        Check::Output(at) => vec![standard_output(at, true)],
        Check::OneOf(at, values) => vec![argument(at, !0, values, true)],
        Check::Null(at) => {
            let low = argument(at, !0, &[0], true);
            vec![WordTest { offset: low.offset + HIGH_HALF, ..low.clone() }, low]
        }
        Check::Bits(at, mask, value) => vec![argument(at, mask, &[value], true)],
        Check::NotAll(at, bits) => vec![argument(at, bits, &[bits], false)],
        Check::Switch(switch) => config.switches.contains(switch).then(Vec::new)?,
    })
}

/// The test for a call that the supervisor issues. Hijacked code can pass it too.
fn marked() -> WordTest {
    argument(5, !0, &[MARK as i32], true)
}

/// What a call with this action must pass as well to reach the kernel, if it ever may.
fn admission(action: Action, config: &FilterConfig) -> Option<Vec<WordTest>> {
    use SupervisedCall as S;
    match action {
        // A pair would look a shorter address up, and its errno would tell what exists.
        Action::Descriptors(DescriptorCall::SYS_connect) => {
            Some(vec![argument(2, !0, &[NETWORK_ADDRESS_SIZE as i32], true)])
        }
        // Hijacked code can keep a shared buffer's descriptor.
        Action::Memory(MemoryCall::SYS_fallocate) if config.is_overcommit_strict => {
            Some(vec![only_bits(1, !libc::FALLOC_FL_PUNCH_HOLE)])
        }
        Action::Allow | Action::Descriptors(_) | Action::Memory(_) | Action::Thread(_) => {
            Some(vec![])
        }
        Action::Supervise(S::SYS_exit | S::SYS_exit_group) => Some(vec![marked()]),
        Action::Signals(which) => signal_admission(which, config),
        Action::Sockets(_) => None,
        Action::Supervise(S::SYS_madvise) => Some(vec![marked()]),
        Action::SharedMemory(SharedMemoryCall::SYS_madvise) => {
            (!config.is_overcommit_strict).then(Vec::new)
        }
        Action::SharedMemory(_) => (!config.counts_shared_memory).then(Vec::new),
        // Only about the caller itself. Its hard limits are no higher than the host's soft ones.
        Action::Process(ProcessCall::SYS_prlimit64 | ProcessCall::SYS_sched_getaffinity) => {
            Some(vec![marked(), only_bits(0, 0)])
        }
        Action::Process(ProcessCall::SYS_getpriority) => {
            Some(vec![marked(), only_bits(0, 0), only_bits(1, 0)])
        }
        Action::Process(_) | Action::Ignore | Action::Decline(_) => None,
        Action::Supervise(_) | Action::Files(_) | Action::Refuse | Action::Deny => None,
    }
}

fn signal_admission(which: SignalCall, config: &FilterConfig) -> Option<Vec<WordTest>> {
    use SignalCall as S;
    let to_itself = |signal: usize| {
        let supervised = [libc::SIGKILL, libc::SIGSTOP];
        // A template's filter stays with its workers, whose ids it cannot know.
        let target = if config.is_template { marked() } else { argument(0, !0, &[OWN_ID], true) };
        vec![target, argument(signal, !0, &supervised, false)]
    };
    match which {
        S::SYS_rt_sigaction | S::SYS_rt_sigprocmask | S::SYS_sigaltstack | S::SYS_timer_create => {
            Some(vec![marked()])
        }
        S::SYS_kill | S::SYS_rt_sigqueueinfo => Some(to_itself(1)),
        S::SYS_tgkill | S::SYS_rt_tgsigqueueinfo => Some(to_itself(2)),
        // A filter cannot tell whose thread `tkill` names.
        S::SYS_tkill | S::SYS_rt_sigreturn => None,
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
        | S::SYS_timer_settime => Some(vec![]),
    }
}

/// Tells the `exit` of a thread that has just unmapped its stack, and so could take no signal. The
/// mapping's size is still in the place of a second argument. Any other `exit` that passes costs the
/// guest only the report of its main thread's end.
fn follows_unmapping() -> Vec<WordTest> {
    const WITHIN_A_PAGE: i32 = 0xfff;
    vec![only_bits(0, 0), only_bits(1, !WITHIN_A_PAGE), argument(1, !0, &[0], false)]
}

/// What the worker needs to return from its handler and to talk to the host, whatever the table
/// says.
fn runtime_exceptions(number: i64, config: &FilterConfig) -> Vec<Vec<WordTest>> {
    let supervisor = match number {
        libc::SYS_recvmsg => {
            Some(vec![marked(), hidden(0, &[Hidden::Link, Hidden::Output, Hidden::Broker], config)])
        }
        libc::SYS_sendmsg => Some(vec![marked(), hidden(0, &[Hidden::Broker], config)]),
        // The broker can look for what is left of a loan only while the worker may be dumped.
        libc::SYS_prctl => Some(vec![marked(), argument(0, !0, &[libc::PR_SET_DUMPABLE], true)]),
        libc::SYS_writev => Some(vec![marked(), hidden(0, &[Hidden::Output], config)]),
        libc::SYS_exit if EXITS_WITHOUT_STACK => Some(follows_unmapping()),
        libc::SYS_rt_sigreturn => Some(Vec::from_iter(
            config
                .sigreturn
                .map(|at| WordTest { offset: INSTRUCTION, ..argument(0, !0, &[at as i32], true) }),
        )),
        _ => None,
    };
    let is_channel = config.ipc_channel && number == libc::SYS_sendmsg;
    let channel = tests(Check::Own(0), config).filter(|_| is_channel);
    let template = template::exception(number, config).filter(|_| config.is_template);
    supervisor.into_iter().chain(channel).chain(template).collect()
}

/// As in the table, the first rule whose checks pass decides, so rules may overlap.
fn cases<'a>(
    number: i64,
    rules: impl Iterator<Item = &'a Rule>,
    config: &FilterConfig,
) -> Vec<FilterCase> {
    // It would reach the hidden descriptors.
    if number == libc::SYS_close_range {
        return Vec::new();
    }
    let needs = runtime_exceptions(number, config).into_iter();
    let mut cases: Vec<_> = needs.map(|tests| FilterCase { tests, allowed: true }).collect();
    // With the channel's `sendmsg`, a datagram pair could send to any local address.
    if config.ipc_channel && number == libc::SYS_socketpair {
        let tests = vec![argument(1, 0xf, &[libc::SOCK_DGRAM], true)];
        cases.push(FilterCase { tests, allowed: false });
    }
    for rule in rules {
        let checks: Option<Vec<_>> =
            rule.checks.iter().map(|check| tests(*check, config)).collect();
        let Some(checks) = checks.map(|checks| checks.concat()) else { continue };
        let admission = admission(rule.action, config);
        if let Some(more) = &admission {
            cases.push(FilterCase { tests: [&checks[..], more].concat(), allowed: true });
        }
        if admission.is_none_or(|more| !more.is_empty()) {
            cases.push(FilterCase { tests: checks, allowed: false });
        }
    }
    // Cases at the end that trap change nothing.
    cases.truncate(cases.iter().rposition(|case| case.allowed).map_or(0, |last| last + 1));
    cases
}

pub fn compile(config: &FilterConfig) -> Vec<Instruction> {
    compile_rules(table::rules_for, config)
}

fn compile_rules<'a, R: Iterator<Item = &'a Rule>>(
    rules_for: impl Fn(i64) -> R,
    config: &FilterConfig,
) -> Vec<Instruction> {
    // The last number stands for every larger one, those of x32 among them.
    code::assemble((0..=NUMBERS as i64).map(|number| cases(number, rules_for(number), config)))
}

#[cfg(test)]
mod tests;
