//! A frame that a guest has changed gains it neither rights nor time.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;

use libc::{REG_RIP, SIGALRM, SIGSEGV, SIGUSR1, SIGUSR2};
use sandgate_fixtures::bugs;

use super::*;
use crate::harness::*;

/// Where the state of the vector registers has that register.
const MXCSR: usize = 24;

/// `fpregs`, which the `libc` crate hides for musl.
fn vector_state(machine: &mut libc::mcontext_t) -> &mut *mut u8 {
    let offset = size_of_val(&machine.gregs);
    // SAFETY: the pointer follows the general registers.
    unsafe { &mut *ptr::from_mut(machine).byte_add(offset).cast() }
}

/// Asks for all rights to all keys.
extern "C" fn forge_rights(_: i32, _: &libc::siginfo_t, context: &mut ucontext_t) {
    const PKRU: u32 = 9;
    const ROOM: usize = 4 * PAGE;
    let area = map(ROOM, READ_WRITE).unwrap() as *mut u8;
    #[allow(unused_unsafe, reason = "CPUID is safe from Rust 1.94 on")]
    // SAFETY: the frame's area starts with the legacy part and the header, and the new one is larger.
    unsafe {
        area.copy_from(*vector_state(&mut context.uc_mcontext), 576);
        let [magic, _, _, _, size] = *area.add(464).cast::<[u32; 5]>();
        let size = size.max(__cpuid_count(0xd, PKRU).ebx + 8);
        *area.add(464).cast::<[u32; 5]>() = [magic, size + 4, 3 | 1 << PKRU, 0, size];
        *area.add(512).cast::<u64>() = 3 | 1 << PKRU;
        *area.add(size as usize).cast::<u32>() = 0x4650_5845;
    }
    *vector_state(&mut context.uc_mcontext) = area;
}

/// Returns from a handler that has changed its frame in one of these ways.
fn return_through_forged_frame((way, address): (u8, usize)) {
    extern "C" fn forge(_: i32, _: &libc::siginfo_t, context: &mut ucontext_t) {
        let (machine, address) = (&mut context.uc_mcontext, WORD.load(SeqCst));
        match COUNT.load(SeqCst) as u8 {
            b'v' => *vector_state(machine) = address as *mut _,
            // SAFETY: the pointer is the frame's own.
            b'm' => unsafe { vector_state(machine).add(MXCSR).cast::<u32>().write(!0) },
            b's' => machine.gregs[libc::REG_RSP as usize] = address as i64,
            _ => machine.gregs[REG_RIP as usize] = address as i64,
        }
    }
    COUNT.store(way.into(), SeqCst);
    WORD.store(address, SeqCst);
    handle(SIGUSR1, 0, forge);
    raise(SIGUSR1);
}

both_backends!(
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
);
