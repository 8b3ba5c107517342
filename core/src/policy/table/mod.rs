//! The system calls that a guest may make, each with its reason.
//!
//! The first rule that lists a call and whose checks pass decides. A listed call that passes no
//! rule gets the last one's errno. A call that is not listed gets `ENOSYS`.

use libc::ENOSYS;

use super::Switches;
use super::action::Action;
use crate::os::Errno;

/// A condition on a call's arguments, by their index. Integers are compared as 32 bits, as the
/// kernel reads them.
#[derive(Clone, Copy, Debug)]
pub enum Check {
    /// It is a descriptor that the guest opened.
    Own(usize),
    /// It is stdout or stderr.
    Output(usize),
    /// It is one of these values.
    OneOf(usize, &'static [i32]),
    /// It is a null pointer.
    Null(usize),
    /// Its bits under the mask have this value.
    Bits(usize, i32, i32),
    /// It does not have all of these bits.
    NotAll(usize, i32),
    /// The sandbox has this setting.
    Switch(Switches),
}

impl Check {
    /// Whether some arguments pass it.
    const fn can_pass(self) -> bool {
        match self {
            Own(at) | Output(at) | Null(at) => at < 6,
            OneOf(at, values) => at < 6 && !values.is_empty(),
            Bits(at, mask, value) => at < 6 && value & !mask == 0,
            NotAll(at, bits) => at < 6 && bits != 0,
            Switch(_) => true,
        }
    }
}

/// What one row of the policy says about one call.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// The call's number.
    pub number: i64,
    /// Its name, with a `SYS_` in front.
    pub name: &'static str,
    /// What its arguments must satisfy.
    pub checks: &'static [Check],
    /// What happens then.
    pub action: Action,
    /// What it gets otherwise.
    pub errno: Errno,
    /// Why the rule exists.
    pub why: &'static str,
}

/// `why: action [checks] else errno => calls; calls that only x86-64 has.`
macro_rules! rules {
    ($($why:literal: $action:ident $checks:tt else $errno:ident => $($call:ident)* $(; $($legacy:ident)*)?.)*) => {
        &[$(
            $(rule!($why, $action, $checks, $errno, $call),)*
            $($(#[cfg(target_arch = "x86_64")] rule!($why, $action, $checks, $errno, $legacy),)*)?
        )*]
    };
}

macro_rules! rule {
    ($why:literal, $action:ident, $checks:tt, $errno:ident, $call:ident) => {
        Rule {
            number: $crate::os::numbers::$call,
            name: stringify!($call),
            checks: &$checks,
            action: action!($action, $call, $errno),
            errno: $errno,
            why: $why,
        }
    };
}

#[rustfmt::skip]
macro_rules! action {
    (Descriptors, $call:ident, $errno:ident) => { $crate::policy::action::Action::Descriptors($crate::policy::action::DescriptorCall::$call) };
    (Memory, $call:ident, $errno:ident) => { $crate::policy::action::Action::Memory($crate::policy::action::MemoryCall::$call) };
    (SharedMemory, $call:ident, $errno:ident) => { $crate::policy::action::Action::SharedMemory($crate::policy::action::SharedMemoryCall::$call) };
    (Thread, $call:ident, $errno:ident) => { $crate::policy::action::Action::Thread($crate::policy::action::ThreadCall::$call) };
    (Process, $call:ident, $errno:ident) => { $crate::policy::action::Action::Process($crate::policy::action::ProcessCall::$call) };
    (Signals, $call:ident, $errno:ident) => { $crate::policy::action::Action::Signals($crate::policy::action::SignalCall::$call) };
    (Supervise, $call:ident, $errno:ident) => { $crate::policy::action::Action::Supervise($crate::policy::action::SupervisedCall::$call) };
    (Sockets, $call:ident, $errno:ident) => { $crate::policy::action::Action::Sockets($crate::policy::action::SocketCall::$call) };
    (Files, $call:ident, $errno:ident) => { $crate::policy::action::Action::Files($crate::policy::action::PathCall::$call) };
    (Decline, $call:ident, $errno:ident) => { $crate::policy::action::Action::Decline($errno) };
    ($plain:ident, $call:ident, $errno:ident) => { $crate::policy::action::Action::$plain };
}

mod descriptors;
mod escapes;
mod files;
mod memory;
mod process;
mod signals;
mod sockets;

use Check::{Bits, NotAll, Null, OneOf, Output, Own, Switch};

const TOPICS: &[&[Rule]] = &[
    process::MUSL_RULES,
    process::RULES,
    memory::RULES,
    signals::RULES,
    descriptors::RULES,
    sockets::RULES,
    files::RULES,
    escapes::RULES,
];

const RULE_COUNT: usize = {
    let (mut count, mut topic) = (0, 0);
    while topic < TOPICS.len() {
        count += TOPICS[topic].len();
        topic += 1;
    }
    count
};

/// The policy: the rules of all topics.
pub static RULES: &[Rule] = &{
    let mut all = [process::RULES[0]; RULE_COUNT];
    let (mut rest, mut topics): (&mut [Rule], _) = (&mut all, TOPICS);
    while let [topic, later @ ..] = topics {
        let (place, after) = rest.split_at_mut(topic.len());
        place.copy_from_slice(topic);
        (rest, topics) = (after, later);
    }
    all
};

// A refusal that never applies would leave open what its author meant to close.
const _: () = assert!(has_no_dead_rule(RULES), "a rule of the policy can never apply");

/// Finds a check that nothing passes, and a rule behind one for the same call that has no checks.
const fn has_no_dead_rule(mut rules: &[Rule]) -> bool {
    let mut is_decided = [false; NUMBERS];
    while let [rule, later @ ..] = rules {
        if is_decided[rule.number as usize] {
            return false;
        }
        is_decided[rule.number as usize] = rule.checks.is_empty();
        let mut checks = rule.checks;
        while let [check, others @ ..] = checks {
            if !check.can_pass() {
                return false;
            }
            checks = others;
        }
        rules = later;
    }
    true
}

/// System call numbers are below this. Those of the 32-bit and x32 entries are not.
pub const NUMBERS: usize = 512;

/// Stands for any call through the 32-bit or x32 entry.
pub const FOREIGN_ENTRY: i64 = 0x4000_0000;

/// The rules of each call as a linked list of positions in [`RULES`].
struct Index {
    first: [u16; NUMBERS],
    next: [u16; RULE_COUNT],
}

static INDEX: Index = {
    const END: u16 = u16::MAX;
    let mut index = Index { first: [END; NUMBERS], next: [END; RULE_COUNT] };
    let mut rule = RULES.len();
    while rule > 0 {
        rule -= 1;
        let number = RULES[rule].number as usize;
        index.next[rule] = index.first[number];
        index.first[number] = rule as u16;
    }
    index
};

/// A bit for each argument that any rule of a call takes for a descriptor.
#[inline]
pub fn descriptor_arguments(number: i64) -> u8 {
    static ARGUMENTS: [u8; NUMBERS] = {
        let (mut arguments, mut rules) = ([0; NUMBERS], RULES);
        while let [rule, later @ ..] = rules {
            let mut checks = rule.checks;
            while let [check, others @ ..] = checks {
                if let Own(at) | Output(at) = check {
                    arguments[rule.number as usize] |= 1 << *at;
                }
                checks = others;
            }
            rules = later;
        }
        arguments
    };
    ARGUMENTS.get(number as usize).map_or(0, |bits| *bits)
}

/// The rules that list a call, in order.
#[inline]
pub fn rules_for(number: i64) -> impl Iterator<Item = &'static Rule> {
    let mut position = INDEX.first.get(number as usize).map_or(usize::MAX, |first| (*first).into());
    std::iter::from_fn(move || {
        let rule = RULES.get(position)?;
        position = INDEX.next[position].into();
        Some(rule)
    })
}

/// Finds what happens to a call. `owns` says whether the guest opened a descriptor.
#[inline]
pub fn decide(
    number: i64,
    args: &[usize; 6],
    switches: Switches,
    owns: impl FnMut(i32) -> bool,
) -> Result<Action, Errno> {
    if number >> 30 == 1 {
        return Ok(Action::Deny);
    }
    decide_by(rules_for(number), args, switches, owns)
}

/// Finds what happens to a call that has these `rules`. A refusal comes back as its errno.
#[inline]
pub fn decide_by<'a>(
    rules: impl Iterator<Item = &'a Rule>,
    args: &[usize; 6],
    switches: Switches,
    mut owns: impl FnMut(i32) -> bool,
) -> Result<Action, Errno> {
    let mut errno = ENOSYS;
    for rule in rules {
        let passes = rule.checks.iter().all(|check| match *check {
            Own(at) => owns(args[at] as i32),
            Output(at) => matches!(args[at] as i32, 1 | 2),
            OneOf(at, values) => values.contains(&(args[at] as i32)),
            Null(at) => args[at] == 0,
            Bits(at, mask, value) => args[at] as i32 & mask == value,
            NotAll(at, bits) => args[at] as i32 & bits != bits,
            Switch(switch) => switches.contains(switch),
        });
        if passes {
            return if rule.action == Action::Refuse { Err(rule.errno) } else { Ok(rule.action) };
        }
        errno = rule.errno;
    }
    Err(errno)
}

/// The setting that would let a refused call through.
#[cold]
pub fn missing_switch(
    number: i64,
    args: &[usize; 6],
    switches: Switches,
    mut owns: impl FnMut(i32) -> bool,
) -> Option<Switches> {
    switches.complement().iter().find(|switch| {
        decide(number, args, switches | *switch, &mut owns).is_ok_and(|it| it != Action::Deny)
    })
}

/// A call's name, or its number if the policy does not list it.
pub fn call_name(number: i64) -> String {
    match rules_for(number).next() {
        Some(rule) => rule.name.trim_start_matches("SYS_").into(),
        None if number >> 30 == 1 => "through the 32-bit or x32 entry".into(),
        None => format!("number {number}"),
    }
}

#[cfg(test)]
mod tests {
    use libc::{EACCES, EPERM};

    use super::*;

    #[test]
    fn a_refusal_that_passes_is_final() {
        let rules: &[Rule] = rules! {
            "an exception": Refuse [OneOf(0, &[7])] else EACCES => SYS_read.
            "the rest": Allow [] else EPERM => SYS_read.
        };
        let decide =
            |first| decide_by(rules.iter(), &[first, 0, 0, 0, 0, 0], Switches::empty(), |_| true);
        assert_eq!(decide(7), Err(EACCES));
        assert_eq!(decide(8), Ok(Action::Allow));
    }

    #[test]
    fn a_rule_that_can_never_apply_is_found() {
        let dead: [&[Rule]; 5] = [
            rules! {
                "all": Allow [] else EPERM => SYS_read.
                "too late": Deny [OneOf(0, &[7])] else EPERM => SYS_read.
            },
            rules! { "a bit outside the mask": Deny [Bits(0, 1, 3)] else EPERM => SYS_read. },
            rules! { "no values": Deny [OneOf(0, &[])] else EPERM => SYS_read. },
            rules! { "no bits": Deny [NotAll(0, 0)] else EPERM => SYS_read. },
            rules! { "a seventh argument": Deny [Switch(Switches::NETWORK), Null(6)] else EPERM => SYS_read. },
        ];
        for rules in dead {
            assert!(!has_no_dead_rule(rules), "{rules:?}");
        }
    }

    #[test]
    fn every_system_call_of_linux_has_a_row_with_a_reason() {
        let newest = crate::os::numbers::SYS_rseq_slice_yield;
        let numbers: &[_] = if cfg!(target_arch = "x86_64") {
            &[0..=336, 424..=newest]
        } else {
            &[0..=243, 260..=294, 424..=newest]
        };
        let is_explained = |number: &i64| rules_for(*number).any(|rule| !rule.why.is_empty());
        let missing: Vec<_> =
            numbers.iter().cloned().flatten().filter(|it| !is_explained(it)).collect();
        assert_eq!(missing, [0; 0]);
    }

    #[test]
    fn the_index_finds_each_calls_rules_in_order() {
        for number in -1..=NUMBERS as i64 {
            let listed = RULES.iter().filter(|rule| rule.number == number);
            assert!(rules_for(number).map(|rule| rule.why).eq(listed.map(|rule| rule.why)));
        }
    }
}
