//! What Linux would keep for a guest if it were a process: its limits, hints and processor time.

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use sandgate_core::os::attributes::clock_of_thread;
use sandgate_core::os::lock;
use sandgate_core::policy::process::{InheritedState, MOST_THREADS, ProcessState, ThreadHints};

pub struct Process {
    pub state: ProcessState,
    /// Few guests set any.
    hints: OnceLock<Box<[ThreadHints]>>,
    time: Mutex<ProcessorTime>,
}

#[derive(Default)]
struct ProcessorTime {
    main: Duration,
    /// The host thread that ran the main thread when `main` was last asked for, and its time then.
    last_reading: Option<(i32, Duration)>,
    running_threads: Vec<i32>,
    of_ended_threads: Duration,
}

/// Whose processor time a clock counts.
#[derive(Clone, Copy)]
pub enum Counted {
    Guest,
    Thread(i32),
}

/// The processor time of a host thread, unless it has ended.
pub(super) fn time_of_thread(thread: i32) -> Option<Duration> {
    clock_gettime(ClockId::from_raw(clock_of_thread(thread))).ok().map(Duration::from)
}

impl Process {
    pub fn new(stack_size: usize) -> Self {
        Self {
            state: ProcessState::new(stack_size),
            hints: OnceLock::new(),
            time: Mutex::default(),
        }
    }

    pub fn hints(&self) -> &[ThreadHints] {
        self.hints.get_or_init(|| (0..MOST_THREADS).map(|_| ThreadHints::free()).collect())
    }

    fn hints_in_use(&self) -> &[ThreadHints] {
        self.hints.get().map_or(&[], |hints| hints)
    }

    pub fn for_child(&self, id: i32) -> InheritedState {
        self.state.for_child(self.hints_in_use(), id)
    }

    /// Makes it that of a fresh guest, whose process id is `id`.
    pub fn inherit(&self, id: i32, from: &InheritedState) {
        self.state.inherit(self.hints_in_use(), id, from);
        *lock(&self.time) = ProcessorTime::default();
    }

    pub fn renumber(&self, old: i32, new: i32) {
        self.state.renumber_thread(self.hints_in_use(), old, new);
    }

    /// Call it on a thread that the guest has started, before that runs.
    pub fn start_thread(&self, thread: i32) {
        lock(&self.time).running_threads.push(thread);
    }

    /// Call it on such a thread as it exits.
    pub fn end_thread(&self, thread: i32) {
        self.state.forget_thread(self.hints_in_use(), thread);
        let mut time = lock(&self.time);
        time.running_threads.retain(|other| *other != thread);
        time.of_ended_threads += time_of_thread(thread).unwrap_or_default();
    }

    /// The processor time of all threads but the main one.
    pub fn time_of_other_threads(&self) -> Duration {
        let time = lock(&self.time);
        let running = time.running_threads.iter().copied().filter_map(time_of_thread);
        time.of_ended_threads + running.sum::<Duration>()
    }

    /// Leaves out of the main thread's time what the host has done since [`end_turn`](Self::end_turn).
    pub fn start_turn(&self, host_thread: i32) {
        let mut time = lock(&self.time);
        if time.last_reading.is_some() {
            time.last_reading = time_of_thread(host_thread).map(|now| (host_thread, now));
        }
    }

    /// Brings the main thread's time up to date, if it has ever been asked for.
    pub fn end_turn(&self, host_thread: i32) {
        if lock(&self.time).last_reading.is_some() {
            self.time_of_main_thread(host_thread);
        }
    }

    /// The processor time of the main thread, which `host_thread` is running, or none if that is 0.
    ///
    /// Reading a clock at each call would cost more than the call. So this counts from one reading
    /// to the next on the same host thread, with whatever the host did there in between. Only a
    /// guest that may have timers pays for a reading at each end of its turns.
    pub fn time_of_main_thread(&self, host_thread: i32) -> Duration {
        let mut time = lock(&self.time);
        if let Some(now) = (host_thread != 0).then(|| time_of_thread(host_thread)).flatten() {
            let earlier = time.last_reading.replace((host_thread, now));
            let earlier = earlier.filter(|(thread, _)| *thread == host_thread);
            time.main += earlier.map_or(Duration::ZERO, |(_, then)| now.saturating_sub(then));
        }
        time.main
    }
}
