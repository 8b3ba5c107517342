//! The processor's features and special registers.
//!
//! Without the features that [`check_features`] looks for, an access to a register raises `SIGILL`.

use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, CpuidResult};
use std::ops::Range;

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::os::process::auxiliary;

/// Bits of RFLAGS.
pub mod rflags {
    pub const TRAP: i64 = 1 << 8;
    pub const DIRECTION: i64 = 1 << 10;
    pub const NESTED_TASK: i64 = 1 << 14;
    pub const RESUME: i64 = 1 << 16;
    pub const ALIGNMENT_CHECK: i64 = 1 << 18;
    /// Carry, parity, adjust, zero, sign and overflow.
    const ARITHMETIC: i64 = 0x8d5;
    /// Those that Linux takes from a signal's frame.
    pub const RESTORED: i64 = ARITHMETIC | TRAP | DIRECTION | RESUME | ALIGNMENT_CHECK;
}

/// The XSAVE area, in its standard layout.
pub mod xsave {
    pub const ALIGN: usize = 64;
    /// Where its header lies, behind the x87 and SSE state.
    pub const HEADER: usize = 512;
    pub const HEADER_SIZE: usize = 64;
    /// Where zmm16 to zmm31 end. They start at 1664.
    pub const END_OF_VECTORS: usize = 1664 + 16 * 64;

    const X87: u32 = 1 << 0;
    const SSE: u32 = 1 << 1;
    pub(super) const AVX: u32 = 1 << 2;
    /// The mask registers, the upper halves of zmm0 to zmm15, and zmm16 to zmm31.
    pub(super) const AVX_512: u32 = 0b111 << 5;
    /// The components that hold floating-point and vector registers. PKRU is not among them.
    pub const VECTORS: u32 = X87 | SSE | AVX | AVX_512;
}

fn cpuid(leaf: u32, subleaf: u32) -> CpuidResult {
    #[allow(unused_unsafe, reason = "safe from Rust 1.94 on")]
    // SAFETY: every x86-64 processor has CPUID.
    unsafe {
        __cpuid_count(leaf, subleaf)
    }
}

/// Checks for the instructions, which takes no system call.
pub fn check_features() -> Outcome<()> {
    const HIGHEST_LEAF: u32 = 0;
    const EXTENDED_FEATURES: u32 = 7;
    const OSPKE: u32 = 1 << 4;
    const HWCAP2_FSGSBASE: usize = 1 << 1;
    let unavailable = |reason: &'static str| Err(Cause::new(FaultKind::Unavailable, reason));
    if cpuid(HIGHEST_LEAF, 0).eax < EXTENDED_FEATURES
        || cpuid(EXTENDED_FEATURES, 0).ecx & OSPKE == 0
    {
        return unavailable("the processor or the kernel has no protection keys (ospke)");
    }
    if auxiliary(libc::AT_HWCAP2) & HWCAP2_FSGSBASE == 0 {
        return unavailable("the processor or the kernel does not allow FSGSBASE");
    }
    Ok(())
}

const XSAVE_LEAF: u32 = 0xd;

/// The vector components beyond SSE that are in use: each one's bit, and its place in an XSAVE area.
pub fn extended_vector_components() -> impl Iterator<Item = (u64, Range<usize>)> {
    let avx = if is_x86_feature_detected!("avx") { xsave::AVX } else { 0 };
    let in_use = avx | if is_x86_feature_detected!("avx512f") { xsave::AVX_512 } else { 0 };
    (0..u32::BITS).filter(move |component| in_use >> component & 1 != 0).map(|component| {
        let CpuidResult { eax: size, ebx: offset, .. } = cpuid(XSAVE_LEAF, component);
        (1 << component, offset as usize..(offset + size) as usize)
    })
}

/// Where PKRU lies in an XSAVE area.
#[cfg(feature = "audit")]
pub fn pkru_offset_in_xsave() -> usize {
    const PKRU_COMPONENT: u32 = 9;
    cpuid(XSAVE_LEAF, PKRU_COMPONENT).ebx as usize
}

/// This thread's rights.
#[inline]
pub fn read_pkru() -> u32 {
    let rights: u32;
    // SAFETY: the instruction changes only the registers that are declared. It wants ecx zero.
    unsafe {
        asm!("rdpkru", out("eax") rights, in("ecx") 0, out("edx") _, options(nostack, preserves_flags))
    };
    rights
}

/// Sets this thread's rights. It is not `nomem`, so no access is moved across it.
///
/// # Safety
/// The thread must keep its rights to all memory that it goes on to use.
#[inline]
pub unsafe fn write_pkru(rights: u32) {
    // SAFETY: the instruction wants ecx and edx zero. The caller answers for the value.
    unsafe {
        asm!("wrpkru", in("eax") rights, in("ecx") 0, in("edx") 0, options(nostack, preserves_flags))
    };
}

/// This thread's FS base.
#[inline]
pub fn fs_base() -> usize {
    let base: usize;
    // SAFETY: the instruction changes only the register that is declared.
    unsafe { asm!("rdfsbase {}", out(reg) base, options(nostack, preserves_flags)) };
    base
}
