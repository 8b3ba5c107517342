//! More instances than the address space has arenas for.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use sandgate::Callback;

use crate::harness::*;

const CALLERS: usize = 8;

/// Runs `meanwhile` in a call, and returns the guest's process id.
#[sandboxed(in = sandbox)]
fn during(sandbox: &Sandbox, meanwhile: Callback<'_, (), ()>) -> Result<u32, Fault> {
    meanwhile.call(());
    Ok(std::process::id())
}

/// Has many threads call at once, until each is in a call or in the queue. Returns how many guests
/// have served them.
fn guests_for_a_crowd(sandbox: &Sandbox) -> usize {
    let (inside, at_once) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let wait_for_the_others = |()| {
        inside.fetch_add(1, SeqCst);
        wait_until("all have come", || {
            let (inside, stats) = (inside.load(SeqCst), sandbox.stats());
            if inside + stats.queued == CALLERS && stats.busy == inside {
                _ = at_once.compare_exchange(0, inside, SeqCst, SeqCst);
            }
            at_once.load(SeqCst) != 0
        });
    };
    let guests: BTreeSet<u32> = thread::scope(|scope| {
        let call = || during(sandbox, Callback::new(&mut { wait_for_the_others })).unwrap();
        [(); CALLERS].map(|()| scope.spawn(call)).map(|caller| caller.join().unwrap()).into()
    });
    assert_eq!(guests.len(), at_once.into_inner());
    guests.len()
}

mod on_process {
    use super::*;

    const BACKEND: Backend = Backend::Process;

    #[test]
    fn every_caller_gets_a_guest() {
        sandboxes!(SB.instances(4096));
        assert_eq!(guests_for_a_crowd(&SB), CALLERS);
    }
}

#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
mod on_mpk {
    use std::time::Duration;

    use super::*;
    use crate::observing::assert_events;

    const BACKEND: Backend = Backend::Mpk;
    const ARENA: usize = 256 << 30;
    /// Two arenas that any guest may have. With the one that is set aside for it, a sandbox gets three.
    const COMMON: [usize; 2] = [100, 101];

    /// Maps a page in each other arena but those that are set aside, which is quicker than filling them.
    fn leave_few_arenas() {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        for index in (20..512).filter(|index| !COMMON.contains(index)) {
            // SAFETY: the flag makes the call fail rather than replace anything.
            unsafe { libc::mmap((index * ARENA) as *mut _, 4096, libc::PROT_NONE, flags, -1, 0) };
        }
    }

    fn limit_address_space(bytes: usize) {
        let limit = libc::rlimit { rlim_cur: bytes as u64, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the limit is live.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
    }

    #[test]
    fn callers_queue_for_the_guests_that_have_room_until_there_is_more() {
        alone!();
        sandboxes!(SB.instances(4096), OTHER.instances(4096).deadline(Duration::from_secs(200)));
        leave_few_arenas();
        assert_events(
            || assert_eq!([guests_for_a_crowd(&SB), guests_for_a_crowd(&SB)], [3, 3]),
            &[&["WARN", "no room for more instances", "SB", "every such range is in use"]],
        );
        assert_mentions(SB.report(), "callers wait for those that have started, now 3");
        assert_eq!(SB.stats().faults, 0);

        assert_eq!(guests_for_a_crowd(&OTHER), 1);
        SB.shutdown();
        assert_eq!(guests_for_a_crowd(&OTHER), 3);
    }

    #[test]
    fn what_cannot_wait_is_told_why() {
        alone!();
        sandboxes!(SB.instances(4096), FULL.instances(2).max_queue(0));
        leave_few_arenas();
        SB.warm_up().unwrap();
        assert_eq!(SB.stats().idle, 3);
        let fault = SB.session().map(drop).unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Unavailable);
        assert_mentions(fault, "keep fewer mpk guests at once, or use the process backend");

        fn nest(sandbox: &Sandbox, kinds: &mut Vec<Option<FaultKind>>) {
            let result = during(sandbox, Callback::new(&mut |()| nest(sandbox, kinds)));
            kinds.push(result.err().map(|fault| fault.kind()));
        }
        let mut kinds = Vec::new();
        nest(&SB, &mut kinds);
        nest(&FULL, &mut kinds);
        assert_eq!(
            kinds,
            [Some(FaultKind::Reentrant), None, None, None, Some(FaultKind::Busy), None]
        );
    }

    #[test]
    fn a_call_does_not_wait_for_a_guest_that_its_own_thread_holds() {
        alone!();
        sandboxes!(SB.instances(2));
        limit_address_space(ARENA + (48 << 30));
        let session = SB.session().unwrap();
        assert_eq!(kind_of(SB.call(drop, ())), FaultKind::Unavailable);
        drop(session);

        #[cfg(feature = "async")]
        {
            #[sandboxed(in = sandbox)]
            async fn nothing(sandbox: &Sandbox) -> Result<(), Fault> {
                Ok(())
            }
            SB.shutdown();
            SB.warm_up().unwrap();
            let mut reenter = |()| {
                let inner = sandgate::__private::block_on(nothing(&SB));
                assert_eq!(kind_of(inner), FaultKind::Reentrant);
            };
            during(&SB, Callback::new(&mut reenter)).unwrap();
        }
    }

    #[test]
    fn the_host_keeps_part_of_a_limit_on_its_address_space() {
        alone!();
        sandboxes!(SB.instances(4096));
        // A third arena would fit, and leave the host less than this.
        let spare = 48 << 30;
        limit_address_space(3 * ARENA + spare);
        assert_eq!(guests_for_a_crowd(&SB), 2);
        assert!(sandgate_core::os::mapping::Mapping::private(spare).is_ok());

        // With no guest to wait for, each caller learns why.
        SB.shutdown();
        limit_address_space(spare);
        thread::scope(|scope| {
            for _ in 0..CALLERS {
                scope.spawn(|| assert_mentions(SB.call(drop, ()).unwrap_err(), "leave no room"));
            }
        });
    }
}
