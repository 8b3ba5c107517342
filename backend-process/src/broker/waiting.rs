//! The opens of FIFOs that wait for the other end. That may be opened by the worker's next request,
//! so each waits on a thread of its own.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::signal::Signal;
use sandgate_core::os::process::thread_id;
use sandgate_core::os::threads::{self, Thread};
use sandgate_core::policy::files::WaitingOpen;

use super::channel::Channel;
use crate::sys::{poll, signals};

/// Ends a thread's wait.
pub const GIVE_UP: Signal = Signal::SIGUSR1;
const MOST_WAITING_OPENS: usize = 64;

#[derive(Default)]
pub struct WaitingOpens(Vec<Opener>);

struct Opener {
    /// The worker closes its end when it has the result, or no longer wants it.
    channel: Arc<Channel>,
    thread: Thread,
    thread_id: Arc<AtomicI32>,
}

impl WaitingOpens {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the socket on which the result will arrive.
    pub fn start(&mut self, fifo: WaitingOpen) -> io::Result<OwnedFd> {
        if self.0.len() >= MOST_WAITING_OPENS {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let (channel, theirs) = Channel::new()?;
        let (channel, id) = (Arc::new(channel), Arc::new(AtomicI32::new(0)));
        let (answers, own_id) = (Arc::clone(&channel), Arc::clone(&id));
        let thread = threads::spawn_with_stack(c"sandgate fifo", 128 << 10, move || {
            own_id.store(thread_id(), Relaxed);
            signals::change_mask(libc::SIG_UNBLOCK, signals::bit(GIVE_UP as i32));
            let _ = answers.send_file(fifo.open());
        })?;
        self.0.push(Opener { channel, thread, thread_id: id });
        Ok(theirs)
    }

    /// Ends those that the worker lets go of, as each would go on counting as a reader or writer.
    /// It returns at once if none is waiting.
    pub fn tend_until_input_on(&mut self, requests: [BorrowedFd<'_>; 2]) {
        while !self.0.is_empty() {
            // Requests come first, so that whatever was closed before one is seen with it.
            let sockets = requests.into_iter().chain(self.0.iter().map(|it| it.channel.0.as_fd()));
            let mut ready = poll::wait_for_input(sockets).into_iter();
            let has_request = [ready.next(), ready.next()].contains(&Some(true));
            self.0.extract_if(.., |_| ready.next() == Some(true)).for_each(Opener::end);
            if has_request {
                return;
            }
        }
    }
}

impl Opener {
    fn end(self) {
        // A signal may arrive just before the wait begins.
        while !self.thread.is_finished() {
            let _ = signals::signal_thread(self.thread_id.load(Relaxed), GIVE_UP as i32);
            threads::sleep(Duration::from_micros(100));
        }
        self.thread.join();
    }
}
