//! Owned memory mappings.

use std::io;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, Range};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::AtomicUsize;

use super::process::auxiliary;
use super::syscall::check;

unsafe extern "C" {
    // It changes no byte, and the kernel checks the range.
    safe fn munlock(start: usize, size: usize) -> i32;
}

/// Memory that can be read and written.
pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Memory that cannot be accessed.
pub const NO_ACCESS: i32 = libc::PROT_NONE;

/// Whether a page of a sparse mapping is accessible only after [`Mapping::populate`].
pub const MUST_POPULATE: bool = false;

/// The largest page that a kernel may have. A fixed size that is mapped or protected is a multiple.
pub const LARGEST_PAGE: usize = 64 << 10;

/// The size of a page.
pub fn page_size() -> usize {
    auxiliary(libc::AT_PAGESZ)
}

/// The advice to fault pages in, from Linux 5.14.
pub const MADV_POPULATE_WRITE: i32 = 23;

/// The advice to make pages fault on access, from Linux 6.13.
pub const MADV_GUARD_INSTALL: i32 = 102;
/// The advice that undoes it.
pub const MADV_GUARD_REMOVE: i32 = 103;
/// The advice to make huge pages at once, from Linux 6.1.
pub const MADV_COLLAPSE: i32 = 25;

/// A new block of this size is freshly mapped, with none of its pages in place.
const HUGE_BLOCK: usize = 32 << 20;

/// Has `fill` write `len` bytes at `to`, given the offset and length of each part, until it returns
/// false. A huge block's pages are faulted in a part at a time, which nearly halves the cost.
#[inline]
pub fn fill_block(to: *mut u8, len: usize, mut fill: impl FnMut(usize, usize) -> bool) -> bool {
    if len < HUGE_BLOCK { fill(0, len) } else { fill_in_parts(to, len, fill) }
}

#[cold]
fn fill_in_parts(to: *mut u8, len: usize, mut fill: impl FnMut(usize, usize) -> bool) -> bool {
    const PART: usize = 256 << 10;
    (0..len).step_by(PART).all(|offset| {
        let (part, count) = (to.wrapping_add(offset), PART.min(len - offset));
        let before = part as usize % page_size();
        // SAFETY: this advice changes no byte. Older kernels decline it.
        unsafe {
            libc::madvise(part.wrapping_sub(before).cast(), before + count, MADV_POPULATE_WRITE)
        };
        fill(offset, count)
    })
}

/// A mapping that is unmapped on drop. It hands out only raw pointers.
#[derive(Debug)]
pub struct Mapping {
    start: usize,
    size: usize,
}

impl Mapping {
    fn new(
        size: usize,
        protection: i32,
        flags: i32,
        file: Option<BorrowedFd<'_>>,
    ) -> io::Result<Self> {
        let descriptor = file.map_or(-1, |file| file.as_raw_fd());
        // SAFETY: without `MAP_FIXED`, which no caller passes, the kernel picks unused addresses.
        Self::from_result(
            unsafe { libc::mmap(ptr::null_mut(), size, protection, flags, descriptor, 0) },
            size,
        )
    }

    fn from_result(start: *mut libc::c_void, size: usize) -> io::Result<Self> {
        if start == libc::MAP_FAILED {
            Err(io::Error::last_os_error())
        } else {
            Ok(Self { start: start as usize, size })
        }
    }

    /// Zeroed private memory.
    pub fn private(size: usize) -> io::Result<Self> {
        Self::new(
            size,
            READ_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
            None,
        )
    }

    /// A stack of `size` bytes above `guard` inaccessible ones. Both are multiples of a page.
    pub fn stack(guard: usize, size: usize) -> io::Result<Self> {
        let stack = Self::private(guard.saturating_add(size))?;
        stack.protect(0..guard, libc::PROT_NONE).map(|()| stack)
    }

    /// Zeroed memory that can be mapped a second time, with no file behind it.
    pub fn shared_anonymous(size: usize) -> io::Result<Self> {
        Self::new(
            size,
            READ_WRITE,
            libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
            None,
        )
    }

    /// The first `size` of `whole` bytes like those of [`Self::shared_anonymous`], placed so that
    /// byte `offset` is at a multiple of `align`. [`Self::another_view`] can map the rest.
    pub fn start_of_shared_anonymous(
        whole: usize,
        size: usize,
        (offset, align): (usize, usize),
    ) -> io::Result<Self> {
        // Inaccessible at first, or `mlockall` would have the kernel fill all of it.
        let reserve = |size, kind| {
            Self::new(size, libc::PROT_NONE, kind | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, None)
        };
        let object = reserve(whole, libc::MAP_SHARED)?;
        object.unlock();
        let room = ManuallyDrop::new(reserve(size + align, libc::MAP_PRIVATE)?);
        let start = (room.start + offset).next_multiple_of(align) - offset;
        // Dropping the two ends unmaps them.
        let _ends = [(room.start, start - room.start), (start + size, room.start + align - start)]
            .map(|(start, size)| Self { start, size });
        let view = Self { start, size };
        view.remap_from(&object, 0)?;
        view.protect(0..size, READ_WRITE).map(|()| view)
    }

    /// Like [`Self::private`], but with no pages until they are used, even after `mlockall`.
    pub fn sparse(size: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let mapping = Self::new(size, libc::PROT_NONE, flags, None)?;
        mapping.unlock();
        mapping.protect(0..size, READ_WRITE).map(|()| mapping)
    }

    /// The start of a memory file.
    pub fn shared(file: BorrowedFd<'_>, size: usize, writable: bool) -> io::Result<Self> {
        Self::new(
            size,
            if writable { READ_WRITE } else { libc::PROT_READ },
            libc::MAP_SHARED,
            Some(file),
        )
    }

    /// The start of a file, for reading.
    pub fn of_file(file: BorrowedFd<'_>, size: usize) -> io::Result<Self> {
        Self::new(size, libc::PROT_READ, libc::MAP_PRIVATE, Some(file))
    }

    /// Maps the first `size` bytes of the shared object behind this mapping a second time.
    pub fn another_view(&self, size: usize) -> io::Result<Self> {
        // A locked mapping's new view would be locked too, and so filled.
        self.unlock();
        // SAFETY: an old size of zero leaves this mapping alone, and the kernel picks the place.
        Self::from_result(
            unsafe { libc::mremap(self.start().cast(), 0, size, libc::MREMAP_MAYMOVE) },
            size,
        )
    }

    /// Maps `old_size` bytes of `other` over this mapping. With 0 they stay in `other` as well.
    fn remap_from(&self, other: &Self, old_size: usize) -> io::Result<()> {
        let (from, flags) = (other.start().cast(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        // SAFETY: the two values own both ranges. Of the callers, one has a new mapping, and the
        // other's contract covers the references.
        let moved = unsafe { libc::mremap(from, old_size, self.size, flags, self.start) };
        if moved as usize == self.start { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Moves `other`, which has the same size, to this mapping's address.
    ///
    /// # Safety
    /// Both must hold the same bytes wherever a live reference to this one's needs them to stay.
    pub(crate) unsafe fn replace_with(&self, other: Self) -> io::Result<()> {
        assert_eq!(self.size, other.size);
        self.remap_from(&other, other.size).map(|()| std::mem::forget(other))
    }

    /// Detaches this mapping from what was behind it, so that any access faults.
    pub(crate) fn revoke(&self) -> io::Result<()> {
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: this value owns the range. A reference into it can then only fault, which is sound
        // where another process's writes under it would not be.
        let at =
            unsafe { libc::mmap(self.start().cast(), self.size, libc::PROT_NONE, flags, -1, 0) };
        if at as usize == self.start { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Takes over an existing mapping.
    ///
    /// # Safety
    /// The range must be mapped, and nothing else may unmap it while this value lives.
    pub unsafe fn own(start: usize, size: usize) -> Self {
        Self { start, size }
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start as *mut u8
    }

    /// The length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Frees a shared mapping's pages from `offset` on, in every view. They then read as zero.
    pub fn free_shared_from(&self, offset: usize) -> io::Result<()> {
        self.despite_locks(|| self.advise_from(offset, libc::MADV_REMOVE))
    }

    /// Frees the pages from `offset` on, whether the mapping is shared or private.
    pub fn free_from(&self, offset: usize) -> io::Result<()> {
        self.despite_locks(|| {
            self.advise_from(offset, libc::MADV_REMOVE)
                .or_else(|_| self.advise_from(offset, libc::MADV_DONTNEED))
        })
    }

    /// Undoes `mlockall` for a mapping that is shared, or is still empty.
    fn unlock(&self) {
        let _ = self.despite_locks(|| self.advise(0, page_size(), libc::MADV_DONTNEED));
    }

    /// Runs `free`, which fails on locked memory. A host that locks none may well have a filter that
    /// forbids `munlock`, so that comes only after the failure.
    fn despite_locks(&self, free: impl Fn() -> io::Result<()>) -> io::Result<()> {
        match free() {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                check(munlock(self.start, self.size))?;
                free()
            }
            result => result,
        }
    }

    /// Faults a range in at once, which is quicker than page by page. It fails where an access would
    /// raise `SIGBUS`. Older kernels do nothing.
    pub fn populate(&self, offset: usize, size: usize) -> io::Result<()> {
        match self.advise(offset, size, MADV_POPULATE_WRITE).map_err(|error| error.raw_os_error()) {
            Err(Some(libc::EFAULT | libc::ENOMEM)) => {
                Err(io::Error::from_raw_os_error(libc::ENOMEM))
            }
            _ => Ok(()),
        }
    }

    /// Sets the protection of the pages at these offsets.
    pub(crate) fn protect(&self, range: Range<usize>, protection: i32) -> io::Result<()> {
        assert!(range.start <= range.end && range.end <= self.size);
        let start = self.start().wrapping_add(range.start);
        // SAFETY: the range lies in this mapping, to whose bytes no reference is handed out.
        check(unsafe { libc::mprotect(start.cast(), range.len(), protection) }).map(drop)
    }

    /// Leaves this mapping, and later views of it, out of forked children.
    pub fn keep_from_children(self) -> io::Result<Self> {
        self.advise(0, self.size, libc::MADV_DONTFORK).map(|()| self)
    }

    /// Leaves this mapping, and later views of it, out of core dumps.
    pub fn keep_from_dumps(self) -> io::Result<Self> {
        self.advise(0, self.size, libc::MADV_DONTDUMP).map(|()| self)
    }

    fn advise_from(&self, offset: usize, advice: i32) -> io::Result<()> {
        self.advise(offset, self.size.saturating_sub(offset), advice)
    }

    fn advise(&self, offset: usize, size: usize, advice: i32) -> io::Result<()> {
        assert!(offset <= self.size && size <= self.size - offset);
        // SAFETY: the range lies in this mapping, to whose bytes no reference is handed out.
        check(unsafe { libc::madvise(self.start().add(offset).cast(), size, advice) }).map(drop)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the range.
        unsafe { libc::munmap(self.start().cast(), self.size) };
    }
}

/// Whether the kernel promises no more memory than it has. It then charges a writable mapping in
/// full, and a memory file page by page: the access that finds none left raises `SIGBUS`.
pub fn is_overcommit_strict() -> bool {
    std::fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.starts_with(b"2"))
}

/// A type that another process may write while this one refers to it.
///
/// # Safety
/// It must consist of atomic integers alone, so that any bytes are valid and may change.
pub unsafe trait Atomics: Sync {}

// SAFETY: it is an atomic integer.
unsafe impl Atomics for AtomicUsize {}

/// A zeroed value that forked children share.
pub struct SharedAtomics<T>(Mapping, PhantomData<T>);

impl<T: Atomics> SharedAtomics<T> {
    /// Maps it.
    pub fn new() -> io::Result<Self> {
        Mapping::shared_anonymous(size_of::<T>()).map(|mapping| Self(mapping, PhantomData))
    }
}

impl<T: Atomics> Deref for SharedAtomics<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is aligned to a page, has room for a `T` and is used for nothing
        // else. `Atomics` covers its bytes.
        unsafe { &*self.0.start().cast() }
    }
}
