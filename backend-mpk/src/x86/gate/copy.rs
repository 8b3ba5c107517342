//! The host's access to a guest's memory.

use bytemuck::Pod;
use sandgate_core::os::Errno;

use super::assembly::sandgate_copy;
use crate::x86::keys;
use crate::x86::sys::arena::{self, Arena};
use crate::x86::thread::{self, ThreadBlock};

/// Copies to and from a guest's memory, whatever it has done with it.
#[derive(Clone, Copy)]
pub struct GuestMemory {
    start: usize,
    key_bits: u32,
}

impl GuestMemory {
    pub fn new(arena: &Arena, key: u32) -> Self {
        Self { start: arena.range().start, key_bits: keys::bits_of(key) }
    }

    /// Whether `len` bytes at `address` lie in the guest's arena.
    #[inline]
    pub fn holds(&self, address: usize, len: usize) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset < arena::SPAN && len <= arena::SPAN - offset
    }

    /// Returns false if the bytes are not the guest's, or if a page faults.
    ///
    /// # Safety
    /// `to` must be writable for `len` bytes.
    #[inline]
    pub unsafe fn read_raw(&self, _: &ThreadBlock, from: usize, to: *mut u8, len: usize) -> bool {
        // SAFETY: the block shows that this thread is prepared, the source lies in the arena, and
        // the caller vouches for the destination.
        self.holds(from, len) && unsafe { sandgate_copy(from as *const u8, to, len, self.key_bits) }
    }

    pub fn read(&self, address: usize, bytes: &mut [u8]) -> Result<(), Errno> {
        // SAFETY: the slice is writable.
        let done = thread::existing().is_some_and(|block| unsafe {
            self.read_raw(block, address, bytes.as_mut_ptr(), bytes.len())
        });
        if done { Ok(()) } else { Err(libc::EFAULT) }
    }

    pub fn write(&self, address: usize, bytes: &[u8]) -> Result<(), Errno> {
        // SAFETY: the block shows that this thread is prepared, the destination has been found to
        // lie in the arena, and the slice is readable.
        let copy = |_: &ThreadBlock| unsafe {
            sandgate_copy(bytes.as_ptr(), address as *mut u8, bytes.len(), self.key_bits)
        };
        if self.holds(address, bytes.len()) && thread::existing().is_some_and(copy) {
            Ok(())
        } else {
            Err(libc::EFAULT)
        }
    }

    /// Copies between two places in the guest that do not overlap.
    pub fn copy(&self, from: usize, to: usize, len: usize) -> Result<(), Errno> {
        // SAFETY: the block shows that this thread is prepared, and both places have been found to
        // lie in the arena.
        let copy = |_: &ThreadBlock| unsafe {
            sandgate_copy(from as *const u8, to as *mut u8, len, self.key_bits)
        };
        let is_inside = self.holds(from, len) && self.holds(to, len);
        if is_inside && thread::existing().is_some_and(copy) { Ok(()) } else { Err(libc::EFAULT) }
    }

    pub fn read_value<T: Pod>(&self, address: usize) -> Result<T, Errno> {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    pub fn write_value<T: Pod>(&self, address: usize, value: &T) -> Result<(), Errno> {
        self.write(address, bytemuck::bytes_of(value))
    }
}
