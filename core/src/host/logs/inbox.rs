//! Where a backend puts what one guest logs. All of that is hostile.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tracing::dispatcher::{self, WeakDispatch};

use super::backlog::{Backlog, Entry};
use super::events::{self, Emitter};
use crate::host::Config;
use crate::os::{Errno, lock};
use crate::protocol::logs::{LARGEST_RECORD, LogRecord, MUTED};

/// How long a slow subscriber may keep the caller of a guest that has been stopped.
const GRACE: Duration = Duration::from_millis(100);

/// One guest's log records and stderr, on their way to its caller's thread.
pub struct LogInbox {
    sandbox: String,
    backlog: Mutex<Backlog>,
    /// The last caller's subscriber.
    subscriber: Mutex<Option<WeakDispatch>>,
    pub(super) is_stopped: AtomicBool,
}

impl LogInbox {
    /// `None` for a sandbox that does not forward logs.
    pub fn new(config: &Config) -> Option<Arc<Self>> {
        config.guest.forwards_logs.then(|| {
            let (backlog, subscriber, is_stopped) = Default::default();
            Arc::new(Self { sandbox: config.name.to_string(), backlog, subscriber, is_stopped })
        })
    }

    /// Takes what the guest writes to stderr.
    pub fn receive_stderr(&self, bytes: &[u8]) {
        lock(&self.backlog).push_stderr(bytes);
    }

    /// Takes an encoded [`LogRecord`], and returns the result of the guest's call.
    pub fn receive_record(&self, bytes: &[u8]) -> Result<usize, Errno> {
        if bytes.len() > LARGEST_RECORD {
            return Err(libc::EMSGSIZE);
        }
        let record: LogRecord = serde_fast::from_slice(bytes).map_err(|_| libc::EINVAL)?;
        // What nobody wants must not use up the allowance. A filter that panics does so again later,
        // where its caller sees that.
        let subscriber = lock(&self.subscriber).as_ref().and_then(WeakDispatch::upgrade);
        let is_muted = || subscriber.is_some_and(|it| events::is_muted(&it, &record));
        if catch_unwind(AssertUnwindSafe(is_muted)).unwrap_or(false) {
            return Ok(MUTED);
        }
        lock(&self.backlog).push(Entry::Record(record));
        Ok(0)
    }

    pub(super) fn note_caller(&self) {
        *lock(&self.subscriber) = Some(dispatcher::get_default(|current| current.downgrade()));
    }

    /// Emits what lies within the allowance. No lock is held meanwhile, so the guest's threads go on.
    pub(super) fn emit_allowed(&self, is_in_call: bool) {
        let (emitter, mut stopped) = (Emitter { sandbox: &self.sandbox, is_in_call }, None);
        let next = || lock(&self.backlog).next();
        while let Some(entry) = next() {
            emitter.emit(&entry);
            if self.is_stopped.load(Relaxed)
                && stopped.get_or_insert_with(Instant::now).elapsed() > GRACE
            {
                lock(&self.backlog).skip_to_tail();
            }
        }
    }

    /// Emits all that there is, and begins a new allowance.
    pub fn emit_all(&self, is_in_call: bool) {
        lock(&self.backlog).end_line();
        self.emit_allowed(is_in_call);
        let (head, dropped, tail) = lock(&self.backlog).finish();
        let emitter = Emitter { sandbox: &self.sandbox, is_in_call };
        head.iter().for_each(|entry| emitter.emit(entry));
        emitter.report_dropped(dropped);
        tail.iter().for_each(|entry| emitter.emit(entry));
    }

    pub(super) fn clear(&self) {
        *lock(&self.backlog) = Backlog::default();
    }
}
