//! Calls that map memory, all within a few pages that are set aside for them.

use std::cell::Cell;
use std::{mem, ptr};

use fastrand::Rng;
use libc::*;
use serde::{Deserialize, Serialize};

use super::choices::{Named, Names, descriptor, pick};
use super::outcome::{Failure, Outcome, bytes, check, describe, number};

/// Steps start in this many pages, and cover up to `LONGEST`.
const PAGES: usize = 10;
const LONGEST: usize = 4;
const ARENA: usize = PAGES + LONGEST;

const PROTECTIONS: Names = &[
    ("PROT_NONE", PROT_NONE),
    ("PROT_READ", PROT_READ),
    ("PROT_READ|PROT_WRITE", PROT_READ | PROT_WRITE),
    ("PROT_READ|PROT_WRITE", PROT_READ | PROT_WRITE),
];
const ADVICE: Names =
    named![MADV_NORMAL MADV_RANDOM MADV_WILLNEED MADV_DONTNEED MADV_DONTNEED MADV_DONTDUMP];

/// The first page, and how many.
type Pages = (usize, usize);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    MapAnonymous(Pages, Named, Named),
    MapFile { pages: Pages, protection: Named, flags: Named, fd: c_int, page: usize },
    Protect(Pages, Named),
    Unmap(Pages),
    Resize(Pages, usize),
    Move { from: Pages, to: Pages },
    Advise(Pages, Named),
    Sync(Pages, Named),
    Store { page: usize, byte: u8 },
}

impl Call {
    pub fn any(rng: &mut Rng) -> Self {
        let mut pages = || (rng.usize(..PAGES), pick(rng, &[1, 1, 1, 2, 2, 3, LONGEST]));
        let (pages, other) = (pages(), pages());
        let protection = Named::one_of(rng, PROTECTIONS);
        let placement = Named::one_of(rng, named![MAP_FIXED MAP_FIXED MAP_FIXED_NOREPLACE]);
        let flags = placement.and(Named::one_of(rng, named![MAP_PRIVATE MAP_PRIVATE MAP_SHARED]));
        match rng.u8(..16) {
            0..2 => Self::MapAnonymous(pages, protection, flags),
            2..5 => Self::MapFile {
                pages,
                protection,
                flags,
                fd: descriptor(rng),
                page: rng.usize(..2),
            },
            5..7 => Self::Protect(pages, protection),
            7 => Self::Unmap(pages),
            8 => Self::Resize(pages, other.1),
            9 => Self::Move { from: pages, to: other },
            10 => Self::Advise(pages, Named::one_of(rng, ADVICE)),
            11 => Self::Sync(pages, Named::one_of(rng, named![MS_ASYNC MS_INVALIDATE])),
            _ => Self::Store { page: pages.0, byte: rng.alphabetic() as u8 },
        }
    }

    /// The outcome includes what each page then holds.
    pub fn make(&self, arena: &Arena) -> Outcome {
        if let Self::Resize(from, _) | Self::Move { from, .. } = *self
            && arena.has_seam_in(from)
        {
            return Err(Failure::NotMade("depends on which mappings the kernel has merged"));
        }
        if matches!(*self, Self::Move { from, .. } if !arena.is_mapped(from.0)) {
            return Err(Failure::NotMade("fails at a point that depends on the kernel's version"));
        }
        if matches!(*self, Self::MapFile { fd, .. } if is_socket(fd)) {
            return Err(Failure::NotMade("may or may not unmap what is in its way"));
        }
        let start = |pages: Pages| arena.page(pages.0);
        let len = |pages: Pages| pages.1 * arena.page_size;
        let placed = |address: *mut c_void| {
            let address = check(address as isize)?;
            Ok(format!("page {}", (address - arena.start as isize) / arena.page_size as isize))
        };
        // SAFETY: every range lies in the arena, which nothing else uses and only the kernel touches.
        let result = unsafe {
            match *self {
                Self::MapAnonymous(at, ref protection, ref flags) => placed(mmap(
                    start(at),
                    len(at),
                    protection.value,
                    flags.value | MAP_ANONYMOUS,
                    -1,
                    0,
                )),
                Self::MapFile { pages: at, ref protection, ref flags, fd, page } => {
                    let offset = (page * arena.page_size) as off_t;
                    placed(mmap(start(at), len(at), protection.value, flags.value, fd, offset))
                }
                Self::Protect(at, ref protection) => {
                    number(mprotect(start(at), len(at), protection.value))
                }
                Self::Unmap(at) => number(munmap(start(at), len(at))),
                Self::Resize(at, count) => {
                    placed(mremap(start(at), len(at), count * arena.page_size, 0))
                }
                Self::Move { from, to } => {
                    let flags = MREMAP_MAYMOVE | MREMAP_FIXED;
                    placed(mremap(start(from), len(from), len(to), flags, start(to)))
                }
                Self::Advise(at, ref advice) => number(madvise(start(at), len(at), advice.value)),
                Self::Sync(at, ref flags) => number(msync(start(at), len(at), flags.value)),
                Self::Store { page, byte } => {
                    arena.copy(ptr::from_ref(&byte).cast(), arena.page(page))
                }
            }
        };
        match *self {
            Self::MapAnonymous(at, ..) | Self::MapFile { pages: at, .. } => {
                arena.cut(at, result.is_ok())
            }
            Self::Protect(at, _) | Self::Unmap(at) | Self::Advise(at, _) => arena.cut(at, false),
            Self::Resize(at, count) => {
                arena.cut(at, false);
                arena.cut((at.0, count), false);
            }
            Self::Move { from, to } => {
                arena.cut(from, false);
                arena.cut(to, false);
                arena.cut((to.0, from.1.min(to.1)), false);
            }
            Self::Sync(..) | Self::Store { .. } => {}
        }
        Ok(format!("{}, leaving {}", describe(result), arena.picture()))
    }
}

pub struct Arena {
    start: *mut c_void,
    page_size: usize,
    /// A pipe above the numbers that steps use. Copying through it gives `EFAULT` instead of a fault.
    pipe: [c_int; 2],
    /// A bit for each page at whose start one mapping may end and another begin.
    seams: Cell<u32>,
}

impl Arena {
    pub fn new() -> Self {
        // SAFETY: the mapping is new, and the descriptors are this function's own.
        unsafe {
            let page_size = sysconf(_SC_PAGESIZE) as usize;
            // A page at each end keeps a hole in the arena too small for the allocator to take.
            let (len, flags) = ((ARENA + 2) * page_size, MAP_PRIVATE | MAP_ANONYMOUS);
            // musl's takes single pages, but like the kernel only from the highest hole that fits.
            let place = if crate::harness::IS_MUSL { 1 << 36 } else { 0 };
            let mapping =
                mmap(ptr::without_provenance_mut(place), len, PROT_READ | PROT_WRITE, flags, -1, 0);
            assert_ne!(mapping, MAP_FAILED);
            let mut ends = [-1; 2];
            assert_eq!(pipe2(ends.as_mut_ptr(), O_NONBLOCK), 0);
            let pipe = ends.map(|end| fcntl(end, F_DUPFD, 200));
            assert!(pipe[0] >= 200 && pipe[1] >= 200 && ends.map(|end| close(end)) == [0, 0]);
            Self { start: mapping.byte_add(page_size), page_size, pipe, seams: Cell::new(0) }
        }
    }

    fn page(&self, index: usize) -> *mut c_void {
        self.start.wrapping_byte_add(index * self.page_size)
    }

    /// Notes that a call has changed these pages, and whether they are now one mapping.
    fn cut(&self, (first, count): Pages, is_whole: bool) {
        let healed = if is_whole { inner_edges((first, count)) } else { 0 };
        self.seams.set(self.seams.get() & !healed | 1 << first | 1 << (first + count));
    }

    fn is_mapped(&self, page: usize) -> bool {
        // SAFETY: with this flag it only looks the page up.
        unsafe { msync(self.page(page), self.page_size, MS_ASYNC) == 0 }
    }

    fn has_seam_in(&self, pages: Pages) -> bool {
        self.seams.get() & inner_edges(pages) != 0
    }

    /// Copies one byte.
    ///
    /// # Safety
    /// The byte at `to` may be overwritten.
    unsafe fn copy(&self, from: *const c_void, to: *mut c_void) -> Outcome {
        // SAFETY: the kernel checks both addresses, and the caller answers for `to`.
        unsafe {
            check(write(self.pipe[1], from, 1))?;
            let copied = number(read(self.pipe[0], to, 1));
            _ = bytes(1, |left_over| read(self.pipe[0], left_over, 1));
            copied
        }
    }

    /// The first byte of each page: `.` for zero, and `-` if it cannot be read.
    fn picture(&self) -> String {
        let first_byte = |index| {
            let mut byte = 0u8;
            // SAFETY: the target is a local variable.
            match unsafe { self.copy(self.page(index), (&raw mut byte).cast()) } {
                Ok(_) if byte == 0 => '.',
                Ok(_) => char::from(byte),
                Err(_) => '-',
            }
        };
        (0..ARENA).map(first_byte).collect::<String>().escape_default().to_string()
    }
}

fn inner_edges((first, count): Pages) -> u32 {
    (first + 1..first + count).map(|page| 1 << page).sum()
}

fn is_socket(fd: c_int) -> bool {
    // SAFETY: a `stat` holds only numbers.
    unsafe {
        let mut status: stat = mem::zeroed();
        fstat(fd, &mut status) == 0 && status.st_mode & S_IFMT == S_IFSOCK
    }
}
