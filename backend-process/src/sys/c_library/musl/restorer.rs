//! The code that a signal handler returns to.
//!
//! musl's has no unwind information, and on x86-64 the unwinder of a static program does not know it
//! by its bytes. A fault's backtrace would end there, before the first frame of the guest's.

/// What a signal handler is to return to, given the code that the library has for that.
#[cfg(not(target_arch = "x86_64"))]
pub fn restorer(its_own: usize) -> usize {
    its_own
}

/// What a signal handler is to return to, given the code that the library has for that.
#[cfg(target_arch = "x86_64")]
pub fn restorer(_its_own: usize) -> usize {
    const NOP_LEN: usize = 1;
    described_sigreturn as *const () as usize + NOP_LEN
}

/// The stack pointer is at the kernel's `ucontext_t`, whose registers begin 40 bytes in.
// SAFETY: nothing calls it. A handler returns to its second instruction, with that stack.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
extern "C" fn described_sigreturn() {
    /// Says that the register with this DWARF number is saved at this index of `gregs`:
    /// `DW_CFA_expression`, and in three bytes `DW_OP_breg7` (rsp) with its offset as LEB128.
    macro_rules! saved {
        ($($register:literal at $index:literal),*) => {
            concat!($(
                ".cfi_escape 0x10, ", $register, ", 3, 0x77, ",
                "(40 + 8 * ", $index, ") & 0x7f | 0x80, (40 + 8 * ", $index, ") >> 7\n",
            )*)
        };
    }
    std::arch::naked_asm!(
        ".cfi_startproc simple",
        ".cfi_signal_frame",
        // `DW_CFA_def_cfa_expression`, and in four bytes rsp + 160 and `DW_OP_deref`: the saved rsp.
        ".cfi_escape 0x0f, 4, 0x77, 0xa0, 0x01, 0x06",
        // rax, rdx, rcx, rbx, rsi, rdi and rbp; r8 to r15; rip.
        saved!(0 at 13, 1 at 12, 2 at 14, 3 at 11, 4 at 9, 5 at 8, 6 at 10),
        saved!(8 at 0, 9 at 1, 10 at 2, 11 at 3, 12 at 4, 13 at 5, 14 at 6, 15 at 7),
        saved!(16 at 16),
        // An unwinder looks up the byte before a return address.
        "nop",
        "mov rax, {sigreturn}",
        "syscall",
        ".cfi_endproc",
        sigreturn = const libc::SYS_rt_sigreturn,
    )
}
