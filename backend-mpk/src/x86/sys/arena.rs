//! The range of addresses that each guest owns, and the calls that change what is mapped there.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::mapping::Mapping;
use sandgate_core::os::process::address_space_left;
use sandgate_core::os::{Errno, lock, syscall};

use super::failed;
use super::process::random;

/// The size of an arena. They start at multiples of it.
pub const SPAN: usize = 256 << 30;
/// The indices that arenas may have. The lowest are left to programs that want small addresses.
pub const INDICES: Range<usize> = 4..(1 << 47) / SPAN;

/// How many of the lowest go one to a sandbox. There are no more keys than that, so no sandbox can
/// keep another from starting.
const SET_ASIDE: usize = 16;
/// What a further arena must leave the host of a limit on its address space.
const HOSTS_ROOM: usize = 64 << 30;

const RESERVED: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
const INACCESSIBLE: usize = libc::PROT_NONE as usize;
const NO_FILE: usize = usize::MAX;

static TAKEN: [AtomicBool; INDICES.end] = [const { AtomicBool::new(false) }; INDICES.end];

/// Whether `address` lies in any guest's arena. A signal handler may ask.
pub fn is_guest_address(address: usize) -> bool {
    TAKEN.get(address / SPAN).is_some_and(|taken| taken.load(SeqCst))
}

/// One guest's addresses. What the guest has not mapped is held inaccessible, so that nothing of
/// the host's can land there. The host holds no reference into an arena.
///
/// A method panics if it is given a range outside the arena.
pub struct Arena {
    index: usize,
    claim: Option<Arc<SetAsideClaim>>,
}

/// A sandbox's right to one of the arenas that are set aside.
#[derive(Default)]
pub struct SetAsideClaim {
    is_used: AtomicBool,
}

impl Arena {
    /// Reserves a random one below `dispatch_boundary`.
    pub fn reserve(dispatch_boundary: usize, claim: &Arc<SetAsideClaim>) -> Outcome<Self> {
        const STEP: &str = "reserve 256 GiB of address space for the guest";
        static RESERVING: PerProcess<Mutex<()>> = PerProcess::new();
        let _alone = lock(RESERVING.get());
        let is_first = !TAKEN.iter().any(|taken| taken.load(SeqCst));
        let found = match is_first || address_space_left() >= SPAN + HOSTS_ROOM {
            true => Self::common_or_set_aside(dispatch_boundary / SPAN, claim, random::<1>()?[0]),
            false => Err(libc::ENOMEM),
        };
        let why = match found {
            Ok(arena) => return Ok(arena),
            Err(libc::EEXIST) => "every such range is in use",
            Err(libc::ENOMEM) => "the host's limits leave no room for it",
            Err(errno) => return Err(failed(STEP)(errno)),
        };
        let text = format!("{why}; keep fewer mpk guests at once, or use the process backend");
        Err(Box::new(Cause { lacks_room: true, ..*Cause::unavailable(STEP, text) }))
    }

    fn common_or_set_aside(
        end: usize,
        claim: &Arc<SetAsideClaim>,
        random: usize,
    ) -> Result<Self, Errno> {
        let first_common = end.min(INDICES.start + SET_ASIDE);
        match Self::among(first_common..end, random) {
            Err(libc::EEXIST) if !claim.is_used.load(SeqCst) => {
                let mut arena = Self::among(INDICES.start..first_common, random)?;
                claim.is_used.store(true, SeqCst);
                arena.claim = Some(Arc::clone(claim));
                Ok(arena)
            }
            found => found,
        }
    }

    /// Fails with `EEXIST` if none of `indices` is free.
    fn among(indices: Range<usize>, random: usize) -> Result<Self, Errno> {
        let count = indices.len();
        let order = (0..count).map(|step| indices.start + (random % count + step) % count);
        for index in order.filter(|index| !TAKEN[*index].load(SeqCst)) {
            let flags = (RESERVED | libc::MAP_FIXED_NOREPLACE) as usize;
            let args = [index * SPAN, SPAN, INACCESSIBLE, flags, NO_FILE, 0];
            // SAFETY: the flag makes the call fail rather than replace anything.
            match unsafe { syscall::plain(libc::SYS_mmap, args) } {
                Ok(_) => {
                    TAKEN[index].store(true, SeqCst);
                    return Ok(Self { index, claim: None });
                }
                Err(libc::EEXIST) => {}
                Err(errno) => return Err(errno),
            }
        }
        Err(libc::EEXIST)
    }

    pub fn range(&self) -> Range<usize> {
        self.index * SPAN..(self.index + 1) * SPAN
    }

    /// Replaces what is at `range` with inaccessible zeros.
    pub fn clear(&self, range: &Range<usize>) -> Result<(), Errno> {
        let (start, len) = self.checked(range);
        let flags = (RESERVED | libc::MAP_FIXED) as usize;
        self.change(libc::SYS_mmap, [start, len, INACCESSIBLE, flags, NO_FILE, 0])
    }

    /// Replaces what is at `range` with a file, or without one with new memory, which is inaccessible at first.
    pub fn map_file(
        &self,
        range: &Range<usize>,
        descriptor: Option<usize>,
        offset: usize,
        shared: bool,
    ) -> Result<(), Errno> {
        let (start, len) = self.checked(range);
        let flags = libc::MAP_FIXED | if shared { libc::MAP_SHARED } else { libc::MAP_PRIVATE };
        let flags = flags | if descriptor.is_none() { libc::MAP_ANONYMOUS } else { 0 };
        let descriptor = descriptor.unwrap_or(NO_FILE);
        self.change(libc::SYS_mmap, [start, len, INACCESSIBLE, flags as usize, descriptor, offset])
    }

    /// Maps the shared object that `memory` starts a second time, at `range`.
    pub fn map_view(&self, range: &Range<usize>, memory: &Mapping) -> Result<(), Errno> {
        let (start, len) = self.checked(range);
        let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as usize;
        // An old size of zero leaves the host's view alone.
        self.change(libc::SYS_mremap, [memory.start() as usize, 0, len, flags, start, 0])
    }

    /// Moves the pages of `range` to `to`. The old place stays mapped, so no hole opens.
    pub fn move_pages(&self, range: &Range<usize>, to: usize) -> Result<(), Errno> {
        let (start, len) = self.checked(range);
        let (to, _) = self.checked(&(to..to + len));
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP;
        self.change(libc::SYS_mremap, [start, len, len, flags as usize, to, 0])
    }

    /// The same for a file, more of which is mapped if `to` is longer. If it fails, `to` is cleared.
    ///
    /// The kernel cannot both extend a mapping and leave the old one. So the pages stop over outside
    /// the arena, where a hole does no harm.
    pub fn move_file(
        &self,
        range: &Range<usize>,
        to: &Range<usize>,
        shared: bool,
    ) -> Result<(), Errno> {
        const ANYWHERE: usize = libc::MREMAP_MAYMOVE as usize;
        const FIXED: usize = ANYWHERE | libc::MREMAP_FIXED as usize;
        let ((start, len), (new_start, new_len)) = (self.checked(range), self.checked(to));
        let out = match shared {
            true => [start, 0, len, ANYWHERE],
            false => [start, len, len, ANYWHERE | libc::MREMAP_DONTUNMAP as usize],
        };
        // SAFETY: both ranges lie in this arena, and the kernel picks unused addresses for the stop,
        // of which nothing else knows.
        unsafe {
            let stop = syscall::plain(libc::SYS_mremap, out)?;
            let go = |to, size| syscall::plain(libc::SYS_mremap, [stop, len, size, FIXED, to]);
            go(new_start, new_len).map(drop).inspect_err(|_| {
                _ = self.clear(to);
                if go(start, len).is_err() {
                    _ = syscall::plain(libc::SYS_munmap, [stop, len]);
                    _ = self.clear(range);
                }
            })
        }
    }

    /// `pkey_mprotect`.
    pub fn protect(&self, range: &Range<usize>, protection: i32, key: u32) -> Result<(), Errno> {
        let (start, len) = self.checked(range);
        self.change(libc::SYS_pkey_mprotect, [start, len, protection as usize, key as usize, 0, 0])
    }

    /// `madvise`.
    pub fn advise(&self, range: &Range<usize>, advice: i32) -> Result<(), Errno> {
        let (start, len) = self.checked(range);
        self.change(libc::SYS_madvise, [start, len, advice as usize, 0, 0, 0])
    }

    /// `munlock`, for the whole arena.
    pub fn unlock(&self) -> Result<(), Errno> {
        self.change(libc::SYS_munlock, [self.range().start, SPAN, 0, 0, 0, 0])
    }

    fn checked(&self, range: &Range<usize>) -> (usize, usize) {
        let offset = range.start.wrapping_sub(self.range().start);
        assert!(offset < SPAN && range.len() <= SPAN - offset);
        (range.start, range.len())
    }

    fn change(&self, number: i64, args: [usize; 6]) -> Result<(), Errno> {
        // SAFETY: each method above passes a call that changes only addresses that it has found to
        // lie in this arena, into which the host holds no reference.
        unsafe { syscall::plain(number, args) }.map(drop)
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        unmap(self.index);
        self.claim.as_ref().inspect(|claim| claim.is_used.store(false, SeqCst));
    }
}

/// Removes the parent's guests from a forked child, whose copies of their owners are never used.
///
/// # Safety
/// Call it only in the child of a fork.
pub unsafe fn unmap_all_after_fork() {
    (0..INDICES.end).for_each(unmap);
}

fn unmap(index: usize) {
    if TAKEN[index].swap(false, SeqCst) {
        // SAFETY: the range is an arena, in which nothing runs any more.
        let _ = unsafe { syscall::plain(libc::SYS_munmap, [index * SPAN, SPAN]) };
    }
}
