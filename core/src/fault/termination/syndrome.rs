//! What an aarch64 processor says about a fault. Linux passes it on in a record of the signal frame.

use super::Access;

/// The size of `__reserved`, the last field of an `mcontext_t`, which `libc` keeps private.
const RECORDS_SIZE: usize = 4096;
/// The tag of an `esr_context`.
const ESR_MAGIC: u32 = 0x4553_5201;

// Exception classes.
const INSTRUCTION_ABORT: u64 = 0x20;
const MISALIGNED_PC: u64 = 0x22;
const DATA_ABORT: u64 = 0x24;

const CLASS_SHIFT: u32 = 26;
const CLASS_MASK: u64 = 0x3f;
const WRITE: u64 = 1 << 6;
/// Such an instruction also sets [`WRITE`], though it needs only the right to read.
const CACHE_MAINTENANCE: u64 = 1 << 8;

/// The kind of the thread's last access that faulted.
pub fn access(context: &libc::mcontext_t) -> Access {
    // SAFETY: the bytes lie within `context`, and are an array of integers with no padding after it.
    let records = unsafe { &*(&raw const *context).add(1).cast::<[u8; RECORDS_SIZE]>().sub(1) };
    let Some(syndrome) = find_syndrome(records) else { return Access::Unknown };
    match syndrome >> CLASS_SHIFT & CLASS_MASK {
        INSTRUCTION_ABORT | MISALIGNED_PC => Access::Execute,
        DATA_ABORT if syndrome & (WRITE | CACHE_MAINTENANCE) == WRITE => Access::Write,
        DATA_ABORT => Access::Read,
        _ => Access::Unknown,
    }
}

/// Each record starts with its tag and its size, and the last has the size 0. This one comes before
/// the large ones, which may go on outside the `mcontext_t`.
fn find_syndrome(mut records: &[u8]) -> Option<u64> {
    loop {
        let (tag, rest) = records.split_first_chunk()?;
        let (size, body) = rest.split_first_chunk()?;
        match (u32::from_ne_bytes(*tag), u32::from_ne_bytes(*size)) {
            (_, 0) => return None,
            (ESR_MAGIC, _) => return body.first_chunk().copied().map(u64::from_ne_bytes),
            (_, size) => records = records.get(size as usize..)?,
        }
    }
}
