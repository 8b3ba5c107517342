//! Waits for descriptors. These calls may set `errno`.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use sandgate_core::os::syscall;

/// Waits for any of the events, an error or a hang-up, and says which descriptors have one.
/// A signal ends the wait early.
pub fn ready<const N: usize>(
    sources: [(BorrowedFd<'_>, PollFlags); N],
    timeout: Duration,
) -> [bool; N] {
    let mut polled = sources.map(|(descriptor, events)| PollFd::new(descriptor, events));
    match poll(&mut polled, PollTimeout::try_from(timeout).unwrap_or(PollTimeout::NONE)) {
        Err(nix::Error::EINVAL) => select(sources, timeout),
        _ => polled.map(has_event),
    }
}

/// Waits for input, an error or a hang-up with no timeout. A signal ends the wait early.
pub fn wait_for_input<'a>(sources: impl Iterator<Item = BorrowedFd<'a>>) -> Vec<bool> {
    let mut polled = Vec::from_iter(sources.map(|source| PollFd::new(source, PollFlags::POLLIN)));
    let _ = poll(&mut polled, PollTimeout::NONE);
    polled.into_iter().map(has_event).collect()
}

pub fn is_readable(descriptor: BorrowedFd<'_>, timeout: Duration) -> bool {
    ready([(descriptor, PollFlags::POLLIN)], timeout) == [true]
}

/// An event that nix does not know counts too.
fn has_event(polled: PollFd<'_>) -> bool {
    polled.any().unwrap_or(true)
}

/// For a host that has lowered `RLIMIT_NOFILE` below `N`, which `poll` refuses. It misses a hang-up
/// where no event is asked for. nix's sets end at descriptor 1023.
fn select<const N: usize>(
    sources: [(BorrowedFd<'_>, PollFlags); N],
    timeout: Duration,
) -> [bool; N] {
    let sources = sources.map(|(descriptor, events)| (descriptor.as_raw_fd() as usize, events));
    let count = sources.iter().map(|(fd, _)| fd + 1).max().unwrap_or(0);
    let mut sets = [PollFlags::POLLIN, PollFlags::POLLOUT].map(|event| {
        let mut set = vec![0u64; count.div_ceil(64)];
        let wanted = sources.iter().filter(|(_, events)| events.contains(event));
        wanted.for_each(|(fd, _)| set[fd / 64] |= 1 << (fd % 64));
        set
    });
    let [reading, writing] = sets.each_mut().map(|set| set.as_mut_ptr() as usize);
    let mut time = [timeout.as_secs(), timeout.subsec_nanos().into()];
    let args = [count, reading, writing, 0, time.as_mut_ptr() as usize, 0];
    // SAFETY: each set has `count` bits, and `time` is laid out as a `timespec`.
    let is_interrupted = unsafe { syscall::plain(libc::SYS_pselect6, args) } == Err(libc::EINTR);
    // Another error, such as a closed descriptor, leaves the sets full. The next use then meets it.
    let is_set = |fd: usize| sets.iter().any(|set| set[fd / 64] & 1 << (fd % 64) != 0);
    sources.map(|(fd, _)| !is_interrupted && is_set(fd))
}
