//! The memory behind shared buffers, which only threads of the host use.

use std::io;

use crate::os::mapping::Mapping;

/// A grant has this much room for a buffer's length, which a 32-bit target can exceed.
const LARGEST: usize = usize::MAX >> 4;

/// The memory behind a shared buffer.
#[derive(Debug)]
pub struct SharedMemory(Mapping);

impl SharedMemory {
    /// At least `size` zeroed bytes.
    pub fn new(size: usize) -> io::Result<Self> {
        if size > LARGEST {
            return Err(io::Error::other(format!("this target allows at most {LARGEST}")));
        }
        Mapping::private(size.max(1)).map(Self)
    }

    /// The host's mapping.
    #[inline]
    pub fn view(&self) -> &Mapping {
        &self.0
    }
}
