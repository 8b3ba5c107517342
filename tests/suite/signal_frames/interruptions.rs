//! A handler may interrupt any code, which then goes on as it was.

use std::arch::asm;
use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::thread;

use libc::{SIGALRM, SIGUSR1, SIGUSR2};

use super::*;
use crate::harness::*;

/// More than it takes for `mpk` to rewrite a call's site.
const OFTEN: usize = 40;

extern "C" fn wreck_registers(_: i32, _: &libc::siginfo_t, _: &mut ucontext_t) {
    COUNT.fetch_add(1, SeqCst);
    // SAFETY: it changes only what a call may.
    unsafe {
        asm!(
            ".irp r, rax,rcx,rdx,rsi,rdi,r8,r9,r10,r11",
            "xor \\r, \\r",
            ".endr",
            "vzeroall",
            "fninit",
            clobber_abi("C")
        )
    };
}

/// Spins with known values in registers, flags and the red zone until enough signals have come.
/// Returns the bits that have changed.
fn compute_under_fire((): ()) -> u64 {
    handle(SIGALRM, 0, wreck_registers);
    tick_every(300);
    let changed: u64;
    // SAFETY: the caller has checked for AVX. It writes only below the stack pointer, and leaves
    // the x87 stack empty and the direction flag clear.
    unsafe {
        asm!(
            ".irp r, rdx,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15,[rsp-8],[rsp-128]", "mov \\r, rax", ".endr",
            "vbroadcastsd ymm7, qword ptr [rsp - 8]",
            "fild qword ptr [rsp - 8]",
            "std",
            "2: cmp qword ptr [rip + {count}], 200",
            "jb 2b",
            "xor ecx, ecx",
            ".irp r, rdx,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15,[rsp-8],[rsp-128]", "xor \\r, rax", "or rcx, \\r", ".endr",
            "vmovupd [rsp - 32], ymm7",
            "fistp qword ptr [rsp - 40]",
            ".irp r, [rsp-8],[rsp-32],[rsp-40]", "xor \\r, rax", "or rcx, \\r", ".endr",
            "pushfq", "pop rax", "cld",
            "not eax", "and eax, {direction}", "or rax, rcx",
            count = sym COUNT,
            direction = const 1 << 10,
            inout("rax") 0x0123_4567_89ab_cdef_u64 => changed,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
    tick_every(0);
    changed
}

/// Reads a byte that only a handler writes, through libc, so often that the call's site is rewritten.
fn read_what_a_handler_writes(flags: i32) -> Vec<isize> {
    extern "C" fn write_at_third_signal(_: i32, _: &libc::siginfo_t, _: &mut ucontext_t) {
        if COUNT.fetch_add(1, SeqCst) % 3 == 2 {
            system_call(libc::SYS_write, &[WORD.load(SeqCst), &raw const WORD as usize, 1])
                .unwrap();
        }
    }
    let mut ends = [0i32; 2];
    system_call(libc::SYS_pipe2, &[ends.as_mut_ptr() as usize]).unwrap();
    WORD.store(ends[1] as usize, SeqCst);
    handle(SIGALRM, flags, write_at_third_signal);
    tick_every(2000);
    // SAFETY: the buffer has that one byte.
    let read = |_| unsafe { libc::read(ends[0], [0u8].as_mut_ptr().cast(), 1) };
    let mut results: Vec<_> = (0..OFTEN).map(read).collect();
    tick_every(0);
    results.sort_unstable();
    results.dedup();
    results
}

/// Stops threads that compute, wait and make calls, as a garbage collector does.
fn stop_the_world(rounds: usize) -> bool {
    static IS_STOPPED: AtomicBool = AtomicBool::new(false);
    static STEPS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn suspend(_: i32, _: &libc::siginfo_t, _: &mut ucontext_t) {
        let all_but_restart = !(1u64 << (SIGUSR2 - 1));
        block(!0);
        COUNT.fetch_add(1, SeqCst);
        while IS_STOPPED.load(SeqCst) {
            let _ = system_call(libc::SYS_rt_sigsuspend, &[&raw const all_but_restart as usize, 8]);
        }
        COUNT.fetch_sub(1, SeqCst);
    }
    extern "C" fn restart(_: i32, _: &libc::siginfo_t, _: &mut ucontext_t) {}
    handle(SIGUSR1, libc::SA_RESTART, suspend);
    handle(SIGUSR2, libc::SA_RESTART, restart);
    let work: [fn(); 3] = [|| (), thread::park, thread::yield_now];
    let threads = work.map(|work| {
        std::os::unix::thread::JoinHandleExt::into_pthread_t(thread::spawn(move || {
            loop {
                STEPS.fetch_add(1, SeqCst);
                work();
            }
        }))
    });
    let tell_all = |signal, stopped| {
        IS_STOPPED.store(stopped != 0, SeqCst);
        for thread in threads {
            // SAFETY: the threads never end.
            assert_eq!(unsafe { libc::pthread_kill(thread as _, signal) }, 0);
        }
        wait_until("all threads have answered", || COUNT.load(SeqCst) == stopped);
    };
    (0..rounds).all(|_| {
        tell_all(SIGUSR1, threads.len());
        let before = STEPS.load(SeqCst);
        thread::yield_now();
        let has_stood_still = STEPS.load(SeqCst) == before;
        tell_all(SIGUSR2, 0);
        has_stood_still
    })
}

/// Cancels a thread that makes no call, and returns what it ended with.
fn cancel_a_computation((): ()) -> isize {
    unsafe extern "C-unwind" {
        fn pthread_setcanceltype(kind: i32, old: *mut i32) -> i32;
    }
    /// It owns nothing, so a cancellation may unwind it.
    extern "C-unwind" fn compute(_: *mut c_void) -> *mut c_void {
        const ASYNCHRONOUS: i32 = 1;
        // SAFETY: the loop writes only an atomic.
        unsafe {
            pthread_setcanceltype(ASYNCHRONOUS, ptr::null_mut());
            asm!("2: lock inc qword ptr [rip + {}]", "jmp 2b", sym COUNT, options(noreturn, nostack))
        }
    }
    type Body = extern "C" fn(*mut c_void) -> *mut c_void;
    let (mut thread, mut result) = (0 as _, ptr::null_mut());
    // SAFETY: glibc calls the body and expects it to unwind. The thread is joined once.
    unsafe {
        let body = mem::transmute::<*const (), Body>(compute as *const ());
        assert_eq!(libc::pthread_create(&mut thread, ptr::null(), body, ptr::null_mut()), 0);
        wait_until("the thread computes", || COUNT.load(SeqCst) != 0);
        libc::pthread_cancel(thread);
        libc::pthread_join(thread, &mut result);
    }
    result as isize
}

both_backends!(
    #[test]
    fn a_thread_that_computes_gets_all_its_registers_back() {
        sandboxes!(SB.timeout(LONG));
        if is_x86_feature_detected!("avx") {
            assert_eq!(SB.call(compute_under_fire, ()).unwrap(), 0);
        }
    }

    #[test]
    fn a_frequent_call_is_restarted_or_interrupted() {
        sandboxes!(SB.timeout(LONG));
        assert_eq!(SB.call(read_what_a_handler_writes, libc::SA_RESTART).unwrap(), [1]);
        assert_eq!(SB.call(read_what_a_handler_writes, 0).unwrap(), [-1, 1]);
    }

    #[test]
    fn a_handler_can_always_unwind_into_the_call_that_it_interrupted() {
        extern "C" fn walk(_: i32, _: &libc::siginfo_t, _: &mut ucontext_t) {
            WORD.store(walk_stack().0, SeqCst);
        }
        sandboxes!(SB.timeout(LONG));
        let depths = |()| {
            handle(SIGUSR1, 0, walk);
            [(); OFTEN].map(|()| (raise(SIGUSR1), WORD.load(SeqCst)).1).to_vec()
        };
        let depths = SB.call(depths, ()).unwrap();
        assert!(depths[0] > 6 && depths.iter().all(|depth| *depth == depths[0]), "{depths:?}");
    }

    #[test]
    fn signals_stop_and_restart_all_threads() {
        sandboxes!(SB.timeout(LONG));
        assert!(SB.call(stop_the_world, scaled(30)).unwrap());
    }

    #[test]
    fn a_thread_that_computes_can_be_cancelled() {
        const CANCELED: isize = -1;
        sandboxes!(SB.timeout(LONG));
        assert_eq!(SB.call(cancel_a_computation, ()).unwrap(), CANCELED);
    }
);
