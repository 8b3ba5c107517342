//! Masks, actions, stacks and the sending of signals. A signal handler may use all of it.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;

use bytemuck::{Pod, Zeroable};
use sandgate_core::os::process::thread_id;
use sandgate_core::os::signals::{self, KernelAction};
use sandgate_core::os::{Errno, syscall};

/// The kernel's sets have one bit for each of 64 signals. glibc's start with those.
pub const SET_SIZE: usize = size_of::<u64>();

/// The set of just `signal`.
pub const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// The signals that a guest's instructions raise. They are always handled, and never blocked.
pub const SYNCHRONOUS: u64 = {
    let (mut set, mut index) = (0, 0);
    while index < signals::SYNCHRONOUS.len() {
        set |= bit(signals::SYNCHRONOUS[index] as c_int);
        index += 1;
    }
    set
};

/// A `siginfo_t` whose union is plain words, so that reading the wrong member is harmless.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PlainSiginfo {
    pub signal: c_int,
    errno: c_int,
    pub code: c_int,
    padding: c_int,
    details: [u64; 14],
}

const _: () = assert!(size_of::<PlainSiginfo>() == size_of::<libc::siginfo_t>());

impl PlainSiginfo {
    /// One with no details.
    pub fn bare(signal: c_int, code: c_int) -> Self {
        Self { signal, code, ..Self::zeroed() }
    }

    fn with(mut self, first: u64, second: u64) -> Self {
        self.details[..2].copy_from_slice(&[first, second]);
        self
    }

    /// What `sigqueue` would send, but with no sender.
    fn queued(signal: c_int, value: u64) -> Self {
        Self::bare(signal, libc::SI_QUEUE).with(0, value)
    }

    pub fn from_process(signal: c_int, code: c_int, process: i32, user: u32) -> Self {
        Self::bare(signal, code).with(bytemuck::cast([process as u32, user]), 0)
    }

    pub fn from_timer(signal: c_int, timer: i32, value: u64) -> Self {
        Self::bare(signal, libc::SI_TIMER).with(timer as u64, value)
    }

    pub fn from_fault(signal: c_int, code: c_int, address: usize) -> Self {
        Self::bare(signal, code).with(address as u64, 0)
    }

    /// `si_pid` and `si_uid`, or for a timer `si_timerid` and `si_overrun`.
    pub fn ids(&self) -> [u32; 2] {
        bytemuck::cast(self.details[0])
    }

    pub fn set_overrun(&mut self, overrun: i32) {
        self.details[0] = bytemuck::cast([self.ids()[0], overrun as u32]);
    }

    /// `si_addr`, for a fault.
    pub fn address(&self) -> usize {
        self.details[0] as usize
    }

    /// `si_pkey`, for a fault on a protection key.
    #[cfg(feature = "audit")]
    pub fn key(&self) -> u32 {
        self.details[2] as u32
    }

    /// `si_pid`, for a signal that was sent.
    pub fn sender(&self) -> u32 {
        self.details[0] as u32
    }

    /// `si_value`, for a signal that was queued.
    pub fn value(&self) -> u64 {
        self.details[1]
    }

    /// `si_arch`, for `SIGSYS`. It lies above `si_syscall`.
    pub fn architecture(&self) -> u32 {
        (self.details[1] >> u32::BITS) as u32
    }

    /// Whether the kernel had no room to queue the details, and made up an `si_pid` and `si_uid` of
    /// zero. A `kill` from outside the PID namespace looks the same.
    pub fn has_lost_details(&self) -> bool {
        self.code == libc::SI_USER && self.details[0] == 0
    }
}

/// Where a set is returned. A caller in C may pass the same place for the new one.
pub type OldMask = Cell<MaybeUninit<u64>>;

/// `rt_sigprocmask`.
pub fn swap_mask(how: c_int, new: Option<u64>, old: Option<&OldMask>) -> Result<(), Errno> {
    let new = new.as_ref().map_or(ptr::null(), ptr::from_ref);
    let old = old.map_or(ptr::null_mut(), Cell::as_ptr);
    let args = [how as usize, new as usize, old as usize, SET_SIZE];
    // SAFETY: each pointer is null or to a live set, and the one that is written is in a cell.
    unsafe { syscall::plain(libc::SYS_rt_sigprocmask, args) }.map(drop)
}

/// Changes this thread's mask.
pub fn change_mask(how: c_int, mask: u64) {
    let _ = swap_mask(how, Some(mask), None);
}

/// What the kernel does with `signal`.
pub fn action_of(signal: c_int) -> KernelAction {
    let mut action = KernelAction::default();
    let args = [signal as usize, 0, &raw mut action as usize, SET_SIZE];
    // SAFETY: the kernel fills in a live `KernelAction`, and changes nothing.
    let _ = unsafe { syscall::plain(libc::SYS_rt_sigaction, args) };
    action
}

/// Sets what the kernel does with `signal`.
///
/// # Safety
/// The handler and the restorer must be fit to run whenever the signal arrives.
pub unsafe fn set_action(signal: c_int, action: &KernelAction) {
    let args = [signal as usize, ptr::from_ref(action) as usize, 0, SET_SIZE];
    // SAFETY: the kernel only reads the action, for whose code the caller answers.
    let _ = unsafe { syscall::plain(libc::SYS_rt_sigaction, args) };
}

/// `sigaltstack`.
///
/// # Safety
/// Each pointer must be null or valid. A new stack must serve nothing else while it is installed.
pub unsafe fn swap_stack(new: *const libc::stack_t, old: *mut libc::stack_t) -> Result<(), Errno> {
    // SAFETY: the caller's promises are the call's preconditions.
    unsafe { syscall::plain(libc::SYS_sigaltstack, [new as usize, old as usize]) }.map(drop)
}

/// Queues `signal` with `value` for a thread of this process.
pub fn queue(thread: i32, signal: c_int, value: u64) {
    send(thread, signal, &PlainSiginfo::queued(signal, value));
}

/// In a handler: sends its signal again with the default action, to arrive as the handler returns.
pub fn raise_with_default_action(signal: c_int, info: &PlainSiginfo) {
    change_mask(libc::SIG_BLOCK, bit(signal));
    // SAFETY: the default action runs no code.
    unsafe { set_action(signal, &KernelAction::default()) };
    send(thread_id(), signal, info);
}

/// Private, because the handler would believe an `info` that looks like the kernel's.
fn send(thread: i32, signal: c_int, info: &PlainSiginfo) {
    let process = std::process::id() as usize;
    let args = [process, thread as usize, signal as usize, ptr::from_ref(info) as usize];
    // SAFETY: the kernel only reads `info`.
    let _ = unsafe { syscall::plain(libc::SYS_rt_tgsigqueueinfo, args) };
}

/// Takes `signal` away if it is pending, which it is only while this thread blocks it.
#[cold]
pub fn discard_if_pending(signal: c_int) {
    let (set, at_once) = (bit(signal), libc::timespec { tv_sec: 0, tv_nsec: 0 });
    let args = [&raw const set as usize, 0, &raw const at_once as usize, SET_SIZE];
    // SAFETY: the kernel only reads the set and the timeout.
    let _ = unsafe { syscall::plain(libc::SYS_rt_sigtimedwait, args) };
}
