//! Assembles the gate, and defines each constant in it. Start reading at `switch.s`.

use std::arch::{global_asm, naked_asm};
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use sandgate_core::policy::supervise::Syscall;

use super::frames::{
    GuestContext, HostFrame, JUMP_SLOT, RED_ZONE, ResumeFrame, SyscallFrame, VECTORS_AT,
    X87Environment,
};
use crate::x86::abi::exit_reason;
use crate::x86::cpu::{rflags, xsave};
use crate::x86::keys;
use crate::x86::sys::pkey::{DISABLE_ACCESS, DISABLE_WRITE};
use crate::x86::sys::process::find_symbol;
use crate::x86::thread::{ThreadBlock, ThreadState};

const WORD: usize = size_of::<usize>();
const XMM_SIZE: usize = 16;
const XMM_COUNT: usize = 16;
/// The error summary bit of the x87 status word.
const X87_EXCEPTION_PENDING: u8 = 1 << 7;
/// All of MXCSR but its six sticky exception flags.
const MXCSR_CONTROL_BITS: u16 = !0 << 6;

/// How many of AVX and AVX-512 the processor has.
static VECTOR_LEVEL: AtomicU8 = AtomicU8::new(0);
const AVX_ALONE: u8 = 1;
/// The vDSO's `clock_gettime`.
static VDSO_CLOCK: AtomicUsize = AtomicUsize::new(0);

global_asm!(
    ".pushsection sandgate_gate, \"ax\", @progbits",
    include_str!("macros.s"),
    include_str!("switch.s"),
    include_str!("guest/syscall.s"),
    include_str!("guest/resume.s"),
    include_str!("forward.s"),
    include_str!("copy.s"),
    "sandgate_symbol sandgate_trap",
    "ud2",
    ".popsection",
    function_align = const 16,
    word = const WORD,
    not_stopped = const false as u8,
    copied = const true as u8,

    // The thread's block, through GS.
    host_sp = const offset_of!(ThreadBlock, host_sp),
    host_fs = const offset_of!(ThreadBlock, host_fs),
    host_rights = const offset_of!(ThreadBlock, host_rights),
    context = const offset_of!(ThreadBlock, context),
    stop = const offset_of!(ThreadBlock, stop),
    state = const offset_of!(ThreadBlock, state),
    in_host = const ThreadState::Host as u8,
    in_guest = const ThreadState::Guest as u8,
    copying = const ThreadState::Copying as u8,

    // The two sides' saved state.
    guest_sp = const offset_of!(GuestContext, sp),
    guest_resume_at = const offset_of!(GuestContext, resume_at),
    guest_fs = const offset_of!(GuestContext, fs),
    guest_rights = const offset_of!(GuestContext, rights),
    guest_mxcsr = const offset_of!(GuestContext, mxcsr),
    guest_x87_control = const offset_of!(GuestContext, x87_control),
    host_mxcsr = const offset_of!(HostFrame, mxcsr),
    host_x87_control = const offset_of!(HostFrame, x87_control),
    host_x87_status = const offset_of!(HostFrame, x87_status),
    exit_syscall = const exit_reason::SYSCALL,
    exit_crashed = const exit_reason::CRASHED,
    exit_stopped = const exit_reason::STOPPED,

    // PKRU. The host's key is the lowest.
    fewest_guest_pkru_bits = const keys::FEWEST_GUEST_BITS,
    host_access_disabled = const DISABLE_ACCESS,
    host_write_disabled = const DISABLE_WRITE,

    // Flags, floating point and vectors.
    flags_that_the_host_needs_clear =
        const rflags::ALIGNMENT_CHECK | rflags::NESTED_TASK | rflags::DIRECTION,
    mxcsr_control_bits = const MXCSR_CONTROL_BITS,
    x87_exception_pending = const X87_EXCEPTION_PENDING,
    x87_word_bits = const u16::BITS,
    x87_environment = const size_of::<X87Environment>(),
    environment_control = const offset_of!(X87Environment, control),
    environment_status = const offset_of!(X87Environment, status),
    vector_level = sym VECTOR_LEVEL,
    avx = const AVX_ALONE,

    // A guest's stack in a system call.
    red_zone = const RED_ZONE,
    flags_to_return_address =
        const offset_of!(SyscallFrame, return_address) - offset_of!(SyscallFrame, flags),
    flags_to_red_zone = const size_of::<SyscallFrame>() - offset_of!(SyscallFrame, flags),
    vectors_at = const VECTORS_AT,
    resume_vectors_at = const size_of::<ResumeFrame>(),
    resume_flags = const offset_of!(ResumeFrame, flags) - offset_of!(ResumeFrame, instruction),
    trap_flag = const rflags::TRAP,
    jump_slot = const JUMP_SLOT,
    xsave_align = const xsave::ALIGN,
    xsave_header = const xsave::HEADER,
    xsave_header_words = const xsave::HEADER_SIZE / size_of::<usize>(),
    xsave_size = const xsave::END_OF_VECTORS,
    xsave_vectors = const xsave::VECTORS,
    xmm_size = const XMM_SIZE,
    sse_size = const XMM_COUNT * XMM_SIZE,

    // The clocks up to this one always exist.
    last_basic_clock = const libc::CLOCK_BOOTTIME,
    sys_clock_gettime = const libc::SYS_clock_gettime,
    vdso_clock = sym VDSO_CLOCK,

    call_number = const offset_of!(Syscall, number),
    call_arg0 = const argument(0),
    call_arg1 = const argument(1),
    call_arg2 = const argument(2),
    call_arg3 = const argument(3),
    call_arg4 = const argument(4),
    call_arg5 = const argument(5),
    copy = sym copy_bytes,
);

const fn argument(index: usize) -> usize {
    offset_of!(Syscall, args) + index * WORD
}

// Each needs a thread that has been prepared.
unsafe extern "C" {
    pub(super) fn sandgate_enter();
    pub fn sandgate_leave();
    pub fn sandgate_syscall();
    pub(super) fn sandgate_syscall_resume();
    pub fn sandgate_libc_syscall();
    pub(super) fn sandgate_resume();
    pub fn sandgate_abandon_crashed() -> !;
    pub fn sandgate_abandon_stopped() -> !;
    pub fn sandgate_abandon_copy() -> !;
    /// Issues a system call with a guest's rights to memory. GS must be set, and the call must
    /// affect nothing of the host's but through the pointers that it is given.
    pub fn sandgate_forward(call: &Syscall, rights: u32) -> isize;
    /// One range must lie in a guest's arena, and the other must be valid host memory.
    pub(super) fn sandgate_copy(from: *const u8, to: *mut u8, len: usize, key_bits: u32) -> bool;
    fn sandgate_trap();
}

unsafe extern "C" fn copy_bytes(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller of `sandgate_copy` vouches for the host's end, and a fault at the other is
    // caught.
    unsafe { serde_fast::copy(from, to, len) };
}

/// Stands in for the vDSO, with the guest's rights. It lies in the host's text, where a system call
/// is not trapped.
#[unsafe(naked)]
extern "C" fn clock_without_vdso() {
    naked_asm!("mov eax, {}", "syscall", "ret", const libc::SYS_clock_gettime);
}

/// Learns what the processor has. Call it before the first guest is entered.
pub fn prepare() {
    let level =
        u8::from(is_x86_feature_detected!("avx")) + u8::from(is_x86_feature_detected!("avx512vl"));
    VECTOR_LEVEL.store(level, Relaxed);
    let clock = find_symbol(Some(c"linux-vdso.so.1"), c"__vdso_clock_gettime");
    VDSO_CLOCK.store(clock.unwrap_or(clock_without_vdso as *const () as usize), Relaxed);
}

/// The gate's code in the host. A guest has no use for its own copy.
pub fn code() -> Range<usize> {
    sandgate_enter as *const () as usize..sandgate_trap as *const () as usize
}
