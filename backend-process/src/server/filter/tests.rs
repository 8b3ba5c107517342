//! Runs compiled filters against `decide`, which the `mpk` monitor and a worker's handler follow.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;
use crate::bpf::{AND, IF_ANY_BIT, IF_AT_LEAST, IF_EQUAL, JUMP, LOAD, NATIVE, RETURN};
use crate::sys::c_library::FORK_FLAGS;
use crate::sys::descriptor::marked_number;
use crate::sys::template::{TEMPLATE_MARK, TO_READ};
use crate::worker::insert_id;
use crate::worker::signals::SENDING_CALLS;

/// Where every interpreted call comes from.
const SITE: usize = 0x1234;

/// Interprets `filter` as the kernel would.
fn allows(filter: &[Instruction], architecture: u32, number: i64, args: [usize; 6]) -> bool {
    let mut data = vec![number as u32, architecture, SITE as u32, 0];
    data.extend(args.iter().flat_map(|argument| [*argument as u32, (*argument >> 32) as u32]));
    let (mut at, mut value) = (0, 0);
    loop {
        let Instruction { code, jt, jf, k } = filter[at];
        at += 1;
        match code {
            LOAD => value = data[k as usize / 4],
            AND => value &= k,
            JUMP => at += k as usize,
            IF_EQUAL => at += usize::from(if value == k { jt } else { jf }),
            IF_AT_LEAST => at += usize::from(if value >= k { jt } else { jf }),
            IF_ANY_BIT => at += usize::from(if value & k != 0 { jt } else { jf }),
            RETURN => return k == libc::SECCOMP_RET_ALLOW,
            _ => panic!("unknown instruction {code:#x}"),
        }
    }
}

#[test]
fn jumps_reach_their_targets_in_a_long_filter() {
    for count in (250..262).chain([700]) {
        let even: Vec<i32> = (0..count).map(|half| 2 * half).collect();
        let tests = vec![argument(0, !0, &even, true), argument(1, !0, &even, false)];
        let filter = code::assemble([vec![FilterCase { tests, allowed: true }]].into_iter());
        for value in 0..2 * count as usize {
            assert_eq!(allows(&filter, NATIVE, 0, [value, 1, 0, 0, 0, 0]), value % 2 == 0);
            assert_eq!(allows(&filter, NATIVE, 0, [0, value, 0, 0, 0, 0]), value % 2 == 1);
        }
    }
}

/// A seeded source of arguments and tables.
struct Generator(TestRng);

impl Generator {
    fn new() -> Self {
        Self(TestRng::deterministic_rng(RngAlgorithm::XorShift))
    }

    fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Arguments that pass one of `rules`, or miss it narrowly.
    fn arguments(&mut self, rules: &[Rule]) -> [usize; 6] {
        const COMMON: &[i32] = &[0, 0, 1, 2, 3, 4, 5, 9, 10, 128, -1, OWN_ID];
        let mut args = [(); 6].map(|()| self.pick(COMMON) as usize);
        args[0] = self.pick(&[args[0], args[0], OWN_ID as usize]);
        args[5] = self.pick(&[args[5], MARK as usize]);
        for check in if rules.is_empty() { &[] } else { self.pick(rules).checks } {
            match *check {
                Check::Own(at) => {
                    args[at] = self.pick(&[0, 3, 8, 9, 10, 11, 15, 16, marked_number(1)])
                }
                Check::Output(at) => args[at] = self.pick(&[1, 2, 1, 2, marked_number(2)]),
                Check::OneOf(at, values) => args[at] = self.pick(values) as usize,
                Check::Null(at) => args[at] = 0,
                Check::Bits(at, mask, value) => {
                    args[at] = (args[at] as i32 & !mask | value) as usize
                }
                Check::NotAll(at, bits) => args[at] |= self.pick(&[0, bits]) as usize,
                Check::Switch(_) => {}
            }
        }
        // Ranges are compiled from their bounds.
        let neighbour = &mut args[self.below(6)];
        *neighbour = neighbour.wrapping_add_signed(self.pick(&[0, 0, 1, -1]));
        for _ in 0..self.below(3) {
            let bits = self.pick(&[4, 16, 64]);
            args[self.below(6)] ^= 1 << self.below(bits);
        }
        args
    }

    /// The rules of a call after someone has added, removed and reordered some.
    fn edit(&mut self, number: i64) -> Vec<Rule> {
        let mut rules: Vec<Rule> = table::rules_for(number).copied().collect();
        for _ in 0..self.below(4) {
            let donor = self.pick(table::RULES);
            let own = rules.first().map_or(Action::Allow, |rule| rule.action);
            let action = self.pick(&[Action::Allow, Action::Refuse, Action::Deny, own]);
            rules.insert(self.below(rules.len() + 1), Rule { number, action, ..donor });
        }
        if !rules.is_empty() && self.below(4) == 0 {
            rules.swap_remove(self.below(rules.len()));
        }
        rules
    }
}

fn every_option() -> impl Iterator<Item = FilterConfig> {
    (0..48).map(|bits| FilterConfig {
        switches: Switches::from_bits_truncate((bits * 7 + bits / 32) as u8),
        ipc_channel: bits & 4 != 0,
        counts_shared_memory: bits % 3 == 0,
        is_overcommit_strict: bits % 5 == 0,
        descriptors: DescriptorLayout { limit: 8, first_hidden: [8, 256][bits >> 3 & 1] },
        sigreturn: [None, Some(SITE), Some(SITE + 1)][bits >> 4],
        is_template: false,
    })
}

/// Whether a call should reach the kernel, worked out without the filter's own tests.
fn should_allow(rules: &[Rule], config: &FilterConfig, number: i64, args: &[usize; 6]) -> bool {
    let link = config.descriptors.first_hidden;
    let owns =
        |descriptor: i32| !matches!(descriptor, 1 | 2) && !(link..link + 8).contains(&descriptor);
    // With the mark, 1 and 2 pass for any other descriptor.
    let as_descriptors =
        args.map(|it| if [1, 2].map(marked_number).contains(&it) { 3 } else { it });
    let applies = |rule: &&Rule| {
        rule.checks.chunks(1).all(|checks| {
            let is_on_descriptor = matches!(checks, [Check::Own(_) | Check::Output(_)]);
            let args = if is_on_descriptor { &as_descriptors } else { args };
            let rule = Rule { checks, action: Action::Allow, ..**rule };
            table::decide_by([&rule].into_iter(), args, config.switches, owns).is_ok()
        })
    };
    let [first, second, third, .., sixth] = args.map(|argument| argument as i32);
    let marked = sixth == MARK as i32;
    let channel = config.ipc_channel && owns(as_descriptors[0] as i32);
    let is_needed = match number {
        libc::SYS_rt_sigreturn => config.sigreturn.is_none_or(|site| site == SITE),
        libc::SYS_recvmsg => marked && [link, link + 1, link + 2].contains(&first),
        libc::SYS_writev => marked && first == link + 1,
        libc::SYS_prctl => marked && first == libc::PR_SET_DUMPABLE,
        libc::SYS_close_range => return false,
        libc::SYS_sendmsg => channel || marked && first == link + 2,
        libc::SYS_socketpair if config.ipc_channel && second & 0xf == libc::SOCK_DGRAM => {
            return false;
        }
        _ => false,
    };
    let is_issued_by_supervisor =
        matches!(number, libc::SYS_exit | libc::SYS_exit_group | libc::SYS_madvise);
    is_needed
        || match rules.iter().find(applies).map(|rule| rule.action).ok_or(()) {
            Ok(Action::Descriptors(DescriptorCall::SYS_connect)) => third == 128,
            Ok(Action::Memory(MemoryCall::SYS_fallocate)) => {
                !config.is_overcommit_strict || second & libc::FALLOC_FL_PUNCH_HOLE == 0
            }
            Ok(Action::Allow | Action::Descriptors(_) | Action::Memory(_) | Action::Thread(_)) => {
                true
            }
            Ok(Action::Supervise(_)) => marked && is_issued_by_supervisor,
            Ok(Action::Signals(which)) => {
                use SignalCall as S;
                let to_itself =
                    |signal| first == OWN_ID && ![libc::SIGKILL, libc::SIGSTOP].contains(&signal);
                match which {
                    S::SYS_rt_sigaction
                    | S::SYS_rt_sigprocmask
                    | S::SYS_sigaltstack
                    | S::SYS_timer_create => marked,
                    S::SYS_kill | S::SYS_rt_sigqueueinfo => to_itself(second),
                    S::SYS_tgkill | S::SYS_rt_tgsigqueueinfo => to_itself(third),
                    _ => !matches!(which, S::SYS_tkill | S::SYS_rt_sigreturn),
                }
            }
            Ok(Action::Files(_) | Action::Sockets(_) | Action::Ignore | Action::Decline(_)) => {
                false
            }
            Ok(Action::SharedMemory(SharedMemoryCall::SYS_madvise)) => !config.is_overcommit_strict,
            Ok(Action::SharedMemory(_)) => !config.counts_shared_memory,
            Ok(Action::Process(which)) => match which {
                ProcessCall::SYS_prlimit64 | ProcessCall::SYS_sched_getaffinity => {
                    marked && first == 0
                }
                ProcessCall::SYS_getpriority => marked && first == 0 && second == 0,
                _ => false,
            },
            Ok(Action::Refuse | Action::Deny) | Err(_) => false,
        }
}

/// Tries each call with generated arguments. `table` holds the rules by their call's number.
fn compare(
    filter: &[Instruction],
    table: &[Vec<Rule>],
    config: &FilterConfig,
    generator: &mut Generator,
) {
    let beyond = [NUMBERS as i64 + 1, table::FOREIGN_ENTRY + libc::SYS_getuid, -1];
    for number in (0..=NUMBERS as i64).chain(beyond) {
        let rules = table.get(number as usize).map_or(&[][..], Vec::as_slice);
        for _ in 0..2 + 32 * rules.len() {
            let args = generator.arguments(rules);
            assert_eq!(
                allows(filter, NATIVE, number, args),
                should_allow(rules, config, number, &args),
                "call {number} with {args:x?} under {rules:#?}"
            );
        }
    }
}

#[test]
fn the_filter_agrees_with_the_table_under_every_option() {
    const I386: u32 = 0x4000_0003;
    let mut generator = Generator::new();
    let table: Vec<_> =
        (0..=NUMBERS as i64).map(|number| table::rules_for(number).copied().collect()).collect();
    for config in every_option() {
        let filter = compile(&config);
        assert!(!allows(&filter, I386, libc::SYS_getuid, [0; 6]));
        compare(&filter, &table, &config, &mut generator);
    }
}

#[test]
fn the_filter_agrees_with_edited_tables() {
    let mut generator = Generator::new();
    for config in every_option().step_by(3) {
        let mut table: Vec<_> = (0..NUMBERS as i64).map(|number| generator.edit(number)).collect();
        table.push(Vec::new());
        let filter = compile_rules(|number| table[number as usize].iter(), &config);
        compare(&filter, &table, &config, &mut generator);
    }
}

/// The kernel compiles it for each worker, which is a good part of a restart.
#[test]
fn the_filter_stays_short() {
    let lengths = Vec::from_iter(every_option().map(|config| compile(&config).len()));
    assert!(lengths.iter().all(|len| *len <= 440), "{lengths:?}");
}

#[test]
fn a_worker_can_put_its_id_in_the_filter() {
    const ID: i32 = 77;
    for config in every_option() {
        let mut filter = compile(&config);
        insert_id(&mut filter, ID);
        for target in [-1, 0, ID - 1, ID, ID + 1, OWN_ID - 1, OWN_ID, OWN_ID + 1] {
            for number in [libc::SYS_kill, libc::SYS_tgkill] {
                let args = [target as usize, 1, 1, 0, 0, 0];
                assert_eq!(allows(&filter, NATIVE, number, args), target == ID);
            }
        }
    }
}

#[test]
fn a_worker_from_a_template_can_do_no_more_than_any_other() {
    let mut generator = Generator::new();
    let offspring = template::offspring_filter();
    let sibling = (FORK_FLAGS | libc::CLONE_PARENT) as usize;
    let mut taken_away = std::collections::BTreeSet::new();
    for config in every_option().step_by(5) {
        let (usual, wider) =
            (compile(&config), compile(&FilterConfig { is_template: true, ..config }));
        for number in 0..=NUMBERS as i64 {
            let rules = Vec::from_iter(table::rules_for(number).copied());
            for _ in 0..64 + 32 * rules.len() {
                let mut args = generator.arguments(&rules);
                let link = config.descriptors.first_hidden as usize;
                args[0] = generator.pick(&[
                    args[0],
                    args[0],
                    sibling,
                    link,
                    libc::PR_SET_SECCOMP as usize,
                ]);
                args[2] = generator.pick(&[args[2], TO_READ as usize]);
                args[5] = generator.pick(&[args[5], args[5], TEMPLATE_MARK as usize]);
                let [usual, wider, offspring] =
                    [&usual, &wider, &offspring].map(|it| allows(it, NATIVE, number, args));
                assert!(usual || !(wider && offspring), "call {number} with {args:x?}");
                // The supervisor marks a worker's signals to itself.
                let needs_mark = SENDING_CALLS.contains(&number) && args[5] as u32 != MARK;
                let is_excused = needs_mark || args[5] as u32 == TEMPLATE_MARK;
                assert!(!usual || is_excused || wider && offspring, "call {number} with {args:x?}");
                taken_away.extend((wider && !usual).then_some(number));
            }
        }
    }
    assert_eq!(taken_away.len(), 11, "{taken_away:?}");
}
