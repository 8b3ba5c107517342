//! To a library, a fresh guest looks like a forked process. Generators of random numbers rely on
//! each of these signs to know when to seed themselves again.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use crate::probes::*;

const MAP_DROPPABLE: i32 = 8;

/// What a library's constructor has noted and set up.
static FIRST_ID: AtomicU32 = AtomicU32::new(0);
static FORKS_SEEN: AtomicU32 = AtomicU32::new(0);
static WIPED: AtomicUsize = AtomicUsize::new(0);
static KEPT: AtomicUsize = AtomicUsize::new(0);
static DROPPABLE: AtomicUsize = AtomicUsize::new(0);
static SHARED: AtomicUsize = AtomicUsize::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    extern "C" fn in_child() {
        FORKS_SEEN.fetch_add(1, Relaxed);
    }
    if !sandgate_core::os::process::is_guest_image() {
        return;
    }
    FIRST_ID.store(std::process::id(), Relaxed);
    // SAFETY: the handler only changes an atomic.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    let marked_page = |kind: i32, advice: &[i32]| {
        let (rights, flags) = (libc::PROT_READ | libc::PROT_WRITE, kind | libc::MAP_ANONYMOUS);
        let args = [0, PAGE, rights as usize, flags as usize, usize::MAX];
        let Ok(page) = system_call(libc::SYS_mmap, &args) else { return 0 };
        for advice in advice {
            let _ = system_call(libc::SYS_madvise, &[page, PAGE, *advice as usize]);
        }
        // SAFETY: the page is new and writable.
        unsafe { (page as *mut u8).write(1) };
        page
    };
    let (wipe, keep) = (libc::MADV_WIPEONFORK, libc::MADV_KEEPONFORK);
    WIPED.store(marked_page(libc::MAP_PRIVATE, &[wipe]), Relaxed);
    KEPT.store(marked_page(libc::MAP_PRIVATE, &[wipe, keep]), Relaxed);
    DROPPABLE.store(marked_page(MAP_DROPPABLE, &[]), Relaxed);
    if std::env::var_os("CONSTRUCTOR_SHARES").is_some() {
        SHARED.store(marked_page(libc::MAP_SHARED, &[]), Relaxed);
    }
}

/// Marks the page, and returns whether it was marked. `None` if the kernel has no such pages.
fn mark(page: &AtomicUsize) -> Option<bool> {
    let page = page.load(Relaxed) as *mut u8;
    // SAFETY: the constructor has mapped the page for good.
    (!page.is_null()).then(|| unsafe { page.replace(1) } == 1)
}

both_backends!(
    #[test]
    fn each_has_a_process_id_of_its_own() {
        sandboxes!(SB.transient());
        let ids = |()| {
            assert_eq!(system_call(libc::SYS_gettid, &[]), Ok(std::process::id() as usize));
            [FIRST_ID.load(Relaxed), std::process::id()]
        };
        let seen: Vec<_> = (0..20).map(|_| SB.call(ids, ()).unwrap()).collect();
        assert!(seen.iter().all(|[first, own]| first != own), "{seen:?}");
        assert_eq!(seen.iter().map(|[_, own]| own).collect::<HashSet<_>>().len(), 20);
    }

    #[test]
    fn fork_handlers_run_once_in_each() {
        sandboxes!(SB);
        let seen = || SB.call(|()| (FORKS_SEEN.load(Relaxed), std::process::id()), ()).unwrap();
        // Often enough for `mpk` to rewrite the calls that this takes.
        for _ in 0..20 {
            let first = seen();
            assert_eq!((first.0, seen()), (1, first));
            SB.reset();
        }
    }

    #[test]
    fn memory_that_a_fork_wipes_is_wiped() {
        sandboxes!(SB);
        let marks = || SB.call(|()| [&WIPED, &KEPT, &DROPPABLE].map(mark), ()).unwrap();
        for _ in 0..3 {
            let [wiped, kept, droppable] = marks();
            assert_eq!([wiped, kept], [Some(false), Some(true)]);
            assert_ne!(droppable, Some(true));
            assert_eq!(marks()[0], Some(true));
            SB.reset();
        }
    }

    #[test]
    fn a_guest_still_cannot_fork() {
        sandboxes!(SB.transient());
        // SAFETY: a child, if there were one, would be a copy of a guest with one thread.
        let fork = |()| unsafe { libc::fork() };
        assert_eq!([SB.call(fork, ()).unwrap(), SB.call(fork, ()).unwrap()], [-1, -1]);
    }
);

#[test]
fn no_snapshot_carries_a_constructors_shared_memory_to_the_next_guest() {
    const BACKEND: sandgate::Backend = sandgate::Backend::Mpk;
    sandboxes!(SB.transient().env(&[("CONSTRUCTOR_SHARES", "1")]));
    // SAFETY: the constructor has mapped the page for good.
    let overwrite = |()| unsafe { (SHARED.load(Relaxed) as *mut u8).replace(7) };
    assert_eq!([(); 3].map(|()| SB.call(overwrite, ()).unwrap()), [1; 3]);
}
