//! The one signal handler. It classifies a signal, then leaves the guest, redirects it, or calls
//! the host's handler. It neither allocates nor locks.

use std::arch::{asm, global_asm};
use std::ffi::c_int;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use libc::{REG_RAX, REG_RCX, REG_RIP, REG_RSP};
use sandgate_core::fault::Crash;
use sandgate_core::policy::supervise::Syscall;
use sandgate_core::policy::table::FOREIGN_ENTRY;

use super::actions::entry_mask;
use super::host_handler;
use super::kick::{is_kick, is_nudge};
use super::writes::is_from_guests_write;
#[cfg(feature = "audit")]
use crate::x86::audit;
use crate::x86::cpu::{self, rflags};
use crate::x86::gate;
use crate::x86::registers::Trap;
use crate::x86::signal_frame::{SignalContext, SignalFrame};
use crate::x86::sys::signal::{PlainSiginfo, SYNCHRONOUS, bit, change_mask};
use crate::x86::sys::{arena, process};
use crate::x86::thread::{self, Interruption, ThreadBlock, ThreadState};

const SYS_USER_DISPATCH: c_int = 2;

static RIGHTS: AtomicU32 = AtomicU32::new(0);

// The kernel enters with the default PKRU, which may not cover the signal stack, and with the
// alignment check as the guest left it. In: rdi = the signal, and rsi and rdx as drawn.
//
//   | XSAVE area   |
//   | siginfo      | <- rsi
//   | ucontext     | <- rdx
//   | restorer     | <- rsp
global_asm!(
    ".pushsection .text.sandgate_signal, \"ax\", @progbits",
    ".globl sandgate_signal",
    ".hidden sandgate_signal",
    "sandgate_signal:",
    ".cfi_startproc",
    "mov r8, rdx",
    "mov eax, [rip + {rights}]",
    "xor ecx, ecx",
    "xor edx, edx",
    "wrpkru",
    "cmp eax, [rip + {rights}]", // whoever jumps to the `wrpkru` with other rights gets no further
    "jne .Lsignal_trap",
    "mov rdx, r8",
    "pushfq",
    ".cfi_adjust_cfa_offset {word}",
    "and dword ptr [rsp], ~{alignment_check}",
    "popfq",
    ".cfi_adjust_cfa_offset -{word}",
    "jmp {with_host_fs}",
    ".Lsignal_trap:",
    "ud2",
    ".cfi_endproc",
    ".popsection",
    word = const size_of::<usize>(),
    alignment_check = const rflags::ALIGNMENT_CHECK,
    rights = sym RIGHTS,
    with_host_fs = sym with_host_fs,
);

/// Sets the rights that handlers run with.
pub fn set_rights(rights: u32) {
    RIGHTS.store(rights, SeqCst);
}

/// Uses no thread-local itself. A new thread inherits its parent's GS, so GS is followed only when
/// FS shows that this thread went through the gate.
///
/// # Safety
/// Only `sandgate_signal` may call it.
unsafe extern "C" fn with_host_fs(
    signal: c_int,
    info: *mut PlainSiginfo,
    context: *mut SignalContext,
) {
    let interrupted = cpu::fs_base();
    // SAFETY: the gate set the guest's FS on a thread whose GS points to its own block, and the FS
    // that was interrupted is put back. The pointers are the kernel's, and the entry has set the
    // host's rights.
    unsafe {
        if !arena::is_guest_address(interrupted) {
            return classify(&mut SignalFrame::new(signal, &mut *info, &mut *context));
        }
        asm!("mov {0}, gs:[{1}]", "wrfsbase {0}", out(reg) _, const offset_of!(ThreadBlock, host_fs), options(nostack));
        classify(&mut SignalFrame::new(signal, &mut *info, &mut *context));
        asm!("wrfsbase {}", in(reg) interrupted, options(nostack));
    }
}

/// Never inlined, so that no thread-local access moves ahead of the change of FS.
#[inline(never)]
fn classify(frame: &mut SignalFrame<'_>) {
    let block = thread::existing();
    let state = block.map_or(ThreadState::Host, |block| block.state.get());
    let (signal, info) = (frame.signal, frame.info());
    // Some kernels apply the limit on queued signals to faults too.
    let (code, address) = if info.has_lost_details() {
        (libc::SI_KERNEL, frame.register(libc::REG_CR2))
    } else {
        (info.code, info.address())
    };
    let is_fault = SYNCHRONOUS & bit(signal) != 0 && code > 0;
    let is_trapped_call = signal == libc::SIGSYS && code == SYS_USER_DISPATCH;
    // Several ways out skip `sigreturn`, which would have done this.
    if SYNCHRONOUS & bit(signal) != 0 && entry_mask(signal) != 0 {
        change_mask(libc::SIG_SETMASK, frame.context().mask);
    }

    if is_kick(signal, info) {
        // A kick that lands in another handler is dropped. Its sender repeats it.
        if block.is_some_and(|block| {
            block.runs_stopped_guest() && !block.is_on_signal_stack(frame.register(REG_RSP))
        }) {
            // SAFETY: the state says that the gate has saved the host, and no signal is blocked.
            unsafe { gate::sandgate_abandon_stopped() }
        }
        if let (Some(block), ThreadState::Guest) = (block, state)
            && is_nudge(info)
            && is_in_guests_code(frame)
        {
            // SAFETY: that is the state, and the mask has been put back.
            unsafe { interrupt(block, frame, None) }
        }
        return;
    }
    match (block, state) {
        (Some(block), _) if is_from_guests_write(block, signal, info) => {}
        (_, ThreadState::Guest) if is_trapped_call => redirect_to_monitor(frame),
        (Some(block), ThreadState::Guest) if is_fault => {
            #[cfg(feature = "audit")]
            if audit::step(block, frame) {
                return;
            }
            let crash = Crash::new(signal, code, address, &frame.context().uc_mcontext);
            let [number, error] = [libc::REG_TRAPNO, libc::REG_ERR].map(|it| frame.register(it));
            let trap = Trap { code: frame.info().code, number, error };
            // SAFETY: as for the nudge.
            unsafe { interrupt(block, frame, Some((crash, trap))) }
        }
        // SAFETY: the state says that the copy has saved the host.
        (_, ThreadState::Copying) if is_fault && arena::is_guest_address(address) => unsafe {
            gate::sandgate_abandon_copy()
        },
        // Host code that was mapped below the dispatch boundary, as a JIT's may be.
        _ if is_trapped_call => {
            // SAFETY: this thread is not in a guest, so the call is the host's own.
            let result = unsafe { process::reissue(trapped_call(frame)) };
            frame.set_register(REG_RAX, result as usize);
        }
        _ => host_handler::deliver(frame),
    }
}

/// Whether a guest's thread was in its own code. In the gate or the vDSO it may have the host's
/// registers or rights. One that takes single steps may be in an audit, with wider rights.
fn is_in_guests_code(frame: &SignalFrame<'_>) -> bool {
    arena::is_guest_address(frame.register(REG_RIP))
        && frame.register(libc::REG_EFL) & rflags::TRAP as usize == 0
}

/// Leaves a guest for the monitor, which gets all its registers.
///
/// # Safety
/// The state must be `Guest`, and the mask that of the interrupted code.
unsafe fn interrupt(
    block: &ThreadBlock,
    frame: &SignalFrame<'_>,
    fault: Option<(Crash, Trap)>,
) -> ! {
    block.interruption.set(frame.registers().map(|registers| Interruption { registers, fault }));
    // SAFETY: the state says that the gate has saved the host, and no signal is blocked.
    unsafe { gate::sandgate_abandon_crashed() }
}

fn trapped_call(frame: &SignalFrame<'_>) -> Syscall {
    use libc::{REG_R8, REG_R9, REG_R10, REG_RDI, REG_RDX, REG_RSI};
    let args = [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9];
    let args = args.map(|register| frame.register(register));
    Syscall { number: frame.register(REG_RAX) as i64, args }
}

/// Makes the guest run the gate's stub in place of its `syscall`, so that the monitor runs as
/// ordinary code on the host's stack.
fn redirect_to_monitor(frame: &mut SignalFrame<'_>) {
    const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
    if frame.info().architecture() != AUDIT_ARCH_X86_64 {
        frame.set_register(REG_RAX, FOREIGN_ENTRY as usize);
    }
    frame.set_register(REG_RCX, frame.register(REG_RIP));
    frame.set_register(libc::REG_R11, RIGHTS.load(SeqCst) as usize);
    frame.set_register(REG_RIP, gate::sandgate_syscall as *const () as usize);
}
