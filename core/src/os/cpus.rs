//! The host's CPUs: those that any of its threads may use.
//!
//! Linux keeps a set for each thread and none for a process, and a new thread or process takes its
//! parent's. What sandgate starts serves every thread, and so must not take after a pinned one.

use std::cell::Cell;
use std::fs;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::{c_library, seccomp};

/// Lets this thread use all the host's CPUs during `work`, so that whatever it starts may too.
pub fn unpinned<T>(work: impl FnOnce() -> T) -> T {
    let _pin = lift_pin();
    work()
}

/// Pins this thread again when it is dropped.
struct LiftedPin(CpuSet);

impl Drop for LiftedPin {
    fn drop(&mut self) {
        let _ = sched_setaffinity(None, &self.0);
    }
}

fn lift_pin() -> Option<LiftedPin> {
    let own = sched_getaffinity(None).ok().filter(|own| own.count() < in_machine())?;
    let all = recently_of_all_threads(own);
    (all != own && may_set_affinity() && sched_setaffinity(None, &all).is_ok())
        .then(|| LiftedPin(own))
}

fn may_set_affinity() -> bool {
    seccomp::fatal_among([libc::SYS_sched_setaffinity]).is_ok_and(|fatal| fatal.is_empty())
}

/// Otherwise a host that is confined as a whole would look at all its threads for each new one.
fn recently_of_all_threads(own: CpuSet) -> CpuSet {
    const FRESH_FOR: Duration = Duration::from_millis(100);
    thread_local! {
        /// When this thread last found that no other has a CPU beyond these.
        static CONFINED: Cell<Option<(Instant, CpuSet)>> = const { Cell::new(None) };
    }
    if CONFINED.get().is_some_and(|(when, cpus)| cpus == own && when.elapsed() < FRESH_FOR) {
        return own;
    }
    let all = of_all_threads(own);
    CONFINED.set((all == own).then(|| (Instant::now(), own)));
    all
}

fn of_all_threads(mut all: CpuSet) -> CpuSet {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let ids =
        threads.filter_map(|thread| Pid::from_raw(thread.file_name().to_str()?.parse().ok()?));
    // A `/proc` of another pid namespace lists numbers that mean other processes here.
    for id in ids.filter(|id| super::attributes::has_thread(id.as_raw_pid())) {
        let Ok(theirs) = sched_getaffinity(Some(id)) else { continue };
        (0..CpuSet::MAX_CPU).filter(|cpu| theirs.is_set(*cpu)).for_each(|cpu| all.set(cpu));
        if all.count() >= in_machine() {
            break;
        }
    }
    all
}

/// How many CPUs the machine has, or a great many if that is unknown.
pub fn in_machine() -> u32 {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    if COUNT.load(Relaxed) == 0 {
        COUNT.store(c_library::cpus_in_machine().unwrap_or(u32::MAX), Relaxed);
    }
    COUNT.load(Relaxed)
}
