//! The part of the suite that `.ci/arm` runs by default: what leans most on the processor, the
//! system calls' numbers and the size of a page.
#![cfg(target_arch = "aarch64")]
#![allow(dead_code, unused_imports, unused_macros)] // the helpers of the other modules

#[macro_use]
#[path = "suite/harness/mod.rs"]
mod harness;

#[path = "suite/probes.rs"]
mod probes;

#[path = "suite/aarch64.rs"]
mod aarch64;
#[path = "suite/faults.rs"]
mod faults;
#[path = "suite/host_filters.rs"]
mod host_filters;
#[path = "suite/mailbox_memory.rs"]
mod mailbox_memory;
#[path = "suite/shared_buffers.rs"]
mod shared_buffers;
#[path = "suite/transient.rs"]
mod transient;
