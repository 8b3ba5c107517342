//! A guest's address space. Every change to its mappings goes through [`AddressSpace`].
//!
//! ```text
//! GiB  0  1         36    40+  42+                        181              245+       255 256
//!      |  | mailbox | stack |  | program, libraries, mmap | shared buffers | brk heap |   |
//! ```
//!
//! A `+` is a random offset of up to 1 GiB. The rest of the arena is inaccessible.

pub mod regions;
mod page_map;
pub mod usage;
mod stubs;
mod passed;
mod code;
mod syscall_sites;
mod inspect;
mod listing;
mod mailbox;
mod pieces;
mod file_backed;
mod remap;
mod wipe;
pub mod snapshot;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::os::Errno;
use sandgate_core::os::mapping::{Mapping, READ_WRITE};

pub use self::code::is_memory_file;
use self::regions::{Backing, Region, Regions};
use self::usage::MemoryMeter;
use super::gate::GuestMemory;
use super::sandbox::MpkSandbox;
use super::sys::arena::Arena;
use super::sys::process::random;
use crate::elf::PAGE;

pub const GIB: usize = 1 << 30;
/// The kernel limits the mappings of the whole process, and a guest must not use up the host's.
const MOST_REGIONS: usize = 4096;

/// A file to map.
#[derive(Clone)]
pub struct FileSource {
    /// `None` for the file that the kernel makes for shared anonymous memory.
    pub descriptor: Option<usize>,
    pub path: Arc<Path>,
    pub offset: usize,
    pub shared: bool,
}

pub struct AddressSpace {
    // The arena goes first: the key must outlive the memory under it.
    arena: Arena,
    sandbox: Arc<MpkSandbox>,
    pub regions: Regions,
    /// Where mappings without a fixed address go.
    area: Range<usize>,
    pub stack_top: usize,
    heap_start: usize,
    brk: usize,
    /// What has been mapped, unmapped or protected since the snapshot.
    changed: Regions,
    /// What the kernel keeps apart from its neighbours, though `regions` may not.
    pieces: Regions,
    /// What a fork would wipe.
    wiped_on_fork: Regions,
    /// What is anonymous to the guest, and to the kernel a private mapping of the snapshot's file.
    file_backed: Regions,
    /// Whether anonymous memory that is inaccessible may have pages.
    has_closed_pages: bool,
    /// Whether any of `pieces` may be a file that counts as anonymous.
    has_files_as_anonymous: bool,
    /// Whether the program is still being loaded, so that its code comes from the host's own files.
    pub loading: bool,
    /// Whether the guest has made any, which a snapshot cannot hold.
    pub has_shared_memory: bool,
    /// How many it has ever made.
    pub file_mappings: u64,
    pub passed: passed::PassedPaths,
    pub stubs: stubs::Stubs,
    syscall_sites: syscall_sites::SyscallSites,
    mailbox: mailbox::MailboxView,
    /// Present if the guest has a memory limit.
    pub meter: Option<Arc<MemoryMeter>>,
}

impl AddressSpace {
    pub fn new(sandbox: &Arc<MpkSandbox>) -> Outcome<Self> {
        let arena = Arena::reserve(sandbox.machine.dispatch_boundary, &sandbox.arena_claim)?;
        let start = arena.range().start;
        let [stack, area, heap] = random()?.map(|word| word % GIB / PAGE * PAGE);
        let heap_start = start + 245 * GIB + heap;
        let limit = sandbox.config.guest.memory_limit;
        let meter =
            limit.map(|limit| MemoryMeter::new(arena.range(), limit).map(Arc::new)).transpose();
        let meter =
            meter.map_err(|error| Cause::unavailable("measure the guest's memory", error))?;
        Ok(Self {
            arena,
            sandbox: Arc::clone(sandbox),
            regions: Regions::default(),
            area: start + 42 * GIB + area..start + 180 * GIB,
            stack_top: start + 40 * GIB + stack,
            heap_start,
            brk: heap_start,
            changed: Regions::default(),
            pieces: Regions::default(),
            wiped_on_fork: Regions::default(),
            file_backed: Regions::default(),
            has_closed_pages: false,
            has_files_as_anonymous: false,
            loading: true,
            has_shared_memory: false,
            file_mappings: 0,
            passed: passed::PassedPaths::default(),
            stubs: stubs::Stubs::default(),
            syscall_sites: syscall_sites::SyscallSites::default(),
            mailbox: mailbox::MailboxView::default(),
            meter,
        })
    }

    pub fn memory(&self) -> GuestMemory {
        GuestMemory::new(&self.arena, self.sandbox.key.number())
    }

    /// The size of the main stack's mapping, once the loader has made it.
    pub fn stack_size(&self) -> usize {
        self.regions.at(self.stack_top - 1).map_or(0, |region| region.range.len())
    }

    /// Whether the guest may change the mappings in `range`.
    pub fn is_guests_to_change(&self, range: &Range<usize>) -> bool {
        self.memory().holds(range.start, range.len())
            && self
                .regions
                .overlapping(range)
                .iter()
                .all(|region| region.backing != Backing::Pinned)
    }

    pub fn find_free(&self, size: usize, align: usize) -> Result<Range<usize>, Errno> {
        self.regions.find_free(&self.area, size, align).ok_or(libc::ENOMEM)
    }

    /// Whether a mapping without a fixed address may go to `range`.
    pub fn is_free(&self, range: &Range<usize>) -> bool {
        self.area.start <= range.start
            && range.end <= self.area.end
            && self.regions.overlapping(range).is_empty()
    }

    /// A place for a shared buffer, apart from all that a rewind has to put back.
    pub fn find_free_for_buffer(&self, size: usize) -> Result<Range<usize>, Errno> {
        let start = self.arena.range().start;
        self.regions
            .find_free(&(start + 181 * GIB..start + 244 * GIB), size, PAGE)
            .ok_or(libc::ENOMEM)
    }

    /// Takes addresses there for good, in which the guest can change no mapping.
    fn set_aside(&mut self, size: usize) -> Result<Range<usize>, Errno> {
        let range = self.find_free_for_buffer(size)?;
        self.regions.set(Region { backing: Backing::Pinned, ..Region::plain(range.clone()) });
        Ok(range)
    }

    fn set_protection(&self, range: &Range<usize>, protection: i32) -> Result<(), Errno> {
        self.arena.protect(range, protection, self.sandbox.key.number())
    }

    fn reserve_again(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        self.arena.clear(range)?;
        self.meter.as_ref().inspect(|meter| meter.unmapped(range));
        self.forget_mappings(range);
        Ok(())
    }

    /// Call it when the kernel's mappings in `range` have been replaced.
    fn forget_mappings(&mut self, range: &Range<usize>) {
        self.pieces.remove(range);
        self.wiped_on_fork.remove(range);
        self.move_file_backed(range, None);
    }

    /// Readies a mapping that is still empty and inaccessible.
    fn prepare_for_use(&self, range: &Range<usize>) -> Result<(), Errno> {
        if self.meter.as_ref().is_some_and(|meter| meter.needs_small_pages()) {
            // A kernel without huge pages does not know the advice.
            let _ = self.arena.advise(range, libc::MADV_NOHUGEPAGE);
        }
        // This finds out whether it is locked, in which case making it writable would fill it.
        self.drop_pages(range)
    }

    /// Gives the guest access to memory of its own.
    fn open(&self, range: &Range<usize>, protection: i32) -> Result<(), Errno> {
        if protection != libc::PROT_NONE {
            self.meter.as_ref().inspect(|meter| meter.opening(range));
        }
        self.set_protection(range, protection)
    }

    fn record_change(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        let tables = [&self.regions, &self.changed, &self.pieces, &self.wiped_on_fork];
        if tables.iter().any(|table| table.all().len() >= MOST_REGIONS) {
            return Err(libc::ENOMEM);
        }
        self.changed.add(range.clone());
        Ok(())
    }

    /// Maps zeros or a file at `range`, in place of what is there.
    pub fn map(
        &mut self,
        range: &Range<usize>,
        protection: i32,
        source: Option<FileSource>,
    ) -> Result<(), Errno> {
        self.record_change(range)?;
        // Fresh pages have key 0, so they stay inaccessible until they get the guest's.
        let mapped = match source {
            None if self.regions.overlapping(range).is_empty() => Ok(Backing::Anonymous),
            None => self.reserve_again(range).map(|()| Backing::Anonymous),
            Some(FileSource { descriptor, path, offset, shared }) => {
                self.file_mappings += 1;
                let backing = Backing::File {
                    path,
                    origin: range.start.wrapping_sub(offset),
                    shared,
                    serial: self.file_mappings,
                };
                self.arena.map_file(range, descriptor, offset, shared).map(|()| backing)
            }
        };
        let done = mapped.and_then(|backing| {
            self.regions.set(Region { range: range.clone(), protection: 0, backing });
            self.forget_mappings(range);
            self.prepare_for_use(range)?;
            if protection == 0 { Ok(()) } else { self.protect(range, protection) }
        });
        // A failed `mmap` can leave a hole.
        done.or_else(|errno| self.unmap(range).and(Err(errno)))
    }

    pub fn unmap(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        // Unmapping whole regions must work at the limit too: it is the way back below it.
        let splits = self
            .regions
            .at(range.start)
            .is_some_and(|region| region.range.start < range.start && range.end < region.range.end);
        if self.record_change(range).is_err() {
            if splits {
                return Err(libc::ENOMEM);
            }
            self.changed.add(self.arena.range());
        }
        self.reserve_again(range)?;
        self.regions.remove(range);
        Ok(())
    }

    pub fn protect(&mut self, range: &Range<usize>, protection: i32) -> Result<(), Errno> {
        if !self.regions.covers(range) {
            return Err(libc::ENOMEM);
        }
        self.record_change(range)?;
        for mut region in self.regions.within(range) {
            self.has_closed_pages |= protection == libc::PROT_NONE
                && region.protection != libc::PROT_NONE
                && region.backing == Backing::Anonymous;
            let apply = |space: &mut Self, region: &mut Region, protection: i32| {
                space.open(&region.range, protection)?;
                region.protection = protection;
                space.regions.set(region.clone());
                Ok::<(), Errno>(())
            };
            if protection & libc::PROT_EXEC == 0 {
                apply(self, &mut region, protection)?;
            } else if self.is_jit_code(&Region { protection, ..region.clone() }) {
                // It is no longer the code of its file, which is all that may be patched or named.
                if matches!(region.backing, Backing::File { shared: false, .. }) {
                    self.count_as_anonymous(&mut region)?;
                }
                apply(self, &mut region, protection)?;
            } else if region.protection & libc::PROT_EXEC == 0 {
                // Read-only first, so that no thread of the guest can change what has been scanned.
                apply(self, &mut region, libc::PROT_READ)?;
                self.check_code(&region)?;
                apply(self, &mut region, libc::PROT_READ | libc::PROT_EXEC)?;
            }
        }
        Ok(())
    }

    /// Drops the pages in `range`, so that they read as they did when they were mapped.
    pub fn discard_pages(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        for region in self.regions.within(range) {
            // That would undo the patches in code.
            if region.protection & libc::PROT_EXEC != 0 && !self.is_jit_code(&region) {
                return Err(libc::EINVAL);
            }
            // A rewind copies only writable pages back.
            if region.protection & libc::PROT_WRITE == 0 {
                self.record_change(&region.range)?;
            }
        }
        self.meter.as_ref().inspect(|meter| meter.discarded(range));
        self.drop_pages(range)?;
        self.zero_file_backed(range)
    }

    /// Frees what is behind the shared mappings in `range`.
    pub fn punch_holes(&self, range: &Range<usize>) -> Result<(), Errno> {
        self.regions.within(range).iter().try_for_each(|region| match region.backing {
            // The kernel would give another error for the snapshot's file.
            Backing::Anonymous => Err(libc::EINVAL),
            _ => self.arena.advise(&region.range, libc::MADV_REMOVE),
        })
    }

    /// It fails on locked memory. So it undoes the host's `mlockall`, which no worker inherits either.
    fn drop_pages(&self, range: &Range<usize>) -> Result<(), Errno> {
        self.meter.as_ref().inspect(|meter| meter.dropping(range));
        let attempt = || self.arena.advise(range, libc::MADV_DONTNEED);
        match attempt() {
            Err(libc::EINVAL) => self.arena.unlock().and_then(|()| attempt()),
            result => result,
        }
    }

    /// Moves the end of the heap if it can, and returns where it is.
    pub fn set_break(&mut self, wanted: usize) -> usize {
        if (self.heap_start..self.arena.range().end - GIB).contains(&wanted) {
            let (old, new) = (self.brk.next_multiple_of(PAGE), wanted.next_multiple_of(PAGE));
            let moved = match new.cmp(&old) {
                std::cmp::Ordering::Greater => self.map(&(old..new), READ_WRITE, None),
                std::cmp::Ordering::Less => self.unmap(&(new..old)),
                std::cmp::Ordering::Equal => Ok(()),
            };
            self.brk = if moved.is_ok() { wanted } else { self.brk };
        }
        self.brk
    }

    /// Maps the shared object that `memory` starts a second time, at `range` and under the guest's key.
    pub fn pin(
        &mut self,
        range: &Range<usize>,
        memory: &Mapping,
        writable: bool,
    ) -> Result<(), Errno> {
        let protection = if writable { READ_WRITE } else { libc::PROT_READ };
        let mapped = self
            .arena
            .map_view(range, memory)
            .and_then(|()| self.set_protection(range, protection));
        mapped.or_else(|errno| self.reserve_again(range).and(Err(errno)))?;
        self.regions.set(Region { range: range.clone(), protection, backing: Backing::Pinned });
        Ok(())
    }

    pub fn unpin(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        self.reserve_again(range)?;
        self.regions.remove(range);
        Ok(())
    }
}
