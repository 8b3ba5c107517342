//! How far an async call has come, and the means to stop it once its future has gone.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::os::{lock, threads};

use crate::host::Runtime;
use crate::host::forward::UnreadReply;
use crate::pool::{Ticket, Watch};

#[derive(Default)]
pub struct Progress {
    pub watch: Watch,
    has_begun: AtomicBool,
    is_abandoned: AtomicBool,
    is_done: AtomicBool,
    /// The runtime in whose backlog it counts.
    backlog: Mutex<Option<Arc<Runtime>>>,
    reply: Mutex<Option<Reply>>,
}

type Reply = (Vec<u8>, UnreadReply);

fn abandoned() -> Box<Cause> {
    Cause::new(FaultKind::Timeout, "the call's future was dropped")
}

impl Progress {
    /// Counts the call as queued while it waits for a thread, unless the queue is full.
    pub fn join_backlog(&self, runtime: &Runtime, ticket: Ticket) -> Outcome<Ticket> {
        ticket.join_backlog(runtime).inspect(|_| *lock(&self.backlog) = Some(runtime.share()))
    }

    pub fn leave_backlog(&self) {
        let runtime = lock(&self.backlog).take();
        runtime.inspect(|runtime| _ = runtime.pool.backlog.fetch_sub(1, SeqCst));
    }

    /// Fails if the call has been abandoned, which then leaves its instance alone.
    pub fn begin(&self) -> Outcome<()> {
        self.has_begun.store(true, SeqCst);
        if self.is_abandoned.load(SeqCst) { Err(abandoned()) } else { Ok(()) }
    }

    /// The call's thread does this while it holds the instance. So the handles of a reply that nobody
    /// wants are dropped before the caller's next call, either here or with the future.
    pub fn leave_reply(&self, reply: Reply) {
        let mut place = lock(&self.reply);
        *place = Some(reply).filter(|_| !self.is_abandoned.load(SeqCst));
    }

    pub fn take_reply(&self) -> Outcome<Reply> {
        lock(&self.reply).take().ok_or_else(abandoned)
    }

    /// Keeps the call from beginning. Returns whether it is running already.
    fn abandon(&self) -> bool {
        self.is_abandoned.store(true, SeqCst);
        self.has_begun.load(SeqCst) && !self.is_done.load(SeqCst)
    }

    /// Returns once the call is over, or can no longer begin.
    pub fn stop_and_wait(&self) {
        while self.abandon() {
            self.watch.stop(&abandoned());
            threads::sleep(Duration::from_millis(1));
        }
    }
}

/// The end that the call's thread holds. The call is over when this is dropped, even by a panic.
pub struct DoneOnDrop(pub Arc<Progress>);

impl Drop for DoneOnDrop {
    fn drop(&mut self) {
        self.0.is_done.store(true, SeqCst);
    }
}

/// The future's end. It stops the call if it is dropped before that has ended.
pub struct StopOnDrop(pub Arc<Progress>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let is_running = self.0.abandon();
        let unwanted = lock(&self.0.reply).take();
        drop(unwanted);
        if self.0.is_done.load(SeqCst) {
            return;
        }
        self.0.leave_backlog();
        // This also takes it out of the queue.
        self.0.watch.stop(&abandoned());
        if !is_running {
            return;
        }
        // Not on a thread of the pool: they may all be waiting for this very instance.
        let progress = Arc::clone(&self.0);
        let _ = threads::spawn(c"sandgate stop", move || progress.stop_and_wait());
    }
}
