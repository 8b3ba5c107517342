//! Passes the turn to a worker, and waits for it in the way that the pacer has chosen.

use std::time::{Duration, Instant};

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::protocol::Mailbox;

use super::WorkerInstance;
use crate::host::affinity::Place;
use crate::host::crowding::{MICROSECOND, cpu, now};
use crate::protocol::WorkerStatus;
use crate::transport::turn;
use crate::transport::waiting::{Waiting, spin_briefly};
use crate::wait::{self, RESPONSE_TIMEOUT};

/// A worker that is killed cannot say so. The host looks this often during a long call.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// After this long in one turn, the scheduler may move a worker. A timer that is due before the
/// kernel's next tick would cost more to set.
const LONGEST_PIN: Duration = Duration::from_millis(5);

impl WorkerInstance {
    /// No timeout of the sandbox's covers this wait.
    pub(super) fn wait_until_ready(&mut self, mailbox: &Mailbox) -> Outcome<()> {
        let (mut answered, mut relay) = (false, Ok(()));
        let is_over = wait::retry(RESPONSE_TIMEOUT, |_| {
            // The guest's fork handlers may be running.
            relay = self.start_relay_if_needed(mailbox);
            self.receive_refusals(mailbox);
            answered = turn::sleep(mailbox.turn(), turn::HOST, Some(POLL_INTERVAL));
            answered || relay.is_err() || self.process.has_exited()
        });
        relay?;
        if !is_over {
            let text = format!("it was not ready within {RESPONSE_TIMEOUT:?}");
            return Err(Cause::new(FaultKind::Unavailable, text));
        }
        self.take_answer(mailbox, answered)
    }

    /// Gives the worker a turn. Returns false if it has ended without passing that back.
    #[inline]
    pub(super) fn exchange_turns(&mut self, mailbox: &Mailbox) -> Outcome<bool> {
        let word = mailbox.turn();
        if !self.pacer.is_spinning() || turn::is_other_asleep(word) {
            let pin = &WorkerStatus::of(mailbox).pin;
            let waiting = self.pacer.choose(now()?, cpu(), |place| self.affinity.put(place, pin));
            turn::pass_with_note(word, turn::WORKER, waiting as u32);
            return self.wait(mailbox, waiting);
        }
        turn::pass_with_note(word, turn::WORKER, Waiting::Spin as u32);
        if self.pacer.may_skip_clock() && spin_briefly(word, turn::HOST) {
            return Ok(true);
        }
        self.pacer.goes_on_spinning(now()?);
        self.wait(mailbox, Waiting::Spin)
    }

    fn wait(&mut self, mailbox: &Mailbox, waiting: Waiting) -> Outcome<bool> {
        let is_prompt = waiting.stay_awake(mailbox.turn(), turn::HOST);
        match (waiting, is_prompt) {
            (Waiting::Spin, true) => {
                self.pacer.has_spun(now()?);
                return Ok(true);
            }
            (Waiting::Yield, false) => self.pacer.has_yielded_in_vain(now()?, cpu()),
            _ => {}
        }
        let answered = is_prompt || self.sleep(mailbox)?;
        let took = u64::from(turn::note(mailbox.turn())) * MICROSECOND;
        self.pacer.review(waiting, took, now()?, cpu());
        Ok(answered)
    }

    /// Returns false if the worker has ended without passing the turn.
    fn sleep(&mut self, mailbox: &Mailbox) -> Outcome<bool> {
        let (start, pin) = (Instant::now(), &WorkerStatus::of(mailbox).pin);
        let mut polled: Option<Instant> = None;
        loop {
            self.start_relay_if_needed(mailbox)?;
            self.receive_refusals(mailbox);
            let is_asked = pin.is_asked();
            if is_asked {
                self.pacer.guest_needs_cpus(now()?);
            }
            if is_asked || start.elapsed() >= LONGEST_PIN {
                self.affinity.put(Place::Anywhere, pin);
            }
            let timeout = if self.affinity.is_pinned() { LONGEST_PIN } else { POLL_INTERVAL };
            if turn::sleep(mailbox.turn(), turn::HOST, Some(timeout)) {
                return Ok(true);
            }
            if self.has_terminated(mailbox) {
                return Ok(false);
            }
            // The worker can wake the host as often as it likes, but not make it flood the server.
            if polled.is_none_or(|polled| polled.elapsed() >= POLL_INTERVAL) {
                polled = Some(Instant::now());
                if self.process.has_exited() {
                    return Ok(false);
                }
            }
        }
    }
}
