//! The threads that run the calls of `async fn`s.
//!
//! Each sandbox and session has its own, so that a flood of calls to one cannot starve another. They
//! take none of the host's signals, and a forked child starts its own.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use async_task::{Runnable, Task};
use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::os::{lock, threads};

use crate::host::Runtime;

/// More than one, because a call that waits for a handle's instance must leave the others usable.
const THREADS_PER_INSTANCE: usize = 8;
const IDLE_LIFE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct ThreadPool {
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Runnable>,
    threads: usize,
    idle: usize,
    is_closed: bool,
}

/// Runs `work` on another thread, unless the task is dropped before its turn.
pub fn run_aside<R: Send + 'static>(
    runtime: &Runtime,
    work: impl FnOnce(&Runtime) -> R + Send + 'static,
) -> Outcome<Task<R>> {
    run(runtime, |_| Ok(work))
}

/// Like [`run_aside`], for the work that `admit` gives. That is told whether the work will have to
/// wait for a thread.
pub fn run<R: Send + 'static, F: FnOnce(&Runtime) -> R + Send + 'static>(
    runtime: &Runtime,
    admit: impl FnOnce(bool) -> Outcome<F>,
) -> Outcome<Task<R>> {
    // Only forwarded logs are worth what this costs. They may be a nested call's.
    let context = (runtime.settings.forwards_logs || runtime.source.callees().next().is_some())
        .then(|| (tracing::dispatcher::get_default(Clone::clone), tracing::Span::current()));
    let (pool, theirs) = (&runtime.threads, runtime.share());
    let mut state = lock(&pool.state);
    let mut must_wait = state.jobs.len() >= state.idle;
    if must_wait && state.threads < runtime.settings.instances * THREADS_PER_INSTANCE {
        let pool = Arc::clone(pool);
        match threads::spawn(c"sandgate async", move || pool.run_jobs()) {
            Ok(_) => {
                (state.threads, state.idle, must_wait) = (state.threads + 1, state.idle + 1, false)
            }
            Err(_) if state.threads > 0 => {}
            Err(error) => return Err(Cause::unavailable("start a thread for the call", error)),
        }
    }
    let work = admit(must_wait)?;
    let in_context = async move {
        let Some((dispatch, span)) = context else { return work(&theirs) };
        tracing::dispatcher::with_default(&dispatch, || span.in_scope(|| work(&theirs)))
    };
    // The future never waits, so it is never scheduled a second time.
    let (job, task) =
        async_task::Builder::new().propagate_panic(true).spawn(|()| in_context, drop::<Runnable>);
    state.jobs.push_back(job);
    pool.has_work.notify_one();
    Ok(task)
}

impl ThreadPool {
    /// Has each thread end as soon as there is no work.
    pub fn close(&self) {
        lock(&self.state).is_closed = true;
        self.has_work.notify_all();
    }

    /// The thread counts as idle from its start.
    fn run_jobs(&self) {
        let mut state = lock(&self.state);
        loop {
            let has_none = |state: &mut State| state.jobs.is_empty() && !state.is_closed;
            let waited = self.has_work.wait_timeout_while(state, IDLE_LIFE, has_none);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.idle -= 1;
            let Some(job) = state.jobs.pop_front() else {
                state.threads -= 1;
                return;
            };
            drop(state);
            job.run();
            state = lock(&self.state);
            state.idle += 1;
        }
    }
}
