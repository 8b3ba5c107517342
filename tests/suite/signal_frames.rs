//! A guest's signal frames keep all its registers, and a forged one gains it nothing.
#![cfg(target_arch = "x86_64")]

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, ptr, thread};

use libc::{REG_RIP, SIGALRM, SIGSEGV, SIGUSR1, SIGUSR2, ucontext_t};
use sandgate::HostMemory;
use sandgate_fixtures::bugs;

use crate::harness::*;
use crate::probes::*;

const LONG: Duration = Duration::from_secs(100);
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
/// More than it takes for `mpk` to rewrite a call's site.
const OFTEN: usize = 40;

static COUNT: AtomicUsize = AtomicUsize::new(0);
/// What a test passes to its handler, or gets from it.
static WORD: AtomicUsize = AtomicUsize::new(0);

type Handler = extern "C" fn(i32, &libc::siginfo_t, &mut ucontext_t);

fn handle(signal: i32, flags: i32, handler: Handler) {
    // SAFETY: all zeros are a valid action, and the handlers here are fit for their signals.
    unsafe {
        let (sa_sigaction, sa_flags) = (handler as usize, flags | libc::SA_SIGINFO);
        let action = libc::sigaction { sa_sigaction, sa_flags, ..mem::zeroed() };
        assert_eq!(libc::sigaction(signal, &action, ptr::null_mut()), 0);
    }
}

extern "C" fn count_signal(_: i32, _: &libc::siginfo_t, _: &mut ucontext_t) {
    COUNT.fetch_add(1, SeqCst);
}

fn raise(signal: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(signal) };
}

fn block(set: u64) {
    let args = [libc::SIG_BLOCK as usize, &raw const set as usize, 0, 8];
    system_call(libc::SYS_rt_sigprocmask, &args).unwrap();
}

/// Sends `SIGALRM` at this interval. Zero stops it.
fn tick_every(microseconds: usize) {
    let schedule = [0, microseconds, 0, microseconds];
    system_call(libc::SYS_setitimer, &[0, schedule.as_ptr() as usize]).unwrap();
}

fn use_signal_stack(bottom: usize, size: usize) {
    system_call(libc::SYS_sigaltstack, &[[bottom, 0, size].as_ptr() as usize]).unwrap();
}

fn host_pages(count: usize) -> &'static [u8] {
    let pages = map(count * PAGE, READ_WRITE).unwrap() as *mut u8;
    // SAFETY: the pages are new, and never unmapped.
    unsafe {
        pages.write_bytes(7, count * PAGE);
        std::slice::from_raw_parts(pages, count * PAGE)
    }
}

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
        // SAFETY: the threads never end.
        assert!(threads.iter().all(|thread| unsafe { libc::pthread_kill(*thread, signal) } == 0));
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
    let (mut thread, mut result) = (0, ptr::null_mut());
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

/// Asks for all rights to all keys.
extern "C" fn forge_rights(_: i32, _: &libc::siginfo_t, context: &mut ucontext_t) {
    const PKRU: u32 = 9;
    const ROOM: usize = 4 * PAGE;
    let area = map(ROOM, READ_WRITE).unwrap() as *mut u8;
    #[allow(unused_unsafe, reason = "CPUID is safe from Rust 1.94 on")]
    // SAFETY: the frame's area starts with the legacy part and the header, and the new one is larger.
    unsafe {
        area.copy_from(context.uc_mcontext.fpregs.cast(), 576);
        let [magic, _, _, _, size] = *area.add(464).cast::<[u32; 5]>();
        let size = size.max(__cpuid_count(0xd, PKRU).ebx + 8);
        *area.add(464).cast::<[u32; 5]>() = [magic, size + 4, 3 | 1 << PKRU, 0, size];
        *area.add(512).cast::<u64>() = 3 | 1 << PKRU;
        *area.add(size as usize).cast::<u32>() = 0x4650_5845;
    }
    context.uc_mcontext.fpregs = area.cast();
}

/// Returns from a handler that has changed its frame in one of these ways.
fn return_through_forged_frame((way, address): (u8, usize)) {
    extern "C" fn forge(_: i32, _: &libc::siginfo_t, context: &mut ucontext_t) {
        let (machine, address) = (&mut context.uc_mcontext, WORD.load(SeqCst));
        match COUNT.load(SeqCst) as u8 {
            b'v' => machine.fpregs = address as *mut _,
            // SAFETY: the pointer is the frame's own.
            b'm' => unsafe { (*machine.fpregs).mxcsr = !0 },
            b's' => machine.gregs[libc::REG_RSP as usize] = address as i64,
            _ => machine.gregs[REG_RIP as usize] = address as i64,
        }
    }
    COUNT.store(way.into(), SeqCst);
    WORD.store(address, SeqCst);
    handle(SIGUSR1, 0, forge);
    raise(SIGUSR1);
}

/// Reads at `address` with a handler that skips the read. Returns the code of the fault, if any.
fn probe(address: usize) -> usize {
    extern "C" fn skip(_: i32, info: &libc::siginfo_t, context: &mut ucontext_t) {
        // SAFETY: a fault has an address.
        assert_eq!(unsafe { info.si_addr() } as usize, WORD.load(SeqCst));
        context.uc_mcontext.gregs[libc::REG_RAX as usize] = info.si_code.into();
        context.uc_mcontext.gregs[REG_RIP as usize] += 2;
    }
    WORD.store(address, SeqCst);
    handle(SIGSEGV, 0, skip);
    let code;
    // SAFETY: it only reads, with an instruction of two bytes.
    unsafe { asm!("cmp al, [rdi]", in("rdi") address, inout("rax") 0usize => code) };
    code
}

/// Steps through instructions that count, and returns how far they have come at the third trap.
fn take_single_steps((): ()) -> usize {
    const TRAP_FLAG: i64 = 1 << 8;
    extern "C" fn step(_: i32, _: &libc::siginfo_t, context: &mut ucontext_t) {
        if COUNT.fetch_add(1, SeqCst) == 2 {
            WORD.store(context.uc_mcontext.gregs[libc::REG_RAX as usize] as usize, SeqCst);
            context.uc_mcontext.gregs[libc::REG_EFL as usize] &= !TRAP_FLAG;
        }
    }
    handle(libc::SIGTRAP, 0, step);
    // SAFETY: the stack is as before in the end, and the handler clears the flag.
    unsafe {
        asm!(
            "pushfq", "or qword ptr [rsp], {flag}", "popfq", ".rept 5", "inc eax", ".endr",
            flag = const TRAP_FLAG, inout("eax") 0 => _,
        );
    }
    WORD.load(SeqCst)
}

/// Whether this is QEMU's emulated processor with SMAP, whose kernel an `iretq` can crash.
fn mishandles_iretq() -> bool {
    const SMAP: u32 = 1 << 20;
    __cpuid_count(0x4000_0000, 0).ebx.to_le_bytes() == *b"TCGT"
        && __cpuid_count(7, 0).ebx & SMAP != 0
}

both_backends!(
    #[test]
    fn a_guest_can_take_single_steps() {
        sandboxes!(SB.timeout(LONG).allow_fault_handlers());
        if mishandles_iretq() {
            return announce("skipped the test of single steps: start QEMU with smap=off");
        }
        assert_eq!(SB.call(take_single_steps, ()).unwrap(), 3);
    }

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
            // SAFETY: the buffer has room for that many.
            let depth = unsafe { libc::backtrace([ptr::null_mut(); 200].as_mut_ptr(), 200) };
            WORD.store(depth as usize, SeqCst);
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

    #[test]
    fn a_signal_between_calls_is_not_lost() {
        sandboxes!(SB.timeout(LONG));
        let arm = |is_handled: bool| {
            if is_handled {
                handle(SIGALRM, libc::SA_RESETHAND, count_signal);
            }
            system_call(libc::SYS_setitimer, &[0, [0, 0, 0, 20_000usize].as_ptr() as usize])
                .unwrap();
        };
        let count = || SB.call(|()| COUNT.load(SeqCst), ());
        SB.call(arm, true).unwrap();
        wait_until("the handler has run", || count().unwrap() == 1);
        let mut fault = SB.call(arm, false).err();
        wait_until("the signal has ended the guest", || {
            fault = fault.take().or_else(|| count().err());
            fault.is_some()
        });
        assert_eq!(fault.unwrap().signal(), Some(SIGALRM));
    }

    #[test]
    fn a_forged_frame_gives_no_rights_to_the_hosts_memory() {
        sandboxes!(SB.timeout(LONG));
        assert_works(&SB);
        let pages = host_pages(1);
        let attempt = |address| {
            handle(SIGUSR1, 0, forge_rights);
            raise(SIGUSR1);
            // SAFETY: this runs in a guest, where a bad address is a fault.
            unsafe { bugs::write_at(address, 1) };
        };
        let result = SB.call(attempt, pages.as_ptr() as usize);
        assert!(
            BACKEND != Backend::Mpk
                || result.unwrap_err().address() == Some(pages.as_ptr() as usize)
        );
        assert_eq!(pages, [7; PAGE]);
    }

    #[test]
    fn a_frame_that_names_the_host_or_holds_nonsense_ends_the_guest() {
        sandboxes!(SB.timeout(LONG));
        assert_works(&SB);
        let pages = host_pages(8);
        let middle = pages.as_ptr() as usize + 4 * PAGE;
        let forge = |way, address| kind_of(SB.call(return_through_forged_frame, (way, address)));
        // SAFETY: this runs in a guest, which is discarded afterwards.
        let load_reserved_bits = |()| unsafe { asm!("ldmxcsr [{}]", in(reg) &!0u32) };
        // An emulator may accept them.
        let bad_settings = SB.call(load_reserved_bits, ()).is_err().then_some((b'm', 0));
        SB.reset();
        for (way, address) in bad_settings.into_iter().chain([(b'v', 64), (b's', 0), (b'i', 0)]) {
            let kind = forge(way, address);
            assert!(
                matches!(kind, FaultKind::Memory | FaultKind::Signal | FaultKind::StackOverflow),
                "{kind:?}"
            );
        }
        if BACKEND == Backend::Mpk {
            assert_eq!(forge(b'v', middle), FaultKind::Signal);
            assert_eq!(forge(b's', middle), FaultKind::Memory);
            assert_eq!(forge(b'i', libc::abort as *const () as usize), FaultKind::Denied);
        }
        assert_eq!(pages, [7; 8 * PAGE]);
        assert_works(&SB);
    }

    #[test]
    fn no_frame_is_written_to_the_hosts_memory() {
        sandboxes!(SB.timeout(LONG));
        assert_works(&SB);
        let pages = host_pages(8);
        let attempt = |bottom| {
            use_signal_stack(bottom, 8 * PAGE);
            handle(SIGUSR1, libc::SA_ONSTACK, count_signal);
            raise(SIGUSR1);
        };
        let result = SB.call(attempt, pages.as_ptr() as usize);
        assert!(BACKEND != Backend::Mpk || result.unwrap_err().signal() == Some(SIGSEGV));
        assert_eq!(pages, [7; 8 * PAGE]);
    }

    #[test]
    fn neither_a_forged_mask_nor_endless_signals_hold_off_a_timeout() {
        extern "C" fn block_all(_: i32, _: &libc::siginfo_t, context: &mut ucontext_t) {
            // SAFETY: the kernel's mask is the first word of glibc's.
            unsafe { *(&raw mut context.uc_sigmask).cast() = u64::MAX };
        }
        extern "C" fn raise_again(signal: i32, _: &libc::siginfo_t, _: &mut ucontext_t) {
            raise(signal);
        }
        sandboxes!(SB.allow_fault_handlers().timeout(Duration::from_millis(500)));
        let attempt = |way: u8| {
            handle(SIGUSR1, 0, block_all);
            handle(SIGUSR2, 0, raise_again);
            handle(SIGALRM, 0, count_signal);
            handle(SIGSEGV, 0, count_signal);
            match way {
                0 => raise(SIGUSR1),
                1 => raise(SIGUSR2),
                2 => tick_every(1),
                // SAFETY: this runs in a guest, whose handler has the write made again.
                _ => unsafe { bugs::write_null() },
            }
            bugs::spin();
        };
        for way in 0..4 {
            assert_eq!(kind_of(SB.call(attempt, way)), FaultKind::Timeout, "{way}");
        }
    }

    #[test]
    fn a_fault_handler_sees_the_guests_faults_but_not_the_hosts_memory() {
        sandboxes!(
            SB.allow_fault_handlers(),
            READABLE.allow_fault_handlers().host_memory(HostMemory::Readable)
        );
        let own = |()| {
            let [closed, open, gone] = [0, READ_WRITE, READ_WRITE].map(|it| map(PAGE, it).unwrap());
            system_call(libc::SYS_munmap, &[gone, PAGE]).unwrap();
            [open, 8, gone, closed].map(probe)
        };
        assert_eq!(SB.call(own, ()).unwrap(), [0, 1, 1, 2]);
        if BACKEND == Backend::Mpk {
            let address = host_pages(1).as_ptr() as usize;
            assert_eq!(SB.call(probe, address).unwrap_err().address(), Some(address));
            let write = |address| {
                handle(SIGSEGV, 0, count_signal);
                // SAFETY: this runs in a guest, where a bad address is a fault.
                unsafe { bugs::write_at(address, 1) };
            };
            assert_eq!(READABLE.call(write, address).unwrap_err().address(), Some(address));
        }
    }

    #[test]
    fn a_stack_overflow_is_handled_only_on_a_signal_stack() {
        extern "C" fn leave(_: i32, _: &libc::siginfo_t, _: &mut ucontext_t) {
            let _ = system_call(libc::SYS_exit_group, &[9]);
        }
        sandboxes!(SB.allow_fault_handlers().timeout(LONG));
        let overflow = |has_stack: bool| {
            if has_stack {
                use_signal_stack(map(16 * PAGE, READ_WRITE).unwrap(), 16 * PAGE);
            }
            handle(SIGSEGV, libc::SA_ONSTACK, leave);
            // SAFETY: this runs in a guest, where that is a fault.
            unsafe { bugs::overflow_stack() };
        };
        assert_eq!(SB.call(overflow, true).unwrap_err().exit_code(), Some(9));
        assert_eq!(kind_of(SB.call(overflow, false)), FaultKind::StackOverflow);
    }

    #[test]
    fn a_guests_timer_interrupts_nothing_of_the_hosts_and_goes_with_it() {
        alone!();
        sandboxes!(SB.timeout(LONG));
        assert_works(&SB);
        let threads = Usage::now().threads;
        SB.call(|()| (handle(SIGALRM, libc::SA_RESTART, count_signal), tick_every(100)).1, ())
            .unwrap();
        while SB.call(|()| COUNT.load(SeqCst), ()).unwrap() < scaled(2000) {
            let nap = [0, 1000usize];
            assert_eq!(system_call(libc::SYS_nanosleep, &[nap.as_ptr() as usize]), Ok(0));
        }
        assert_eq!(COUNT.load(SeqCst), 0);
        crash(&SB);
        // `SIGALRM` would now be fatal.
        SB.call(|()| thread::sleep(Duration::from_millis(20)), ()).unwrap();
        assert!(BACKEND != Backend::Mpk || Usage::now().threads <= threads);
    }
);

/// What a guest leaves in the host's memory and descriptors is bounded. A worker has the kernel's limits.
#[test]
fn the_monitor_keeps_only_so_much_for_a_guests_signals() {
    const BACKEND: Backend = Backend::Mpk;
    sandboxes!(SB.timeout(LONG));
    let flood = |()| {
        let first_error = |attempt: &dyn Fn() -> Answer| (0..10_000).find_map(|_| attempt().err());
        let (own, mut id) = (std::process::id() as usize, 0i32);
        let id = &raw mut id as usize;
        let reader =
            || system_call(libc::SYS_signalfd4, &[usize::MAX, &raw const WORD as usize, 8]);
        block(!0);
        [
            first_error(&|| system_call(libc::SYS_tgkill, &[own, own, 40])),
            first_error(&|| system_call(libc::SYS_timer_create, &[0, 0, id])),
            first_error(&|| reader().and_then(|number| system_call(libc::SYS_close, &[number]))),
            first_error(&reader),
        ]
    };
    let expected = [Some(libc::EAGAIN), Some(libc::EAGAIN), None, Some(libc::EMFILE)];
    assert_eq!(SB.call(flood, ()).unwrap(), expected);
}
