//! Collects what a sandbox's guests were refused, and tells the user.

mod entry;
mod setting;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub use self::entry::Refusal;
use crate::os::{files, lock};
use crate::policy::refusal::RefusedCall;
use crate::policy::{Grants, call_name};
use crate::protocol::Mailbox;
use crate::text::printable;

/// The most distinct refusals that a sandbox keeps.
const MOST_KEPT: usize = 256;
/// The most that a fault's message names.
const MOST_IN_A_FAULT: usize = 8;
/// The most bytes that they take there.
const FAULT_TEXT_SIZE: usize = 3072;

/// The refusals of all guests of one sandbox.
#[derive(Debug)]
pub struct RefusalLog {
    sandbox: String,
    /// Whether each new one is printed.
    explains: bool,
    list: Mutex<List>,
}

#[derive(Debug, Default)]
struct List {
    kept: Vec<Refusal>,
    dropped: u64,
}

impl RefusalLog {
    /// An empty log.
    pub fn new(sandbox: &str, explains: bool) -> Arc<Self> {
        Arc::new(Self { sandbox: sandbox.into(), explains, list: Mutex::default() })
    }

    /// Oldest first. A last entry stands for those that were not kept.
    pub fn list(&self) -> Vec<Refusal> {
        let list = lock(&self.list);
        let cut = (list.dropped != 0).then(|| Refusal::overflow(list.dropped));
        list.kept.iter().cloned().chain(cut).collect()
    }

    /// The settings that, after `grants`, would allow all in the list that can be allowed.
    pub fn settings_to_add(&self, grants: &Grants) -> Option<String> {
        setting::merge(self.list().iter().filter_map(Refusal::setting), grants)
    }

    fn record(&self, refused: RefusedCall<'_>) {
        tracing::info!(
            target: "sandgate",
            sandbox = self.sandbox,
            call = %call_name(refused.number),
            errno = refused.errno,
            path = %printable(entry::tail(refused.path), 1024),
            "system call refused"
        );
        let mut list = lock(&self.list);
        if let Some(known) = list.kept.iter_mut().find(|known| known.is(&refused)) {
            return known.count_again();
        }
        if list.kept.len() == MOST_KEPT {
            drop(list);
            return self.count_dropped(1);
        }
        let new = Refusal::new(&refused);
        list.kept.push(new.clone());
        drop(list);
        self.explain(&new);
    }

    fn count_dropped(&self, count: u64) {
        let mut list = lock(&self.list);
        let is_first = list.dropped == 0;
        list.dropped = list.dropped.saturating_add(count);
        drop(list);
        if is_first {
            self.explain(&"the list of refusals is cut here, so some are not shown");
        }
    }

    fn explain(&self, what: &dyn std::fmt::Display) {
        if self.explains {
            // Not through std, whose lock the caller may hold while a guest's thread gets here.
            let line = format!("sandgate: sandbox {:?}: {what}\n", self.sandbox);
            files::write_to_stderr(line.as_bytes());
        }
    }
}

/// Passes one guest's refusals on to the log, and remembers those of its current call.
pub struct GuestRefusals {
    has_recent: AtomicBool,
    recent: Mutex<Recent>,
    log: Arc<RefusalLog>,
}

#[derive(Default)]
struct Recent {
    /// Distinct ones, the latest last.
    last: VecDeque<Refusal>,
    is_cut: bool,
}

impl GuestRefusals {
    /// For a guest that is about to start.
    pub fn new(log: &Arc<RefusalLog>) -> Self {
        Self { has_recent: AtomicBool::new(false), recent: Mutex::default(), log: Arc::clone(log) }
    }

    /// Notes one refusal.
    #[cold]
    pub fn record(&self, refused: RefusedCall<'_>) {
        self.log.record(refused);
        self.change_recent(|recent| {
            let known = recent.last.iter().position(|known| known.is(&refused));
            let known = known.and_then(|index| recent.last.remove(index));
            recent.last.push_back(known.unwrap_or_else(|| Refusal::new(&refused)));
            if recent.last.len() > MOST_IN_A_FAULT {
                recent.last.pop_front();
                recent.is_cut = true;
            }
        });
    }

    /// Notes refusals of which nothing is known but their number.
    #[cold]
    pub fn record_lost(&self, count: u32) {
        self.log.count_dropped(count.into());
        self.change_recent(|recent| recent.is_cut = true);
    }

    /// Call it before the guest gets the turn.
    #[inline]
    pub fn forget_earlier_calls(&self, mailbox: &Mailbox) {
        if self.has_recent.load(Relaxed) && mailbox.begins_new_work() {
            self.take_recent();
        }
    }

    /// The current call's refusals, for the message of its fault.
    #[cold]
    pub fn take_lines(&self) -> Vec<String> {
        let Recent { last, is_cut } = self.take_recent();
        let mut size = 0;
        let latest = last.iter().rev().map(Refusal::in_brief).take_while(|line| {
            size += line.len();
            size == line.len() || size <= FAULT_TEXT_SIZE
        });
        let mut lines: Vec<String> = latest.collect();
        if is_cut || lines.len() < last.len() {
            lines.push("more refusals are left out; see Sandbox::refusals".into());
        }
        lines.reverse();
        lines
    }

    fn change_recent(&self, change: impl FnOnce(&mut Recent)) {
        let mut recent = lock(&self.recent);
        change(&mut recent);
        self.has_recent.store(true, Relaxed);
    }

    #[cold]
    fn take_recent(&self) -> Recent {
        let mut recent = lock(&self.recent);
        self.has_recent.store(false, Relaxed);
        std::mem::take(&mut *recent)
    }
}
