//! What a host can learn about its sandboxes: counts, events and backtraces.

use std::fmt::{Debug, Write};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use sandgate_fixtures::bugs;
use tracing::field::Field;
use tracing::{Event, Metadata, Subscriber, span};

use crate::harness::*;

/// Keeps sandgate's events as lines of a level and `name=value` pairs.
struct Recorder;

static EVENTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "sandgate"
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |name: &Field, value: &dyn Debug| _ = write!(line, " {name}={value:?}"));
        EVENTS.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Checks that `work` causes an event with all the parts of each entry of `expected`.
#[track_caller]
pub fn assert_events(work: impl FnOnce(), expected: &[&[&str]]) {
    // Only the first call in a process installs it.
    _ = tracing::subscriber::set_global_default(Recorder);
    work();
    let events = std::mem::take(&mut *EVENTS.lock().unwrap());
    assert_eq!(events.is_empty(), expected.is_empty(), "{events:#?}");
    for parts in expected {
        let matches = events.iter().filter(|event| parts.iter().all(|part| event.contains(part)));
        assert_eq!(matches.count(), 1, "{parts:?} in {events:#?}");
    }
}

#[inline(never)]
fn outer_frame(bug: u8) {
    // SAFETY: each ends only the guest.
    unsafe {
        match bug {
            0 => bugs::write_wild(),
            1 => bugs::abort(),
            _ => panic!("for a backtrace"),
        }
    }
    std::hint::black_box(());
}

both_backends!(
    #[test]
    fn stats_count_calls_faults_and_restarts() {
        sandboxes!(SB);
        let counts = || (SB.stats().calls, SB.stats().faults, SB.stats().restarts);
        assert_eq!(counts(), (0, 0, 0));
        (0..3).for_each(|_| assert_works(&SB));
        assert_eq!(counts(), (3, 0, 0));
        crash(&SB);
        assert_works(&SB);
        assert_eq!(counts(), (5, 1, 1));
        SB.reset();
        assert_eq!(counts(), (5, 1, 2));
        assert_eq!(SB.stats().time_queued, Duration::ZERO);
    }

    #[test]
    fn start_fault_and_restart_are_traced_and_plain_calls_are_not() {
        alone!();
        sandboxes!(SB);
        let backend = format!("backend={}", name_of(BACKEND));
        let named = "sandbox=\"SB\"";
        assert_events(|| assert_works(&SB), &[&["INFO", "sandbox started", named, &backend]]);
        assert_events(|| assert_works(&SB), &[]);
        assert_events(
            || crash(&SB),
            &[&["WARN", "call faulted", named, "kind=Memory"], &["instance restarted", named]],
        );
    }

    #[test]
    fn a_caller_that_queues_far_longer_than_the_timeout_is_warned_of_once() {
        alone!();
        sandboxes!(SB.timeout(Duration::from_millis(500)));
        #[sandboxed(in = SB)]
        fn during(work: sandgate::Callback<'_, (), ()>) {
            work.call(());
        }
        assert_events(|| SB.warm_up().unwrap(), &[&["sandbox started"]]);
        let mut caller = None;
        let mut call_through_another_thread = |()| {
            caller = Some(thread::spawn(|| assert_works(&SB)));
            wait_until("there is an event", || !EVENTS.lock().unwrap().is_empty());
            thread::sleep(Duration::from_millis(1500));
        };
        assert_events(
            || during(sandgate::Callback::new(&mut call_through_another_thread)),
            &[&["WARN", "caller still queued", "sandbox=\"SB\"", "callback"]],
        );
        caller.unwrap().join().unwrap();
    }

    #[test]
    fn a_fault_has_the_guests_backtrace_on_request() {
        alone!("RUST_BACKTRACE" = "1");
        sandboxes!(SB);
        let on_a_thread = |bug| _ = thread::spawn(move || outer_frame(bug)).join();
        // musl has no unwind information, so no backtrace leads out of its `abort`.
        for bug in (0..3).filter(|bug| !IS_MUSL || *bug != 1) {
            for body in [outer_frame, on_a_thread] {
                let message = SB.call(body, bug).unwrap_err().to_string();
                let Some((_, frames)) = message.split_once("guest backtrace:") else {
                    panic!("no backtrace in {message}");
                };
                assert_mentions(frames, ["bug_write_wild", "bug_abort", "panic"][bug as usize]);
                assert_mentions(frames, "observing::outer_frame");
            }
        }
    }

    #[test]
    fn a_fault_has_no_backtrace_otherwise() {
        alone!("RUST_BACKTRACE" = "0");
        sandboxes!(SB);
        let message = SB.call(outer_frame, 0).unwrap_err().to_string();
        assert!(message.contains("bug_write_at") && !message.contains("backtrace"), "{message}");
    }
);

#[cfg(target_arch = "x86_64")]
mod slow_unwinding {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use super::*;

    const BACKEND: Backend = Backend::Process;

    /// Crashes in a frame that cannot be unwound until `held` is zero.
    #[unsafe(naked)]
    extern "C" fn crash_and_hold_the_unwinder(held: &AtomicU64) -> ! {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "mov rbx, rdi",
            // The frame's address as a DWARF expression: `while *rbx != 0 {}; rsp + 8`.
            ".cfi_escape 0x0f, 8, 0x73, 0, 0x06, 0x28, 0xfa, 0xff, 0x77, 8",
            // LLVM's unwinder applies a rule only from the instruction after it.
            "nop",
            "ud2",
            ".cfi_endproc",
        )
    }

    #[test]
    fn a_worker_may_take_a_while_over_its_backtrace_but_not_for_ever() {
        alone!("RUST_BACKTRACE" = "1");
        sandboxes!(SB);
        static HELD: AtomicU64 = AtomicU64::new(1);
        fn crash(lets_go: bool) {
            thread::spawn(move || {
                thread::sleep(Duration::from_millis(100));
                HELD.store(u64::from(!lets_go), SeqCst);
            });
            crash_and_hold_the_unwinder(&HELD)
        }
        for lets_go in [true, false] {
            let message = SB.call(crash, lets_go).unwrap_err().to_string();
            assert_mentions(&message, "illegal instruction");
            let has_callers_frame = message.contains("\n   1: ");
            assert_eq!(has_callers_frame, lets_go, "{message}");
        }
    }
}

#[test]
fn a_fallback_is_traced_with_its_reason() {
    static AUTO: Sandbox = Sandbox::named("auto");
    if child_case().is_none() {
        Child::this_test().run().assert_passed();
        return;
    }
    refuse(&[libc::SYS_pkey_alloc], libc::EPERM);
    assert_events(
        || assert_works(&AUTO),
        &[
            &["WARN", "fallback", "reason="],
            &["sandbox started", "backend=process", "mpk cannot run"],
        ],
    );
}
