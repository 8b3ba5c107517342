//! Fetches the parts of a reply that a guest has left where they lie.

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::os::mapping::fill_block;
use sandgate_core::protocol::RunPlace;
use serde_fast::{MIN_ROW, Run};

use crate::backends::RunningGuest;

/// Copies a long run straight from the guest into the allocation that the result will own.
pub fn copy_run(guest: &mut RunningGuest, address: usize, len: usize, align: usize) -> Outcome<()> {
    if len > guest.mailbox.limit() - guest.parts.run_bytes {
        return Err(guest.mailbox.bad_run(len));
    }
    let mut is_allocated = false;
    // SAFETY: `to` has room for `len` bytes, and `copy_out` has filled it if it returns true.
    let run = unsafe {
        Run::filled_by(len, align, |to| {
            is_allocated = true;
            fill_block(to, len, |offset, count| {
                guest.instance.copy_out(address.wrapping_add(offset), to.add(offset), count)
            })
        })
    };
    let run = run.ok_or_else(|| {
        if !is_allocated {
            return no_memory();
        }
        unreadable(address, len)
    })?;
    guest.parts.runs.try_reserve(1).map_err(|_| no_memory())?;
    guest.parts.run_bytes += len;
    guest.parts.runs.push_back(run);
    Ok(())
}

/// Copies each run of the table of `count` places at `table`.
pub fn copy_table(
    guest: &mut RunningGuest,
    table: usize,
    count: usize,
    align: usize,
) -> Outcome<()> {
    const AT_ONCE: usize = 64;
    let mut places = [RunPlace::default(); AT_ONCE];
    for done in (0..count).step_by(AT_ONCE) {
        let places = &mut places[..AT_ONCE.min(count - done)];
        let (from, size) = (table.wrapping_add(done * size_of::<RunPlace>()), size_of_val(places));
        // SAFETY: `places` has `size` bytes, and any bytes are valid numbers.
        if !unsafe { guest.instance.copy_out(from, places.as_mut_ptr().cast(), size) } {
            return Err(unreadable(from, size));
        }
        for &[address, len] in &*places {
            // The message limit counts bytes, so each run must outweigh its bookkeeping.
            if len < MIN_ROW {
                return Err(Cause::bad_reply(format_args!("a row of only {len} bytes")));
            }
            copy_run(guest, address, len, align)?;
        }
    }
    Ok(())
}

#[cold]
fn no_memory() -> Box<Cause> {
    Cause::new(FaultKind::TooLarge, "the decoded value does not fit in memory")
}

#[cold]
fn unreadable(address: usize, len: usize) -> Box<Cause> {
    Cause::bad_reply(format_args!(
        "{len} bytes at {address:#x} are not the guest's readable memory"
    ))
}
