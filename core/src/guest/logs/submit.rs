//! Sends records to the host, and remembers which it has no use for.

use std::cell::RefCell;

use super::text::{EXCESS, Text, start_of};
use crate::os::process::write_to_supervisor;
use crate::protocol::logs::{
    LOG_DESCRIPTOR, LogInterest, LogLevel, LogRecord, MUTED, TARGET_LIMIT,
};

const MOST_MUTED: usize = 64;

/// The targets and levels that the host has muted in one call.
struct Muted {
    call: u64,
    kinds: Vec<(LogLevel, String)>,
}

thread_local! {
    static MUTED_HERE: RefCell<Muted> = const { RefCell::new(Muted { call: 0, kinds: Vec::new() }) };
}

/// Does nothing in a thread that is ending.
fn with_muted<R>(call: u64, work: impl FnOnce(&mut Vec<(LogLevel, String)>) -> R) -> Option<R> {
    let done = MUTED_HERE.try_with(|muted| {
        let mut muted = muted.try_borrow_mut().ok()?;
        if std::mem::replace(&mut muted.call, call) != call {
            muted.kinds.clear();
        }
        Some(work(&mut muted.kinds))
    });
    done.ok().flatten()
}

#[derive(Clone, Copy)]
pub struct Submitter(pub &'static LogInterest);

impl Submitter {
    #[inline]
    pub fn is_wanted(self, level: LogLevel, target: &str) -> bool {
        let is_listed = |kinds: &mut Vec<(LogLevel, String)>| {
            kinds.iter().any(|kind| kind.0 == level && kind.1 == target)
        };
        self.0.wants(level) && with_muted(self.0.call(), is_listed) != Some(true)
    }

    pub fn submit(self, level: LogLevel, target: &str, message: Text, fields: Text) {
        let (call, target) = (self.0.call(), start_of(target, TARGET_LIMIT + EXCESS).to_owned());
        let record = LogRecord { level, target, message: message.0, fields: fields.0 };
        let bytes = serde_fast::to_vec(&record).expect("a record is only text");
        if write_to_supervisor(LOG_DESCRIPTOR, &bytes) == Ok(MUTED) {
            with_muted(call, |kinds| {
                if kinds.len() < MOST_MUTED {
                    kinds.push((level, record.target));
                }
            });
        }
    }
}
