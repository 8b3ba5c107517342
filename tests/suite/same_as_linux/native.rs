//! The plain process that a guest is compared with.

use std::path::Path;
use std::{fs, panic};

use super::sequence::{self, Step};
use crate::harness::{Child, Scratch};

/// Makes permissions count for root too, in this thread and in all that it starts.
pub fn drop_capabilities() {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, none) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: this version of `capset` reads a header of two words and six words of sets.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::syscall(libc::SYS_capset, &mut header, &none), 0);
    }
}

/// Runs the steps in a new process. A fork of this one would not do: once `mpk` has started, it
/// stands between the host and `sigaction`.
pub fn run(home: &Path, steps: &[Step]) -> Vec<String> {
    let scratch = Scratch::new();
    let exchange = scratch.join("exchange");
    fs::write(&exchange, serde_fast::to_vec(&(home, steps)).unwrap()).unwrap();
    Child::this_test().case(exchange.to_str().unwrap()).run().assert_passed();
    serde_fast::from_slice(&fs::read(exchange).unwrap()).unwrap()
}

/// In the process that [`run`] has started, replaces the steps in the file by their outcomes.
pub fn serve(exchange: &str) {
    let job = serde_fast::from_slice(&fs::read(exchange).unwrap()).unwrap();
    let mut status = 0;
    // A fork has one thread, like a guest, so no other can take a signal.
    // SAFETY: the only other thread waits for this test, and holds no lock. The child never returns,
    // so nothing uses the descriptors that it closes.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let ended = panic::catch_unwind(|| {
                assert_eq!(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL), 0);
                assert_eq!(libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0), 0);
                fs::write(exchange, serde_fast::to_vec(&sequence::run(job)).unwrap()).unwrap();
            });
            libc::_exit(ended.is_err().into());
        }
        assert!(child > 0 && libc::waitpid(child, &mut status, 0) == child);
    }
    assert_eq!(status, 0, "the plain process failed");
}
