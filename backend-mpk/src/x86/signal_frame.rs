//! The frame that the kernel writes for a signal handler.
//!
//! ```text
//! +--------------+ <- the top of the signal stack
//! | XSAVE area   | <- uc_mcontext.fpregs
//! | siginfo      | <- rsi
//! | ucontext     | <- rdx
//! | restorer     |
//! +--------------+ <- rsp, as the handler starts
//! ```

use std::ffi::c_int;
use std::mem::offset_of;
#[cfg(feature = "audit")]
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[cfg(feature = "audit")]
use super::cpu;
use super::cpu::xsave;
use super::registers::{General, Registers, Vectors};
use super::sys::signal::PlainSiginfo;

#[cfg(feature = "audit")]
static PKRU_OFFSET: AtomicUsize = AtomicUsize::new(0);

/// Call it before [`SignalFrame::saved_rights`].
#[cfg(feature = "audit")]
pub fn locate_saved_rights() {
    PKRU_OFFSET.store(cpu::pkru_offset_in_xsave(), SeqCst);
}

/// The kernel's `ucontext`. glibc's is longer, and in a frame would overlap the siginfo.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SignalContext {
    flags: u64,
    link: usize,
    pub uc_stack: libc::stack_t,
    pub uc_mcontext: libc::mcontext_t,
    /// The signals that the interrupted code had blocked.
    pub mask: u64,
}

const _: () = assert!(offset_of!(SignalContext, mask) == offset_of!(libc::ucontext_t, uc_sigmask));

/// The frame of the signal that this thread is handling.
pub struct SignalFrame<'a> {
    pub signal: c_int,
    info: &'a mut PlainSiginfo,
    context: &'a mut SignalContext,
}

impl<'a> SignalFrame<'a> {
    /// # Safety
    /// The arguments must be those that the kernel gave to the handler that is running, and that
    /// handler must have put the host's FS and rights in place. The interrupted code goes on with
    /// whatever the frame's users leave in it, so the caller answers for them too.
    pub unsafe fn new(
        signal: c_int,
        info: &'a mut PlainSiginfo,
        context: &'a mut SignalContext,
    ) -> Self {
        Self { signal, info, context }
    }

    pub fn info(&self) -> &PlainSiginfo {
        self.info
    }

    pub fn context(&self) -> &SignalContext {
        self.context
    }

    /// The records, to pass on to another handler.
    pub fn as_raw_parts(&mut self) -> (*mut PlainSiginfo, *mut SignalContext) {
        (self.info, self.context)
    }

    /// One of the interrupted code's registers, by its `REG_*` number.
    pub fn register(&self, which: c_int) -> usize {
        self.context.uc_mcontext.gregs[which as usize] as usize
    }

    /// All of the interrupted code's registers. `None` if the frame has been tampered with, which a
    /// guest can do where signal stacks have a key.
    pub fn registers(&self) -> Option<Registers> {
        const PADDING: usize = 2 * xsave::ALIGN;
        let machine = &self.context.uc_mcontext;
        let general = &bytemuck::bytes_of(&machine.gregs)[..size_of::<General>()];
        let area = machine.fpregs as *const u8;
        let behind_info = &raw const *self.info as usize + size_of::<PlainSiginfo>();
        ((area as usize).wrapping_sub(behind_info) < PADDING).then(|| {
            // SAFETY: the kernel has put an XSAVE area there, with all components that are in use.
            let area = unsafe { std::slice::from_raw_parts(area, Vectors::area_size()) };
            Registers { general: *bytemuck::from_bytes(general), vectors: Vectors::from_area(area) }
        })
    }

    /// Sets what the interrupted code gets back.
    pub fn set_register(&mut self, which: c_int, value: usize) {
        self.context.uc_mcontext.gregs[which as usize] = value as i64;
    }

    /// The PKRU that an interrupted guest gets back. A guest's is never the initial value, so the
    /// area's header marks it as present.
    #[cfg(feature = "audit")]
    pub fn saved_rights(&mut self) -> &mut u32 {
        // SAFETY: the frame is the kernel's, so `fpregs` points to an XSAVE area in the standard
        // layout, and the offset is zero or the one that CPUID gives for that layout.
        unsafe { &mut *self.context.uc_mcontext.fpregs.byte_add(PKRU_OFFSET.load(SeqCst)).cast() }
    }
}
