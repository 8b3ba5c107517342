//! Where aarch64 differs from x86-64: its faults, tagged pointers and large signal frames.
#![cfg(target_arch = "aarch64")]

use std::arch::{asm, is_aarch64_feature_detected};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use sandgate_fixtures::bugs::{self, WILD_ADDRESS};

use crate::harness::*;
use crate::probes::*;

const TAG: usize = 0x5a << 56;

type Bug = fn(usize);

fn jump(address: usize) {
    // SAFETY: the tests do this in a guest, and it ends only that.
    unsafe { std::mem::transmute::<usize, extern "C" fn()>(address)() }
}

/// Makes a call that the supervisor serves.
fn trapped_call() -> Answer {
    system_call(libc::SYS_rt_sigprocmask, &[0, 0, 0, 8])
}

/// Fills an SVE register with sevens, and returns its bytes after a handler has interrupted that.
fn vector_after_a_signal((): ()) -> Vec<u8> {
    static IS_HANDLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn handle(_: i32) {
        // A system call drops the upper parts of the vectors.
        let _ = trapped_call();
        IS_HANDLED.store(true, SeqCst);
    }
    let mut bytes = [0u8; 256];
    let len: usize;
    // SAFETY: the handler makes only a system call. The block reads the flag atomically, and
    // stores one vector, which has at most 256 bytes.
    unsafe {
        libc::signal(libc::SIGALRM, handle as *const () as usize);
        libc::alarm(1);
        asm!(".arch_extension sve", "dup z0.b, #7",
            "2: ldarb w9, [{flag}]", "cbz w9, 2b",
            "str z0, [{bytes}]", "rdvl {len}, #1",
            flag = in(reg) IS_HANDLED.as_ptr(), bytes = in(reg) bytes.as_mut_ptr(),
            len = lateout(reg) len, out("x9") _, out("v0") _);
    }
    bytes[..len].to_vec()
}

both_backends!(
    #[test]
    fn a_division_by_zero_is_no_fault_and_gives_zero() {
        sandboxes!(SB);
        // SAFETY: it runs in a guest.
        assert_eq!(SB.call(|()| unsafe { bugs::divide(7, 0) }, ()).unwrap(), 0);
    }

    #[test]
    fn a_fault_names_the_kind_of_access() {
        sandboxes!(SB);
        // SAFETY: these run in a guest, where a bad access is a fault.
        let cases: [(&str, Bug); 5] = unsafe {
            [
                ("read", |at| _ = bugs::read_at(at)),
                ("write", |at| bugs::write_at(at, 1)),
                ("jump", jump),
                ("jump", |at| jump(at + 1)),
                ("write", |_| {
                    let read_only = map(PAGE, libc::PROT_READ).unwrap();
                    AtomicU64::from_ptr(read_only as *mut u64).swap(1, SeqCst);
                }),
            ]
        };
        for (access, bug) in cases {
            let fault = SB.call(bug, WILD_ADDRESS).unwrap_err();
            assert_eq!(fault.kind(), FaultKind::Memory);
            assert_mentions(fault, &format!("invalid {access} at 0x"));
        }
    }

    #[test]
    fn a_faults_address_has_no_tag() {
        sandboxes!(SB);
        // SAFETY: it ends only the guest.
        let fault = SB.call(|at| unsafe { bugs::write_at(at, 1) }, TAG | WILD_ADDRESS).unwrap_err();
        assert_eq!(fault.address(), Some(WILD_ADDRESS));
    }

    #[test]
    fn a_system_call_takes_a_tagged_pointer_as_it_does_outside() {
        sandboxes!(SB);
        fn with_tags((): ()) -> [Answer; 2] {
            let (path, mut mask) = (c"/dev/null".as_ptr() as usize, 0u64);
            [
                system_call(libc::SYS_faccessat, &[libc::AT_FDCWD as usize, TAG | path]),
                system_call(libc::SYS_rt_sigprocmask, &[0, 0, TAG | &raw mut mask as usize, 8]),
            ]
        }
        assert_eq!(SB.call(with_tags, ()).unwrap(), with_tags(()));
    }

    #[test]
    fn a_first_argument_that_looks_like_a_restart_code_does_not_repeat_the_call() {
        sandboxes!(SB);
        // The kernel looks for those in x0, which still holds the argument when a call is trapped.
        let open_in = |number: isize| {
            let file =
                system_call(libc::SYS_openat, &[number as usize, c"/dev/null".as_ptr() as usize]);
            file.inspect(|file| _ = system_call(libc::SYS_close, &[*file]))
        };
        let lowest = SB.call(open_in, libc::AT_FDCWD as isize).unwrap().unwrap();
        for number in -516..=-512 {
            assert_eq!(SB.call(open_in, number).unwrap(), Ok(lowest), "{number}");
        }
    }

    #[test]
    fn a_stack_with_no_room_for_the_supervisors_frame_has_overflowed() {
        sandboxes!(SB.stack_size(64 << 10));
        fn descend(depth: u64) -> u64 {
            let frame = black_box([depth; 64]);
            if is_aarch64_feature_detected!("sve") {
                // SAFETY: it changes only that register. Frames have the vectors once they are used.
                unsafe { asm!(".arch_extension sve", "dup z0.b, #7", out("v0") _) };
            }
            trapped_call().unwrap();
            if depth == u64::MAX { 0 } else { descend(depth + 1) + black_box(&frame)[0] }
        }
        assert_eq!(kind_of(SB.call(descend, 0)), FaultKind::StackOverflow);
    }

    #[test]
    fn a_handler_that_needs_the_supervisor_leaves_the_vectors_whole() {
        if !is_aarch64_feature_detected!("sve") {
            return;
        }
        sandboxes!(SB);
        let vector = SB.call(vector_after_a_signal, ()).unwrap();
        assert!(vector.len() >= 16 && vector.iter().all(|byte| *byte == 7), "{vector:?}");
    }
);
