//! The checks behind each instruction of `mpk`'s that changes PKRU.
#![cfg(all(target_arch = "x86_64", target_env = "gnu"))]

use std::arch::asm;

use crate::harness::*;
use crate::probes::*;

const BACKEND: Backend = Backend::Mpk;

static WRPKRU: [u8; 3] = [0x0f, 0x01, 0xef];
/// The start of `xrstor64 [rsp + offset]`, for an offset of one byte and of four.
static XRSTOR: [[u8; 5]; 2] = [[0x48, 0x0f, 0xae, 0x6c, 0x24], [0x48, 0x0f, 0xae, 0xac, 0x24]];

/// The bits of key 0, which is the host's.
const HOST_KEY: u32 = 3;
const NO_WRITING: u32 = 2;

fn rights() -> u32 {
    let rights;
    // SAFETY: the callers have found that the machine has keys.
    unsafe { asm!("rdpkru", out("eax") rights, in("ecx") 0, out("edx") _) };
    rights
}

fn find(code: &[u8], instruction: &[u8]) -> Vec<usize> {
    let offsets = (0..code.len()).filter(|at| code[*at..].starts_with(instruction));
    offsets.map(|at| code.as_ptr() as usize + at).collect()
}

fn gate() -> &'static [u8] {
    unsafe extern "C" {
        static __start_sandgate_gate: u8;
        static __stop_sandgate_gate: u8;
    }
    let (start, end) = (&raw const __start_sandgate_gate, &raw const __stop_sandgate_gate);
    // SAFETY: the linker puts these symbols around the gate's code, which is readable.
    unsafe { std::slice::from_raw_parts(start, end as usize - start as usize) }
}

/// The first instructions of the handler that the kernel has for faults.
fn signal_entry() -> &'static [u8] {
    let mut action = [0usize; 4];
    let args = [libc::SIGSEGV as usize, 0, action.as_mut_ptr() as usize, 8];
    system_call(libc::SYS_rt_sigaction, &args).unwrap();
    // SAFETY: the handler is readable code, and longer than this.
    unsafe { std::slice::from_raw_parts(action[0] as *const u8, 32) }
}

/// Jumps to `site` with `eax` and `stack`. A check that fails raises `SIGILL`, and every way past
/// one raises something else: the stack is unusable, r11 leads to a breakpoint, and the rights in
/// ebx hide the host from the next check.
fn jump((site, eax, stack): (usize, u32, usize)) {
    // SAFETY: the guest ends here, whatever the gate does.
    unsafe {
        asm!(
            "lea r11, [rip + 2f]",
            "mov ebx, -1",
            "mov rsp, r10",
            "jmp r9",
            "2:",
            "int3",
            in("r9") site, in("r10") stack, in("r12") libc::SYS_getpid, in("r13") usize::MAX,
            in("eax") eax, in("ecx") 0, in("edx") 0, in("r8") 0,
            options(noreturn),
        )
    }
}

#[track_caller]
fn assert_is_caught(sandbox: &'static Sandbox, site: usize, eax: u32, stack: usize) {
    let before = rights();
    let fault = sandbox.call(jump, (site, eax, stack)).unwrap_err();
    let place = format!("at {:#x} with {eax:#x}", site.wrapping_sub(gate().as_ptr() as usize));
    assert_eq!(fault.signal(), Some(libc::SIGILL), "{place}: {fault}");
    assert_eq!(rights(), before, "{place}");
}

#[test]
fn each_wrpkru_is_followed_by_a_check_that_stops_the_guest() {
    alone!();
    sandboxes!(SB);
    let guests = SB.call(|()| rights(), ()).unwrap();
    let (in_gate, in_handler) = (find(gate(), &WRPKRU), find(signal_entry(), &WRPKRU));
    assert_eq!((in_gate.len(), in_handler.len()), (8, 1));
    for site in [&in_gate[..], &in_handler].concat() {
        // Everything; all keys but the host's; and the guest's own with the host's.
        for wanted in [0, NO_WRITING, guests & !HOST_KEY] {
            assert_is_caught(&SB, site, wanted, 0);
        }
    }
    for site in in_gate {
        assert_is_caught(&SB, site, rights(), 0);
    }
    assert_works(&SB);
}

#[test]
fn each_xrstor_is_followed_by_a_check_that_stops_the_guest() {
    const PKRU_COMPONENT: u32 = 1 << 9;
    alone!();
    sandboxes!(SB);
    let sites = XRSTOR.map(|form| find(gate(), &form)).concat();
    assert_eq!(sites.len(), 2);
    for site in sites {
        // An area of zeros holds all rights.
        let zeros = SB.call(|()| map(4 * PAGE, libc::PROT_READ), ()).unwrap().unwrap();
        assert_is_caught(&SB, site, PKRU_COMPONENT, zeros);
    }
}
