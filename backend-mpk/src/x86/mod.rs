//! The backend on x86-64.
//!
//! `gate` switches between host and guest, `signals` turns a guest's faults and system calls into
//! exits through the gate, and `monitor` serves those calls. `instance` ties them to one guest.
//!
//! Code in a folder named `guest` runs in a guest, and the rest in the host. Only the gate runs with
//! both sides' rights.

// The layers, lowest first.
mod abi;
mod guest;
mod machine_code;
mod sys;
#[allow(unsafe_code)] // reads and writes special registers
mod cpu;
#[allow(unsafe_code)] // changes this thread's rights
mod keys;
mod machine;
mod registers;
#[allow(unsafe_code)] // owns the block that GS points to
mod thread;
#[allow(unsafe_code)] // switches stacks and rights
mod gate;
#[allow(unsafe_code)] // follows pointers into the kernel's frame
mod signal_frame;
#[cfg(feature = "audit")]
mod audit;
mod signals;
mod sandbox;
mod memory;
mod loader;
mod domain;
mod monitor;
mod leftovers;
mod passing;
mod coverage;
#[allow(unsafe_code)] // enters the guest
mod instance;
#[allow(unsafe_code)] // plays a guest in a probe
mod selftest;
#[allow(unsafe_code)] // unmaps the arenas in a forked child
mod init;
mod required_calls;
mod host_checks;
mod backend;
#[cfg(feature = "audit")]
mod audited_backend;

#[cfg(feature = "audit")]
pub use audited_backend::start_audited;
pub use backend::start;
pub use guest::enter_if_guest;
