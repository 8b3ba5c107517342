//! What the kernel records of the calling thread and its process. A signal handler may ask.

use super::syscall::{self, Errno};

/// The soft and the hard limit on a resource.
pub type Limits = [u64; 2];

/// Reads this process's limits.
pub fn limits(resource: u32) -> Result<Limits, Errno> {
    let mut limits = [0; 2];
    let args = [0, resource as usize, 0, limits.as_mut_ptr() as usize];
    // SAFETY: the kernel writes two 64-bit words, for which `limits` has room.
    unsafe { syscall::marked(libc::SYS_prlimit64, args) }.map(|_| limits)
}

/// Sets this process's limits.
pub fn set_limits(resource: u32, limits: Limits) -> Result<(), Errno> {
    let args = [0, resource as usize, limits.as_ptr() as usize, 0];
    // SAFETY: the kernel only reads `limits`.
    unsafe { syscall::marked(libc::SYS_prlimit64, args) }.map(drop)
}

/// Fills the start of `mask` with the processors that this thread may use, and says how many bytes.
pub fn affinity(mask: &mut [u8]) -> Result<usize, Errno> {
    let args = [0, mask.len(), mask.as_mut_ptr() as usize];
    // SAFETY: the kernel writes no more than the length that it is given.
    unsafe { syscall::marked(libc::SYS_sched_getaffinity, args) }
}

/// This thread's nice value.
pub fn nice() -> Result<i32, Errno> {
    // SAFETY: the call takes only integers.
    let priority = unsafe { syscall::marked(libc::SYS_getpriority, [0, 0]) }?;
    Ok(20 - priority as i32)
}

/// Which of a thread's ids are meant.
#[derive(Clone, Copy)]
#[repr(i64)]
pub enum IdKind {
    /// Those of its user.
    User = libc::SYS_getresuid,
    /// Those of its group.
    Group = libc::SYS_getresgid,
}

/// The real, the effective and the saved id.
pub fn ids(kind: IdKind) -> Result<[u32; 3], Errno> {
    let mut ids = [0; 3];
    let args = ids.each_mut().map(|id| std::ptr::from_mut(id) as usize);
    // SAFETY: both calls write one id through each pointer.
    unsafe { syscall::plain(kind as i64, args) }.map(|_| ids)
}

/// The clock that counts the processor time of one of this process's threads.
pub fn clock_of_thread(thread: i32) -> libc::clockid_t {
    const PER_THREAD_AND_EXACT: i32 = 6;
    !thread << 3 | PER_THREAD_AND_EXACT
}

/// Whether this process has a thread with this id. The kernel hides the clocks of any other.
pub fn has_thread(thread: i32) -> bool {
    /// A clock's number has no room for a larger one.
    const IDS: std::ops::Range<i32> = 1..1 << 28;
    let args = [clock_of_thread(thread) as usize, 0];
    // SAFETY: with a null pointer the call writes nothing.
    IDS.contains(&thread) && unsafe { syscall::plain(libc::SYS_clock_getres, args) }.is_ok()
}
