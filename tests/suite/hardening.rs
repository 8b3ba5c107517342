//! What narrows the gap that protection keys leave, and the processor state that a guest must not
//! see or spoil.
#![cfg(target_arch = "x86_64")]

use std::arch::asm;
use std::fs::{self, File};
use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use libc::{EACCES, PROT_EXEC, PROT_READ, PROT_WRITE};

use crate::harness::*;
use crate::probes::*;

static WRPKRU: [u8; 3] = [0x0f, 0x01, 0xef];
static XRSTOR: [u8; 3] = [0x0f, 0xae, 0x2f];

fn protect(address: usize, len: usize, protection: i32) -> Answer {
    system_call(libc::SYS_mprotect, &[address, len, protection as usize])
}

/// Writes `code` into two fresh pages, at `offset`, and returns their address.
fn pages_with(code: &[u8], offset: usize) -> usize {
    let pages = map(2 * PAGE, PROT_READ | PROT_WRITE).unwrap();
    // SAFETY: the pages are new, and the callers' offsets lie in them.
    unsafe { ((pages + offset) as *mut u8).copy_from(code.as_ptr(), code.len()) };
    pages
}

fn map_file(path: PathBuf, protection: i32, flags: i32) -> Answer {
    let file = File::open(path).unwrap();
    let args = [0, PAGE, protection as usize, flags as usize, file.as_raw_fd() as usize];
    system_call(libc::SYS_mmap, &args)
}

/// MXCSR, the x87 control word, the x87 tags, and the direction and alignment check flags.
fn processor_state() -> (u32, u16, u8, u64) {
    #[repr(align(16))]
    struct Area([u16; 256]);
    let (mut area, flags): (_, u64);
    area = Area([0; 256]);
    // SAFETY: the area has the size and alignment that `fxsave` needs.
    unsafe { asm!("fxsave [{}]", "pushfq", "pop {}", in(reg) &raw mut area, lateout(reg) flags) };
    (area.0[12].into(), area.0[0], area.0[2] as u8, flags & 0x40400)
}

/// Rounds towards zero, unmasks an exception and leaves a value on the x87 stack.
fn spoil_floating_point() {
    // SAFETY: it runs in a guest, which does no floating-point arithmetic afterwards.
    unsafe { asm!("ldmxcsr [{}]", "fldcw [{}]", "fld1", in(reg) &0x7d80u32, in(reg) &0x0c7bu16) };
}

both_backends!(
    #[test]
    fn no_page_is_writable_and_executable() {
        sandboxes!(SB);
        let attempts = |()| {
            let all = PROT_READ | PROT_WRITE | PROT_EXEC;
            [map(PAGE, all), protect(pages_with(&[], 0), PAGE, all)]
        };
        assert_eq!(SB.call(attempts, ()).unwrap(), [Err(EACCES); 2]);
    }

    #[test]
    fn generated_code_runs_once_it_is_no_longer_writable() {
        sandboxes!(SB);
        let compile = |number: u8| {
            // mov eax, number; ret
            let code = pages_with(&[0xb8, number, 0, 0, 0, 0xc3], 0);
            protect(code, PAGE, PROT_READ | PROT_EXEC).unwrap();
            // SAFETY: the page holds a function of that type.
            unsafe { std::mem::transmute::<usize, extern "C" fn() -> u32>(code)() }
        };
        assert_eq!(SB.call(compile, 42).unwrap(), 42);
    }

    #[test]
    fn the_hosts_registers_are_cleared_on_entry() {
        sandboxes!(SB);
        let peek = |()| {
            let (vector, x87): (u64, u64);
            // SAFETY: it only reads registers, and leaves the x87 stack empty.
            unsafe {
                asm!("movq {}, xmm15", "movq {}, mm7", "emms", out(reg) vector, out(reg) x87)
            };
            [vector, x87]
        };
        SB.call(peek, ()).unwrap();
        let secret = black_box(0x5ec2_e75e_c2e7_5ec2_u64);
        // SAFETY: the registers are declared as changed, and the x87 stack is left empty.
        unsafe {
            asm!("movq xmm15, {0}", "movq mm7, {0}", "emms", in(reg) secret, out("xmm15") _, out("mm7") _);
        }
        assert!(!SB.call(peek, ()).unwrap().contains(&secret));
    }

    #[test]
    fn floating_point_state_and_flags_are_restored_on_exit() {
        alone!();
        sandboxes!(SB);
        assert_works(&SB);
        let before = processor_state();
        SB.call(|()| spoil_floating_point(), ()).unwrap();
        assert_eq!(processor_state(), before);
        let crash = |()| {
            spoil_floating_point();
            // SAFETY: the guest ends before any compiled code sees the flags.
            unsafe { asm!("pushfq", "or dword ptr [rsp], 0x40400", "popfq", "ud2") };
        };
        assert_eq!(kind_of(SB.call(crash, ())), FaultKind::Signal);
        assert_eq!(processor_state(), before);
    }

    #[test]
    fn a_pending_x87_exception_of_the_hosts_stays_pending() {
        alone!();
        sandboxes!(SB);
        assert_works(&SB);
        let unmasked: u16 = 0x037b;
        let before: u16;
        // SAFETY: it divides by zero, empties the stack and unmasks the exception. No x87
        // instruction that would raise it runs before the `fninit` below.
        unsafe {
            asm!("fld1", "fldz", "fdivp", "fstp st(0)", "fldcw [{}]", "fnstsw ax", in(reg) &unmasked, out("ax") before)
        };
        let result = SB.call(|number| number + 1, 1);
        let status: u16;
        // SAFETY: it puts the x87 back as a program starts with it.
        unsafe { asm!("fnstsw ax", "fninit", out("ax") status) };
        assert_eq!((result.unwrap(), status), (2, before));
    }

    #[test]
    fn the_hosts_x87_flags_raise_nothing_in_a_guest() {
        alone!();
        sandboxes!(SB);
        // SAFETY: the guest unmasks division by zero, and later uses the x87 without dividing.
        // The host divides with the exception masked. Each leaves the x87 stack empty.
        unsafe {
            SB.call(|unmasked: u16| asm!("fldcw [{}]", in(reg) &unmasked), 0x037b).unwrap();
            asm!("fld1", "fldz", "fdivp", "fstp st(0)");
            SB.call(|()| asm!("fld1", "fstp st(0)"), ()).unwrap();
        }
    }
);

/// A worker has no key to change, so these rules are `mpk`'s alone.
mod on_mpk_only {
    use super::*;

    const BACKEND: Backend = Backend::Mpk;
    const CODE: i32 = PROT_READ | PROT_EXEC;

    #[test]
    fn generated_code_is_scanned_at_every_offset() {
        sandboxes!(SB);
        let whole =
            |(code, offset): ([u8; 3], usize)| protect(pages_with(&code, offset), 2 * PAGE, CODE);
        let by_halves = |code: [u8; 3]| {
            let pages = pages_with(&code, PAGE - 1);
            protect(pages, PAGE, CODE).and_then(|_| protect(pages + PAGE, PAGE, CODE))
        };
        for code in [WRPKRU, XRSTOR] {
            for offset in [0, 1, 77, PAGE - 1, 2 * PAGE - 3] {
                assert_eq!(SB.call(whole, (code, offset)).unwrap(), Err(EACCES), "{offset}");
            }
            assert_eq!(SB.call(by_halves, code).unwrap(), Err(EACCES));
        }
    }

    #[test]
    fn code_written_over_a_file_counts_as_generated() {
        let scratch = Scratch::new();
        fs::write(scratch.join("code"), [0xc3; PAGE]).unwrap();
        let sandbox = leaked(Sandbox::named("SB").backend(BACKEND).allow_read(granted(&scratch)));
        lease!(*sandbox);
        let overwrite = |(path, code): (PathBuf, [u8; 3])| {
            let page = map_file(path, PROT_READ | PROT_WRITE, libc::MAP_PRIVATE).unwrap();
            // SAFETY: the page is new, private and writable.
            unsafe { ((page + 64) as *mut [u8; 3]).write(code) };
            protect(page, PAGE, PROT_READ).and_then(|_| protect(page, PAGE, CODE))
        };
        for path in [scratch.join("code"), "/dev/zero".into()] {
            assert_eq!(sandbox.call(overwrite, (path.clone(), [0x90; 3])).unwrap(), Ok(0));
            assert_eq!(sandbox.call(overwrite, (path, WRPKRU)).unwrap(), Err(EACCES));
        }
    }

    #[test]
    fn a_file_that_the_guest_can_change_never_becomes_code() {
        let scratch = Scratch::new();
        fs::write(scratch.join("code"), [0xc3; PAGE]).unwrap();
        let sandbox = leaked(Sandbox::named("SB").backend(BACKEND).allow_write(granted(&scratch)));
        lease!(*sandbox);
        let attempts = |path: PathBuf| {
            let later = map_file(path.clone(), PROT_READ, libc::MAP_PRIVATE).unwrap();
            [
                map_file(path.clone(), CODE, libc::MAP_PRIVATE),
                map_file(path, CODE, libc::MAP_SHARED),
                protect(later, PAGE, CODE),
            ]
        };
        assert_eq!(sandbox.call(attempts, scratch.join("code")).unwrap(), [Err(EACCES); 3]);
    }

    #[test]
    #[cfg(target_env = "gnu")]
    fn glibcs_pkey_set_is_disarmed() {
        unsafe extern "C" {
            fn pkey_set(key: i32, rights: u32) -> i32;
        }
        sandboxes!(SB);
        // SAFETY: if it worked, it would only widen the guest's rights until the call ends.
        let fault = SB.call(|()| unsafe { pkey_set(0, 0) }, ()).unwrap_err();
        assert_eq!(fault.signal(), Some(libc::SIGILL), "{fault}");
    }

    #[test]
    fn the_report_lists_what_is_left_but_not_glibcs_own() {
        #[unsafe(naked)]
        extern "C" fn hides_a_wrpkru() -> u32 {
            std::arch::naked_asm!("mov eax, 0xef010f", "ret")
        }
        sandboxes!(SB);
        assert_eq!(
            SB.call(|()| black_box(hides_a_wrpkru as extern "C" fn() -> u32)(), ())
                .unwrap()
                .count_ones(),
            12
        );
        let report = SB.report().to_string();
        let list = report.lines().find(|line| line.contains("wrpkru")).unwrap();
        let program = std::env::current_exe().unwrap();
        assert_mentions(list, &format!("{}+0x", program.file_name().unwrap().display()));
        assert!(!list.contains("ld-linux") && !list.contains("libc.so"), "{list}");
    }
}
