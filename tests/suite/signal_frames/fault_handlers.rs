//! The handlers that `allow_fault_handlers` lets run.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;

use libc::{REG_RIP, SIGSEGV};
use sandgate::HostMemory;
use sandgate_fixtures::bugs;

use super::*;
use crate::harness::*;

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
);
