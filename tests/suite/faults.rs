//! Each kind of crash comes back as the right fault, and the next call works.

use std::hint::black_box;

use sandgate_fixtures::{bugs, exceptions, ordinary};

use crate::harness::*;

/// Makes a guest function out of one call to a planted bug.
macro_rules! bug {
    ($function:ident($($argument:expr),*)) => {
        |()| {
            assert!(sandgate::in_guest());
            // SAFETY: this is a guest, as checked above, so the damage is contained.
            unsafe { bugs::$function($($argument),*) };
        }
    };
}

/// Runs `bug` twice, because the second fault meets whatever the first left behind, and checks
/// that a fresh guest follows each time.
#[track_caller]
fn provoke(sandbox: &'static Sandbox, kind: FaultKind, bug: fn(())) -> Fault {
    let count = || sandbox.call(|()| ordinary::count(), ()).unwrap();
    assert_eq!(count(), 1);
    let [_, fault] = [(); 2].map(|()| {
        let fault = sandbox.call(bug, ()).unwrap_err();
        assert_eq!(fault.kind(), kind, "{fault}");
        assert_eq!(count(), 1, "the guest was not discarded");
        fault
    });
    fault
}

both_backends!(
    #[test]
    fn a_null_write() {
        sandboxes!(SB);
        assert_eq!(provoke(&SB, FaultKind::Memory, bug!(write_null())).address(), Some(0));
    }

    #[test]
    fn a_wild_write() {
        sandboxes!(SB);
        let fault = provoke(&SB, FaultKind::Memory, bug!(write_wild()));
        assert_eq!(fault.address(), Some(bugs::WILD_ADDRESS));
        assert_mentions(fault, &format!("{:#x}", bugs::WILD_ADDRESS));
    }

    #[test]
    fn a_write_to_a_non_canonical_address() {
        sandboxes!(SB);
        provoke(&SB, FaultKind::Memory, bug!(write_at(0x4141_4141_4141_4141, 1)));
    }

    #[test]
    fn a_write_to_a_constant() {
        sandboxes!(SB);
        provoke(&SB, FaultKind::Memory, bug!(write_at("constant".as_ptr().addr(), 1)));
    }

    #[test]
    fn a_call_through_null() {
        sandboxes!(SB);
        assert_eq!(provoke(&SB, FaultKind::Memory, bug!(call_null())).address(), Some(0));
    }

    #[test]
    fn a_heap_overflow() {
        sandboxes!(SB);
        provoke(&SB, FaultKind::Memory, bug!(overflow_heap()));
    }

    #[test]
    fn a_length_that_overflows_before_a_copy() {
        sandboxes!(SB);
        provoke(&SB, FaultKind::Memory, bug!(repeat([7; 16].as_ptr(), 16, usize::MAX / 16 + 2)));
    }

    #[test]
    fn a_stack_overflow_in_c() {
        sandboxes!(SB);
        provoke(&SB, FaultKind::StackOverflow, bug!(overflow_stack()));
    }

    #[test]
    fn a_stack_overflow_in_rust_with_large_frames() {
        sandboxes!(SB);
        fn descend(depth: u64) -> u64 {
            let frame = black_box([depth; 20_000]);
            if depth == u64::MAX { 0 } else { descend(depth + 1) + black_box(&frame)[0] }
        }
        provoke(&SB, FaultKind::StackOverflow, |()| _ = descend(0));
    }

    #[test]
    fn a_wild_read_just_beyond_the_stack_is_no_stack_overflow() {
        sandboxes!(SB.stack_size(256 << 10));
        provoke(&SB, FaultKind::Memory, |()| {
            let on_stack = 0u8;
            // The read is in C, because an optimiser may delete one that it sees leave a variable.
            // SAFETY: it ends only the guest.
            unsafe { bugs::read_at((&raw const on_stack).addr() - (512 << 10)) };
        });
    }

    #[test]
    fn stack_size_sets_where_the_stack_ends() {
        sandboxes!(SMALL.stack_size(256 << 10), DEFAULT, LARGE.stack_size(32 << 20));
        SMALL.call(bug!(use_stack(128)), ()).unwrap();
        provoke(&SMALL, FaultKind::StackOverflow, bug!(use_stack(512)));
        DEFAULT.call(bug!(use_stack(7 << 10)), ()).unwrap();
        provoke(&DEFAULT, FaultKind::StackOverflow, bug!(use_stack(9 << 10)));
        LARGE.call(bug!(use_stack(24 << 10)), ()).unwrap();
    }

    #[test]
    fn a_smashed_stack() {
        sandboxes!(SB);
        provoke(&SB, CORRUPTION, bug!(smash_stack()));
    }

    #[test]
    fn a_double_free() {
        sandboxes!(SB);
        provoke(&SB, CORRUPTION, bug!(double_free()));
    }

    #[test]
    fn an_abort() {
        sandboxes!(SB);
        provoke(&SB, FaultKind::Abort, bug!(abort()));
    }

    #[test]
    fn an_uncaught_cpp_exception() {
        sandboxes!(SB);
        provoke(&SB, FaultKind::Abort, |()| exceptions::throw_uncaught());
    }

    #[test]
    fn an_exit() {
        sandboxes!(SB);
        assert_eq!(provoke(&SB, FaultKind::Exit, bug!(exit(42))).exit_code(), Some(42));
    }

    #[test]
    fn an_exit_that_claims_success() {
        sandboxes!(SB);
        assert_eq!(provoke(&SB, FaultKind::Exit, |()| std::process::exit(0)).exit_code(), Some(0));
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn a_division_by_zero() {
        sandboxes!(SB);
        let fault = provoke(&SB, FaultKind::Signal, bug!(divide(1, 0)));
        assert_eq!(fault.signal(), Some(libc::SIGFPE));
    }

    #[test]
    fn a_trap_instruction() {
        sandboxes!(SB);
        let signal = if cfg!(target_arch = "x86_64") { libc::SIGILL } else { libc::SIGTRAP };
        assert_eq!(provoke(&SB, FaultKind::Signal, bug!(trap())).signal(), Some(signal));
    }

    #[test]
    fn a_panic_with_its_text() {
        sandboxes!(SB);
        let fault = provoke(&SB, FaultKind::Panic, |()| panic!("row {} is odd", black_box(7)));
        assert_mentions(fault, "row 7 is odd");
    }

    #[test]
    fn a_panic_without_text() {
        sandboxes!(SB);
        provoke(&SB, FaultKind::Panic, |()| std::panic::panic_any(7u8));
    }

    #[test]
    fn ten_thousand_faults_leak_nothing() {
        alone!("RUST_BACKTRACE" = "0");
        sandboxes!(SB);
        let bugs: [(FaultKind, fn(())); 5] = [
            (FaultKind::Memory, bug!(write_null())),
            (CORRUPTION, bug!(double_free())),
            (FaultKind::Exit, bug!(exit(1))),
            (FaultKind::Panic, |()| panic!("again")),
            (FaultKind::Abort, |()| {
                assert_ne!(bugs::leak(256 << 10), 0);
                std::process::abort();
            }),
        ];
        let fault = |times| {
            for &(kind, bug) in bugs.iter().cycle().take(times) {
                assert_eq!(kind_of(SB.call(bug, ())), kind);
            }
            assert_works(&SB);
        };
        // Enough for mpk to have rewritten its hot call sites, which takes memory.
        fault(200);
        let before = Usage::now();
        fault(scaled(10_000));
        before.assert_no_growth();
    }
);
