//! This process, which is always the host.

pub use super::system::{at_exit, at_fork, is_privileged_start};

#[inline]
pub fn is_guest_image() -> bool {
    false
}

pub fn exit_now(code: i32) -> ! {
    std::process::exit(code)
}
