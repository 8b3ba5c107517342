//! The start of a server for which the program was executed again. Every start of the program
//! comes here, to find out whether it is one.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;

use sandgate_core::guest::entry::Startup;
use sandgate_core::os::image;
use sandgate_core::os::process::{
    become_guest_image, exit_now, is_privileged_start, is_set_id_start, is_user_with_capabilities,
};

use super::{handshake, stdio};
use crate::protocol::server::SERVER_SOCKET_VARIABLE;
use crate::sys::descriptor;

/// Serves as a fork server if this copy of the program was started as one, and returns otherwise.
///
/// # Safety
/// Call it only from the `.init_array` hook that `startup` describes.
pub unsafe fn enter_if_server(startup: Startup) {
    let Some(number) = inherited_socket() else { return };
    // Several parts of a program may each have a copy of sandgate, and libraries' hooks run first.
    if image::is_library() && !image::is_last_preloaded() {
        return;
    }
    // The variable comes from whoever started the program, so it must not steer one that has more
    // rights than they have. Nor may `main` run twice, as it would if a host that has dropped its
    // rights got them back here.
    if may_have_gained_rights() {
        exit_now(1)
    }
    // A constructor's own descriptors are close-on-exec, as a rule; inherited ones cannot be.
    let is_inherited =
        |other: &RawFd| *other > 2 && *other != number && descriptor::is_inheritable(*other);
    // SAFETY: the host passed the socket to this hook alone, and nothing here owns a descriptor
    // that came through `execve`. Before `main`, nothing else reads the environment. This is the
    // hook, and it never returns from here.
    unsafe {
        let socket = UnixStream::from_raw_fd(number);
        std::env::remove_var(SERVER_SOCKET_VARIABLE);
        let closed = descriptor::list_open().map(|open| {
            open.into_iter()
                .filter(is_inherited)
                .for_each(|other| drop(OwnedFd::from_raw_fd(other)))
        });
        become_guest_image();
        stdio::fill_stdio();
        handshake::run_server(socket, || closed.map(|()| startup.run_remaining_constructors()))
    }
}

/// The kernel calls a start privileged for a file's capabilities even if it has granted none, as it
/// does under `no_new_privs`. SELinux may change the domain even then.
fn may_have_gained_rights() -> bool {
    let domain = |when| std::fs::read(format!("/proc/self/attr/{when}"));
    let is_in_new_domain = || match domain("prev") {
        Ok(old) => domain("current").ok() != Some(old),
        // These say that there is no such module, or no earlier domain.
        Err(error) => !matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOENT)),
    };
    // A library's constructor may have set `no_new_privs` after the gain.
    is_privileged_start()
        && (is_set_id_start()
            || rustix::thread::no_new_privs() != Ok(true)
            || is_user_with_capabilities()
            || is_in_new_domain())
}

/// The number in the marker variable, if a socket is open there.
fn inherited_socket() -> Option<RawFd> {
    let number: RawFd = std::env::var(SERVER_SOCKET_VARIABLE).ok()?.parse().ok()?;
    let file = std::fs::metadata(format!("/proc/self/fd/{number}")).ok()?;
    file.file_type().is_socket().then_some(number)
}
