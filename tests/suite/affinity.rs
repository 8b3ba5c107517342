//! Which CPUs a guest and sandgate's own threads may use, in hosts that pin threads or are confined.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, io, mem, process, thread};

use sandgate::Start;

use crate::harness::*;

type Cpus = BTreeSet<usize>;

/// Those of a thread or a process, or with 0 of the calling thread.
fn cpus_of(id: u32) -> Cpus {
    cpus_unless_ended(id).unwrap()
}

fn cpus_unless_ended(id: u32) -> Option<Cpus> {
    // SAFETY: zeros are an empty set, the size is the set's, and the indices are inside it.
    unsafe {
        let mut set = mem::zeroed();
        let exists = is_found(libc::sched_getaffinity(id as i32, size_of_val(&set), &mut set));
        let cpus = (0..libc::CPU_SETSIZE as usize).filter(|cpu| libc::CPU_ISSET(*cpu, &set));
        exists.then(|| cpus.collect())
    }
}

/// A thread may end after it has been listed. No other failure is expected.
fn is_found(result: i32) -> bool {
    let error = io::Error::last_os_error();
    assert!(result == 0 || error.raw_os_error() == Some(libc::ESRCH), "{error}");
    result == 0
}

fn pin(id: u32, cpu: usize) {
    assert!(pin_unless_ended(id, cpu));
}

fn pin_unless_ended(id: u32, cpu: usize) -> bool {
    // SAFETY: zeros are an empty set, `CPU_SET` checks its index, and the size is the set's.
    unsafe {
        let mut set = mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        is_found(libc::sched_setaffinity(id as i32, size_of_val(&set), &set))
    }
}

fn threads_of(process: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
    threads.map(|it| it.unwrap().file_name().to_str().unwrap().parse().unwrap()).collect()
}

/// The first and the last of this thread's CPUs, if it has two.
fn two_cpus() -> Option<[usize; 2]> {
    let mut all = cpus_of(0);
    Some([all.pop_first()?, all.pop_last()?])
}

fn own_view((): ()) -> (Cpus, usize) {
    (cpus_of(0), thread::available_parallelism().unwrap().get())
}

fn view_of_a_new_thread((): ()) -> (Cpus, usize) {
    thread::spawn(|| own_view(())).join().unwrap()
}

/// Calls after a pause or back to back, for which a worker is put in different places.
fn call_at_pace(sandbox: &'static Sandbox, is_back_to_back: bool) {
    thread::sleep(Duration::from_millis(10));
    (0..if is_back_to_back { scaled(500) } else { 1 }).for_each(|_| assert_works(sandbox));
}

both_backends!(
    #[test]
    fn nothing_that_a_pinned_thread_starts_is_pinned() {
        alone!();
        sandboxes!(SB.timeout(Duration::from_secs(60)));
        let (all, Some([cpu, _])) = (own_view(()), two_cpus()) else { return };
        let start = || {
            pin(0, cpu);
            assert_works(&SB);
            assert_eq!(cpus_of(0), [cpu].into());
        };
        thread::scope(|scope| scope.spawn(start).join().unwrap());
        assert_eq!(SB.call(own_view, ()).unwrap(), all);
        let name =
            |id| fs::read_to_string(format!("/proc/self/task/{id}/comm")).unwrap_or_default();
        let watchdog = || {
            threads_of(process::id()).into_iter().find(|id| name(*id).starts_with("sandgate watch"))
        };
        wait_until("the watchdog has its name", || watchdog().is_some());
        assert_eq!(cpus_of(watchdog().unwrap()), all.0);
    }

    #[test]
    fn a_guest_and_its_threads_see_every_cpu_at_any_pace() {
        sandboxes!(SB);
        for view in [own_view, view_of_a_new_thread] {
            for is_back_to_back in [false, true] {
                SB.reset();
                call_at_pace(&SB, is_back_to_back);
                assert_eq!(SB.call(view, ()).unwrap(), own_view(()));
            }
        }
    }

    #[test]
    fn a_guest_stays_where_the_whole_host_is_confined() {
        alone!();
        sandboxes!(SB.timeout(Duration::from_secs(60)));
        let Some([_, cpu]) = two_cpus() else { return };
        threads_of(process::id()).into_iter().for_each(|id| _ = pin_unless_ended(id, cpu));
        for is_back_to_back in [false, true] {
            call_at_pace(&SB, is_back_to_back);
            assert_eq!(SB.call(view_of_a_new_thread, ()).unwrap(), ([cpu].into(), 1));
            let all = descendants(process::id()).into_iter().chain(threads_of(process::id()));
            assert_eq!(
                BTreeSet::from_iter(all.filter_map(cpus_unless_ended)),
                [[cpu].into()].into()
            );
        }
    }
);

mod of_a_worker {
    use super::*;

    const BACKEND: Backend = Backend::Process;

    fn worker_of(sandbox: &'static Sandbox) -> u32 {
        sandbox.call(|()| process::id(), ()).unwrap()
    }

    #[test]
    fn a_fork_of_a_pinned_thread_is_not_pinned() {
        alone!();
        sandboxes!(SB.start(Start::Fork));
        let (all, Some([cpu, _])) = (own_view(()), two_cpus()) else { return };
        pin(0, cpu);
        assert_eq!(SB.call(own_view, ()).unwrap(), all);
    }

    #[test]
    fn it_follows_its_caller_until_a_call_is_long() {
        alone!();
        sandboxes!(SB);
        let (all, Some(cpus)) = (cpus_of(0), two_cpus()) else { return };
        let worker = worker_of(&SB);
        for cpu in cpus {
            pin(0, cpu);
            // A busy machine can make any call a long one.
            wait_until("the worker is on its caller's CPU", || {
                call_at_pace(&SB, false);
                cpus_of(worker) == [cpu].into()
            });
        }
        wait_until("a long call has every CPU", || {
            SB.call(thread::sleep, Duration::from_millis(30)).unwrap();
            cpus_of(worker) == all
        });
    }

    #[test]
    fn it_stays_where_somebody_else_has_put_it() {
        alone!();
        sandboxes!(SB);
        let Some([own, other]) = two_cpus() else { return };
        pin(0, own);
        let worker = worker_of(&SB);
        pin(worker, other);
        for is_back_to_back in [true, false] {
            call_at_pace(&SB, is_back_to_back);
            assert_eq!(SB.call(own_view, ()).unwrap().0, [other].into());
        }
    }
}
