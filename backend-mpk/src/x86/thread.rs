//! Prepares a host thread to run guests.

use std::arch::asm;
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use sandgate_core::fault::{Cause, Crash, FaultKind, Outcome};
use sandgate_core::os::mapping::Mapping;
use sandgate_core::os::process::thread_id;

use super::cpu::fs_base;
use super::keys;
use super::machine::Machine;
use super::registers::{Registers, Trap};
use super::sys::signal::{self, SYNCHRONOUS};
use super::sys::thread::{enable_dispatch, unregister_rseq};
use super::sys::{failed, pkey};
use crate::elf::PAGE;

/// The host's own handlers run here too, and may expect a whole thread's stack.
const SIGNAL_STACK: usize = 1 << 20;

/// Whose fault a fault on this thread would be.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum ThreadState {
    Host,
    Guest,
    /// The host is copying to or from a guest's memory, which may be unmapped.
    Copying,
}

/// A prepared thread's state. GS points here, and the gate owns the first six fields.
#[repr(C, align(64))]
pub struct ThreadBlock {
    pub host_sp: Cell<usize>,
    pub host_fs: usize,
    /// The address of the `GuestContext` that was entered last.
    pub context: Cell<usize>,
    /// The stop flag of the guest that was entered last.
    pub stop: Cell<*const AtomicBool>,
    pub host_rights: Cell<u32>,
    pub state: Cell<ThreadState>,
    /// Whether the monitor is issuing a guest's system call.
    pub is_forwarding: Cell<bool>,
    pub thread_id: i32,
    /// The signal stack that the host believes it has.
    pub host_signal_stack: Cell<libc::stack_t>,
    signal_stack: Mapping,
    /// From the signal handler. It must be gone before this thread runs another guest.
    pub interruption: Cell<Option<Interruption>>,
}

/// A guest's thread as a signal found it.
pub struct Interruption {
    pub registers: Registers,
    /// `None` after a nudge.
    pub fault: Option<(Crash, Trap)>,
}

thread_local! {
    // No destructor, so that a signal handler can read it at any time.
    static BLOCK: Cell<*const ThreadBlock> = const { Cell::new(ptr::null()) };
}

/// This thread's block, if it has been prepared. It is valid until the thread ends.
#[inline]
pub fn existing() -> Option<&'static ThreadBlock> {
    // SAFETY: the pointer is cleared before its box is freed, which happens as the thread ends,
    // when no caller of this function is on its stack. `ThreadBlock` is not `Sync`.
    unsafe { BLOCK.get().as_ref() }
}

/// This thread's block.
#[inline]
pub fn prepared(machine: &Machine) -> Outcome<&'static ThreadBlock> {
    existing().map_or_else(|| prepare(machine), Ok)
}

#[cold]
fn prepare(machine: &Machine) -> Outcome<&'static ThreadBlock> {
    // The kernel writes a thread's rseq area with the rights of the moment, and kills it if that fails.
    if !unregister_rseq(fs_base()) {
        let text = "another library has registered restartable sequences (rseq) on this thread";
        return Err(Cause::new(FaultKind::Unavailable, text));
    }
    let stack = Mapping::stack(PAGE, SIGNAL_STACK)
        .map_err(|error| Cause::unavailable("map a signal stack", error))?;
    let wanted = libc::stack_t {
        ss_sp: stack.start().wrapping_add(PAGE).cast(),
        ss_flags: 0,
        ss_size: SIGNAL_STACK,
    };
    if let Some(key) = machine.signal_key {
        keys::enable_access(key);
        pkey::assign(&stack, PAGE, key).map_err(failed("protect the signal stack"))?;
    }
    enable_dispatch(machine.dispatch_boundary..usize::MAX)
        .map_err(failed("turn on Syscall User Dispatch"))?;
    let mut previous = wanted;
    // SAFETY: the stack is this function's own, and the block keeps it mapped while it is installed.
    unsafe { signal::swap_stack(&wanted, &mut previous) }
        .map_err(failed("install a signal stack"))?;
    let block = Box::into_raw(Box::new(ThreadBlock {
        host_sp: Cell::new(0),
        host_fs: fs_base(),
        context: Cell::new(0),
        stop: Cell::new(ptr::null()),
        host_rights: Cell::new(0),
        state: Cell::new(ThreadState::Host),
        is_forwarding: Cell::new(false),
        thread_id: thread_id(),
        host_signal_stack: Cell::new(previous),
        signal_stack: stack,
        interruption: Cell::new(None),
    }));
    // SAFETY: the x86-64 Linux ABI leaves GS to the program. The key's destructor is `release`,
    // which takes this box.
    unsafe {
        asm!("wrgsbase {}", in(reg) block, options(nostack, preserves_flags));
        libc::pthread_setspecific(machine.thread_key, block.cast());
    }
    BLOCK.set(block);
    // A blocked fault would kill the process.
    signal::change_mask(libc::SIG_UNBLOCK, SYNCHRONOUS);
    Ok(existing().expect("the block has just been stored"))
}

/// Frees a thread's block as the thread ends. It runs after Rust's thread-local destructors, which
/// may therefore still call a sandbox.
pub unsafe extern "C" fn release(block: *mut libc::c_void) {
    BLOCK.set(ptr::null());
    let disabled = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    // SAFETY: the pointer is the box that `prepare` gave to the key. The kernel lets go of the
    // stack before it is unmapped.
    unsafe {
        let _ = signal::swap_stack(&disabled, ptr::null_mut());
        drop(Box::from_raw(block.cast::<ThreadBlock>()));
    }
}

/// Makes a forked child prepare its thread again, since dispatch is not inherited.
pub fn forget_after_fork() {
    let Some(block) = existing() else { return };
    BLOCK.set(ptr::null());
    // SAFETY: this is the stack that the host last asked for on this thread.
    let _ = unsafe { signal::swap_stack(block.host_signal_stack.as_ptr(), ptr::null_mut()) };
}

impl ThreadBlock {
    pub fn runs_stopped_guest(&self) -> bool {
        // SAFETY: the gate stores the flag's address before it sets this state, and its caller
        // borrows the flag until the gate has set another.
        self.state.get() == ThreadState::Guest && unsafe { (*self.stop.get()).load(SeqCst) }
    }

    pub fn is_on_signal_stack(&self, address: usize) -> bool {
        address.wrapping_sub(self.signal_stack.start() as usize) < self.signal_stack.size()
    }
}
