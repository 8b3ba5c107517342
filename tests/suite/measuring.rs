//! A memory limit holds wherever the guest's memory is hard to see.

use std::fs::File;
use std::time::Duration;
use std::{process, thread};

use sandgate_fixtures::bugs;

use crate::harness::*;
use crate::privileges::{NOBODY, become_user, own_mounts};
use crate::probes::*;

const MIB: usize = 1 << 20;

#[track_caller]
fn assert_is_limited(sandbox: &'static Sandbox) {
    let leak = |mebibytes| (0..mebibytes).all(|_| bugs::leak(MIB) != 0);
    assert!(sandbox.call(leak, 4).unwrap());
    assert_eq!(kind_of(sandbox.call(leak, 64)), FaultKind::OutOfMemory);
}

both_backends!(
    #[test]
    fn the_limit_holds_while_the_host_has_no_free_descriptor() {
        alone!();
        sandboxes!(SB.memory_limit(16 * MIB));
        assert_works(&SB);
        let (resource, limit) = (libc::RLIMIT_NOFILE as usize, [64u64; 2]);
        system_call(libc::SYS_prlimit64, &[0, resource, limit.as_ptr() as usize]).unwrap();
        let _hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        assert_is_limited(&SB);
    }

    #[test]
    fn the_peak_follows_a_rise_in_huge_pages() {
        // They take few page faults, and other tests' would make up for that.
        alone!();
        sandboxes!(SB.memory_limit(4096 * MIB));
        let fill = |size: usize| {
            let start = map(size + 2 * MIB, libc::PROT_READ | libc::PROT_WRITE).unwrap();
            let start = start.next_multiple_of(2 * MIB);
            _ = system_call(libc::SYS_madvise, &[start, size, libc::MADV_HUGEPAGE as usize]);
            // SAFETY: the bytes are in the new, writable mapping.
            unsafe { (start as *mut u8).write_bytes(1, size) };
            // A shorter call is not sampled when it ends.
            thread::sleep(Duration::from_millis(1));
        };
        let assert_peak_is_near = |size: usize| {
            let peak = SB.stats().peak_memory.unwrap();
            assert!(peak >= size / 8 * 7, "{peak} of {size}");
        };
        SB.call(fill, 8 * MIB).unwrap();
        SB.call(fill, 24 * MIB).unwrap();
        assert_peak_is_near(32 * MIB);
        SB.reset();
        SB.call(fill, 64 * MIB).unwrap();
        assert_peak_is_near(64 * MIB);
    }

    #[test]
    fn the_limit_holds_where_proc_hides_other_processes() {
        alone!();
        if !own_mounts() {
            return;
        }
        let [kind, place, options] =
            [c"proc", c"/proc", c"hidepid=2"].map(|text| text.as_ptr() as usize);
        system_call(libc::SYS_mount, &[kind, place, kind, 0, options]).unwrap();
        if !become_user(NOBODY) {
            return;
        }
        sandboxes!(SB.memory_limit(16 * MIB));
        assert_is_limited(&SB);
    }
);

mod on_process_only {
    use super::*;

    const BACKEND: Backend = Backend::Process;

    #[test]
    fn page_tables_count() {
        sandboxes!(SB.memory_limit(4 * MIB));
        // Each read maps the shared page of zeros, and takes a page of page table.
        let read_sparsely = |tables: usize| {
            let span = page_size() / size_of::<usize>() * page_size();
            let size = tables * span;
            let start = map(size, libc::PROT_READ).unwrap();
            _ = system_call(libc::SYS_madvise, &[start, size, libc::MADV_NOHUGEPAGE as usize]);
            for address in (start..start + size).step_by(span) {
                // SAFETY: the address is in the new, readable mapping.
                unsafe { (address as *const u8).read_volatile() };
            }
        };
        SB.call(read_sparsely, 16).unwrap();
        assert_eq!(kind_of(SB.call(read_sparsely, 16 * MIB / page_size())), FaultKind::OutOfMemory);
    }

    #[test]
    fn a_sample_of_a_dead_worker_does_not_hide_why_it_died() {
        sandboxes!(SB.memory_limit(64 * MIB));
        // The host finds such a death only when it next looks, many samples later.
        let exit_unannounced = |()| {
            let mark = sandgate_core::os::syscall::MARK as usize;
            system_call(libc::SYS_exit_group, &[7, 0, 0, 0, 0, mark])
        };
        for _ in 0..5 {
            assert_eq!(SB.call(exit_unannounced, ()).unwrap_err().exit_code(), Some(7));
        }
    }

    #[test]
    fn a_worker_cannot_hide_its_memory_by_ending_its_main_thread() {
        sandboxes!(SB.memory_limit(16 * MIB));
        let worker = SB.call(|()| process::id(), ()).unwrap();
        let hide = |()| {
            thread::spawn(|| {
                bugs::leak(48 * MIB);
                loop {
                    thread::park();
                }
            });
            system_call(libc::SYS_exit, &[0, 0, 0, 0, 0, sandgate_core::os::syscall::MARK as usize])
        };
        SB.call(hide, ()).unwrap_err();
        assert!(!is_running(worker));
    }
}
