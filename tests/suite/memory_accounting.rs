//! What `memory_limit` counts, and what it does not.

use std::hint::black_box;
use std::sync::{Barrier, Mutex};
use std::time::Duration;
use std::{fs, thread};

use sandgate_fixtures::bugs;

use crate::harness::*;
use crate::probes::*;

const MIB: usize = 1 << 20;
/// The addresses that one page table serves.
const TABLE_SPAN: usize = 2 * MIB;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Makes the call long enough to be sampled.
fn linger() {
    thread::sleep(Duration::from_millis(20));
}

fn leak(mebibytes: usize) {
    assert!((0..mebibytes).all(|_| bugs::leak(MIB) != 0));
    linger();
}

fn read(address: usize) {
    // SAFETY: this runs only in a guest, where a bad address is a fault.
    black_box(unsafe { bugs::read_at(address) });
}

fn filled(len: usize) -> usize {
    let start = map(len, READ_WRITE).unwrap();
    // SAFETY: the mapping is new, writable and that long.
    unsafe { (start as *mut u8).write_bytes(1, len) };
    start
}

fn advise(start: usize, len: usize, advice: i32) {
    system_call(libc::SYS_madvise, &[start, len, advice as usize]).unwrap();
}

/// Allocates `mebibytes` in blocks that come from the heap, and frees them.
fn use_heap(mebibytes: usize) {
    let blocks: Vec<_> = (0..mebibytes * 32).map(|_| vec![1u8; MIB / 32]).collect();
    linger();
    black_box(blocks);
}

both_backends!(
    #[test]
    fn pages_that_were_only_read_do_not_count() {
        sandboxes!(SB.memory_limit(16 * MIB));
        let read_zeros = |len| {
            let start = map(len, READ_WRITE).unwrap();
            (start..start + len).step_by(page_size()).for_each(read);
            linger();
        };
        SB.call(read_zeros, 48 * MIB).unwrap();
    }

    #[test]
    fn a_file_counts_where_it_was_written_even_once_read_only() {
        const LEN: usize = 32 * MIB;
        let scratch = Scratch::new();
        fs::write(scratch.join("file"), vec![1; LEN]).unwrap();
        let sandbox = Sandbox::named("SB").backend(BACKEND).memory_limit(LEN / 2);
        let sandbox = leaked(sandbox.allow_read(granted(&scratch)));
        lease!(*sandbox);
        let touch = |(path, writes): (std::path::PathBuf, bool)| {
            let file = std::os::fd::IntoRawFd::into_raw_fd(fs::File::open(path).unwrap());
            let args =
                [0, LEN, libc::PROT_READ as usize, libc::MAP_PRIVATE as usize, file as usize];
            let start = system_call(libc::SYS_mmap, &args).unwrap();
            for part in (start..start + LEN).step_by(MIB) {
                let protect = |to: i32| system_call(libc::SYS_mprotect, &[part, MIB, to as usize]);
                protect(READ_WRITE).unwrap();
                (part..part + MIB).step_by(page_size()).for_each(read);
                if writes {
                    // SAFETY: this part of the new mapping has just been made writable.
                    unsafe { (part as *mut u8).write_bytes(2, MIB) };
                    protect(libc::PROT_READ).unwrap();
                }
            }
            linger();
        };
        let written = sandbox.call(touch, (scratch.join("file"), true));
        assert_eq!(kind_of(written), FaultKind::OutOfMemory);
        sandbox.call(touch, (scratch.join("file"), false)).unwrap();
    }

    #[test]
    fn memory_that_one_thread_freed_does_not_count_against_the_next() {
        sandboxes!(SB.memory_limit(32 * MIB));
        let in_turn = |mebibytes| {
            thread::spawn(move || use_heap(mebibytes)).join().unwrap();
            use_heap(mebibytes);
        };
        SB.call(in_turn, 20).unwrap();
    }

    #[test]
    fn what_many_live_threads_have_freed_does_not_add_up() {
        const THREADS: usize = 16;
        sandboxes!(SB.memory_limit(64 * MIB));
        let in_turn = |()| {
            let (turn, all_done) = (Mutex::new(()), Barrier::new(THREADS));
            thread::scope(|scope| {
                for _ in 0..THREADS {
                    let work = || {
                        drop(turn.lock().inspect(|_| use_heap(3)));
                        all_done.wait();
                    };
                    thread::Builder::new().stack_size(MIB / 4).spawn_scoped(scope, work).unwrap();
                }
            });
            use_heap(32);
        };
        SB.call(in_turn, ()).unwrap();
    }

    #[test]
    fn a_freed_heap_does_not_count_against_a_mapping() {
        sandboxes!(SB.memory_limit(32 * MIB));
        SB.call(use_heap, 20).unwrap();
        SB.call(|len| (filled(len), linger()).1, 20 * MIB).unwrap();
    }

    #[test]
    fn pages_that_an_allocator_frees_lazily_do_not_count() {
        sandboxes!(SB.memory_limit(16 * MIB));
        let fill_and_free = |len| {
            (0..4).for_each(|_| advise(filled(len), len, libc::MADV_FREE));
            linger();
        };
        SB.call(fill_and_free, 8 * MIB).unwrap();
    }
);

mod under_mpk {
    use super::*;

    const BACKEND: Backend = Backend::Mpk;

    /// Takes a page table for each page that it reads, and then has `release` give the page up.
    fn read_sparsely(tables: usize, release: fn(usize)) {
        let start = map(tables * TABLE_SPAN, libc::PROT_READ).unwrap();
        for page in (start..).step_by(TABLE_SPAN).take(tables) {
            read(page);
            release(page);
        }
        linger();
    }

    #[test]
    fn page_tables_count() {
        sandboxes!(SB.memory_limit(8 * MIB));
        let keep = |tables| read_sparsely(tables, |_| ());
        SB.call(keep, 100).unwrap();
        assert_eq!(kind_of(SB.call(keep, 3000)), FaultKind::OutOfMemory);
        SB.call(keep, 100).unwrap();
    }

    #[test]
    fn emptied_page_tables_count_but_not_against_the_next_guest() {
        sandboxes!(SB.memory_limit(8 * MIB));
        let discard = |tables| read_sparsely(tables, |at| advise(at, PAGE, libc::MADV_DONTNEED));
        let unmap =
            |tables| read_sparsely(tables, |at| _ = system_call(libc::SYS_munmap, &[at, PAGE]));
        assert_eq!(kind_of(SB.call(discard, 3000)), FaultKind::OutOfMemory);
        SB.call(leak, 2).unwrap();
        assert_eq!(kind_of(SB.call(unmap, 3000)), FaultKind::OutOfMemory);
        SB.call(leak, 2).unwrap();
    }

    /// Without the ioctl, a look at a reservation reads 8 bytes of the page map for each page.
    #[test]
    fn untouched_reservations_are_not_looked_at_for_each_call() {
        const RESERVED: usize = 4 << 30;
        alone!();
        sandboxes!(SB.memory_limit(64 * MIB));
        let bytes_read = || {
            let counts = fs::read_to_string("/proc/self/io").unwrap();
            counts.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
        };
        punish(&[libc::SYS_mincore]);
        refuse(&[libc::SYS_ioctl], libc::ENOTTY);
        let reserve = |()| (0..4).for_each(|_| _ = map(RESERVED / 4, READ_WRITE).unwrap());
        SB.call(reserve, ()).unwrap();
        let before = bytes_read();
        (0..10).for_each(|_| SB.call(|()| linger(), ()).unwrap());
        assert!(bytes_read() - before < 3 * RESERVED / PAGE * 8);
        assert_eq!(kind_of(SB.call(leak, 96)), FaultKind::OutOfMemory);
    }

    #[test]
    fn the_limit_needs_neither_a_free_descriptor_nor_mincore() {
        alone!();
        sandboxes!(SB.memory_limit(16 * MIB));
        punish(&[libc::SYS_mincore]);
        SB.warm_up().unwrap();
        let none = [0usize; 2];
        let args = [0, libc::RLIMIT_NOFILE as usize, none.as_ptr() as usize];
        system_call(libc::SYS_prlimit64, &args).unwrap();
        SB.call(leak, 4).unwrap();
        assert_eq!(kind_of(SB.call(leak, 32)), FaultKind::OutOfMemory);
        SB.call(leak, 4).unwrap();
    }

    /// As on kernels before 6.7.
    #[test]
    fn the_limit_works_without_the_page_maps_ioctl() {
        alone!();
        sandboxes!(SB.memory_limit(8 * MIB));
        refuse(&[libc::SYS_ioctl], libc::ENOTTY);
        let read_zeros = |len| {
            let start = map(len, READ_WRITE).unwrap();
            (start..start + len).step_by(page_size()).for_each(read);
            leak(2);
        };
        SB.call(read_zeros, 32 * MIB).unwrap();
        assert_eq!(kind_of(SB.call(leak, 16)), FaultKind::OutOfMemory);
        let sparse = SB.call(|tables| read_sparsely(tables, |_| ()), 3000);
        assert_eq!(kind_of(sparse), FaultKind::OutOfMemory);
    }

    #[test]
    fn a_guest_that_cannot_be_measured_does_not_run_on() {
        alone!();
        sandboxes!(SB.memory_limit(16 * MIB));
        refuse(&[libc::SYS_getrusage, libc::SYS_mincore], libc::EPERM);
        let fault = SB.call(leak, 32).unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Unavailable, "{fault}");
        assert_mentions(fault, "measure the guest's memory");
    }

    /// Such a process may not open its own page map.
    #[test]
    fn the_limit_works_in_a_host_that_has_dropped_its_privileges() {
        const NOBODY: u32 = 65534;
        alone!();
        sandboxes!(SB.memory_limit(8 * MIB));
        // SAFETY: neither call takes a pointer. Only root needs the first, and only root may.
        unsafe { [libc::setuid(NOBODY), libc::prctl(libc::PR_SET_DUMPABLE, 0)] };
        assert!(fs::File::open("/proc/self/pagemap").is_err());
        SB.call(leak, 2).unwrap();
        assert_eq!(kind_of(SB.call(leak, 16)), FaultKind::OutOfMemory);
        let sparse = SB.call(|tables| read_sparsely(tables, |_| ()), 3000);
        assert_eq!(kind_of(sparse), FaultKind::OutOfMemory);
        SB.call(leak, 2).unwrap();
    }
}
