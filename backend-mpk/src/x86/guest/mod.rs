//! The code that runs in the guest's own copy of the program.

#[allow(unsafe_code)] // leaves through the gate, and takes over the mailbox
mod entry;
#[allow(unsafe_code)] // an unwind table in assembly
mod unwind;

pub use entry::{HAS_SNAPSHOT, enter_if_guest, resume_as_child};
pub use unwind::sandgate_unwind;
