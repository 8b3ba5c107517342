//! A worker that has run a snapshot's function, and from then on only forks others.

use std::cell::Cell;
use std::io;

use nix::unistd::ForkResult;
use sandgate_core::fault::Outcome;
use sandgate_core::os::attributes;
use sandgate_core::os::numbers::RLIMIT_NOFILE;
use sandgate_core::protocol::{Mailbox, ToGuest, ToHost};

use super::leftovers::{Inherited, Leftovers, failed};
use super::offspring::{DUE, Legacy};
use super::state::{WORKER, WorkerConfig};
use crate::sys::process::exit_worker;
use crate::sys::signals::{self, RESERVED};
use crate::sys::template;
use crate::transport::turn;

struct Prepared {
    inherited: Inherited,
    offspring_filter: Vec<libc::sock_filter>,
    has_ruleset: bool,
}

thread_local! {
    /// Set in a worker that may become a template, until it has.
    static PREPARED: Cell<Option<&'static Prepared>> = const { Cell::new(None) };
}

/// Call it before the filter is in place.
pub fn prepare(
    config: &WorkerConfig,
    offspring_filter: Vec<libc::sock_filter>,
    has_ruleset: bool,
) -> io::Result<()> {
    let prepared = Prepared { inherited: Inherited::note(config)?, offspring_filter, has_ruleset };
    PREPARED.set(Some(Box::leak(Box::new(prepared))));
    Ok(())
}

/// Answers [`ToGuest::Keep`]. It returns in each new worker, and after a refusal, with the message
/// for the host posted.
#[cold]
pub fn serve_forks(mailbox: &'static Mailbox) {
    // The guest's timers and handlers must not change the state any more.
    let mask = signals::change_mask(libc::SIG_BLOCK, !RESERVED);
    let legacy: &Legacy = match keep_state(mailbox) {
        Ok(legacy) => Box::leak(Box::new(legacy)),
        Err(cause) => {
            mailbox.crash_log().set_text(&cause.text);
            return mailbox.post(ToHost::Kept(false));
        }
    };
    mailbox.post(ToHost::Kept(true));
    turn::pass(mailbox.turn(), turn::HOST);
    loop {
        while !turn::sleep(mailbox.turn(), turn::WORKER, None) {}
        assert_eq!(mailbox.message_from_host(), Some(ToGuest::Fork));
        DUE.set(Some(legacy));
        let forked = match template::fork() {
            Ok(ForkResult::Child) => break,
            Ok(ForkResult::Parent { child }) => Ok(child.as_raw()),
            Err(errno) => Err(errno),
        };
        // The next worker would be given this one's descriptors.
        if DUE.get().is_some() {
            exit_worker(libc::ENOSYS);
        }
        mailbox.post(ToHost::Forked(forked));
        turn::pass(mailbox.turn(), turn::HOST);
        // The host then makes the snapshot again.
        legacy.leftovers.reopen_files().unwrap_or_else(|_| exit_worker(libc::EIO));
    }
    signals::change_mask(libc::SIG_SETMASK, mask);
    mailbox.post(ToHost::Ready);
}

fn keep_state(mailbox: &'static Mailbox) -> Outcome<Legacy> {
    let (Some(worker), Some(prepared)) = (WORKER.get(), PREPARED.take()) else {
        return Err(failed(io::Error::other("this worker cannot fork")));
    };
    // A new worker replaces its hidden descriptors, and lowers the limit again.
    let raised = attributes::limits(RLIMIT_NOFILE)
        .and_then(|[soft, hard]| attributes::set_limits(RLIMIT_NOFILE, [hard; 2]).map(|()| soft));
    let descriptor_limit = raised.map_err(|errno| failed(io::Error::from_raw_os_error(errno)))?;
    let leftovers = Leftovers::find(worker.config, &prepared.inherited)?;
    leftovers.reopen_files()?;
    let (filter, has_ruleset) = (&prepared.offspring_filter, prepared.has_ruleset);
    Ok(Legacy { mailbox, leftovers, filter, has_ruleset, descriptor_limit })
}
