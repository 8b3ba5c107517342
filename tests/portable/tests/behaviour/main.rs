//! What the library does on a target without backends. `closed` needs `SANDGATE_BACKEND` unset, and
//! `unprotected` needs it to be `none`.
#![cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]

mod support;
mod closed;
mod unprotected;

#[global_allocator]
static ALLOCATOR: sandgate::TrackingAllocator =
    sandgate::TrackingAllocator::new(std::alloc::System);
