//! Closes the host's copy of a file that a guest has had open too.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use crate::os::opening::Opening;
use crate::os::threads;

/// After this, the `close` goes on without its caller.
const PATIENCE: Duration = Duration::from_millis(20);

/// A guest can make the last `close` wait: it can keep a pipe locked for as long as it lives, and make
/// a socket linger for longer. So those two are closed on a thread of their own, if one can be started.
pub fn close_without_hanging(file: OwnedFd) {
    if Opening::of(file.as_fd()).is_ok_and(|it| matches!(it.kind, libc::S_IFIFO | libc::S_IFSOCK)) {
        let (closed, wait) = std::sync::mpsc::channel::<()>();
        let _ = threads::spawn_with_stack(c"sandgate close", 64 << 10, || drop((file, closed)));
        let _ = wait.recv_timeout(PATIENCE);
    }
}
