//! Keeps a program with file capabilities from gaining them again as a fork server.

use nix::unistd::getuid;
use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::os::process::{auxiliary, is_privileged_start, is_set_id_start};
use sandgate_core::os::{image, seccomp};

/// Whether executing the program again could grant something, so that `no_new_privs` must come first.
/// Fails if such a start cannot work.
pub fn could_be_gained() -> Outcome<bool> {
    let unavailable = |text: &'static str| Err(Cause::new(FaultKind::Unavailable, text));
    if is_set_id_start() {
        return unavailable("a set-uid program cannot be executed again; use Start::Fork");
    }
    // Root's start is not a privileged one, but the next may be, as another user.
    let was_root = auxiliary(libc::AT_UID) == 0 && !getuid().is_root();
    let could = is_privileged_start() || was_root && has_file_capabilities();
    if could && image::is_library() {
        return unavailable(
            "the loader does not preload the library that holds sandgate into a program with file capabilities; use Start::Fork, or ambient capabilities",
        );
    }
    Ok(could)
}

/// If a filter hides that, the server finds out, and refuses to start.
fn has_file_capabilities() -> bool {
    let may_ask = seccomp::fatal_among([libc::SYS_getxattr]).is_ok_and(|fatal| fatal.is_empty());
    let size_only: &mut [u8] = &mut [];
    may_ask
        && rustix::fs::getxattr(image::running_program(), "security.capability", size_only).is_ok()
}
