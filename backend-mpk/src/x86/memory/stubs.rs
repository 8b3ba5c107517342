//! Patches a guest's code, and keeps the stubs that patches lead to.

use std::ops::Range;

use sandgate_core::os::Errno;
use sandgate_core::os::mapping::READ_WRITE;

use super::AddressSpace;
use super::regions::{Backing, Region};
use crate::elf::PAGE;
use crate::x86::machine_code::{CHECKED_XRSTOR, find_gadgets};

const STUB_ROOM: usize = 4 * PAGE;
pub const STUB_SIZE: usize = 64;

/// Pages near the libraries, for the code that patches lead to.
#[derive(Default)]
pub struct Stubs {
    pages: Range<usize>,
    free: Range<usize>,
    checked_xrstor: Option<usize>,
}

impl Stubs {
    pub fn pages(&self) -> Range<usize> {
        self.pages.clone()
    }
}

impl AddressSpace {
    /// Overwrites code that no thread is running, unless the new bytes would form a gadget with
    /// their neighbours. The pages end up with `protection`.
    pub(super) fn patch(&mut self, address: usize, bytes: &[u8], protection: i32) -> Option<()> {
        self.patch_all(&[(address, bytes)], protection).is_empty().then_some(())
    }

    /// The same for patches in rising order, with one change of protection for all that start in a
    /// page. Returns the addresses of those that have failed.
    pub(super) fn patch_all(
        &mut self,
        patches: &[(usize, impl AsRef<[u8]>)],
        protection: i32,
    ) -> Vec<usize> {
        let mut failed = Vec::new();
        for group in patches.chunk_by(|a, b| a.0 / PAGE == b.0 / PAGE) {
            let ((first, _), (last, bytes)) = (&group[0], &group[group.len() - 1]);
            let pages = first / PAGE * PAGE..(last + bytes.as_ref().len()).next_multiple_of(PAGE);
            let is_open = self.set_protection(&pages, READ_WRITE).is_ok();
            let refused = |(at, bytes): &&(usize, _)| {
                !is_open || self.write_code(*at, AsRef::as_ref(bytes)).is_none()
            };
            let mut refused: Vec<_> = group.iter().filter(refused).collect();
            if self.set_protection(&pages, protection).is_err() {
                refused = group.iter().collect();
            }
            failed.extend(refused.iter().map(|(at, _)| at));
        }
        failed
    }

    fn write_code(&self, address: usize, bytes: &[u8]) -> Option<()> {
        let mut after = vec![0; bytes.len() + 4];
        self.memory().read(address - 2, &mut after).ok()?;
        after[2..][..bytes.len()].copy_from_slice(bytes);
        if bytes != CHECKED_XRSTOR && !find_gadgets(&after).is_empty() {
            return None;
        }
        self.memory().write(address, bytes).ok()
    }

    /// The one stub that is called in place of each of the loader's `xrstor`.
    pub(super) fn checked_xrstor(&mut self) -> Option<usize> {
        if self.stubs.checked_xrstor.is_none() {
            self.stubs.checked_xrstor = self.add_stub(|_| Some(CHECKED_XRSTOR.to_vec()));
        }
        self.stubs.checked_xrstor
    }

    /// Sets the stubs' pages aside. Call it first, so that the libraries land within a jump's reach.
    pub fn reserve_stubs(&mut self) -> Result<(), Errno> {
        let range = self.find_free(STUB_ROOM, PAGE)?;
        let protection = libc::PROT_READ | libc::PROT_EXEC;
        self.set_protection(&range, protection)?;
        let free = range.start + STUB_SIZE..range.end - STUB_SIZE;
        self.stubs = Stubs { pages: range.clone(), free, checked_xrstor: None };
        self.regions.set(Region { range, protection, backing: Backing::Pinned });
        Ok(())
    }

    /// Adds the stub that `assemble` makes for a given address, and returns that address.
    pub(super) fn add_stub(
        &mut self,
        assemble: impl FnOnce(usize) -> Option<Vec<u8>>,
    ) -> Option<usize> {
        let address = Some(self.stubs.free.start).filter(|_| !self.stubs.free.is_empty())?;
        self.patch(address, &assemble(address)?, libc::PROT_READ | libc::PROT_EXEC)?;
        self.stubs.free.start += STUB_SIZE;
        Some(address)
    }
}
