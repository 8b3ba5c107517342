//! A slot that counts for a session, whose own guest lives elsewhere.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use sandgate_core::fault::Outcome;
use sandgate_core::os::fork;

use super::slot::RESERVED;
use super::{Pool, PoolOwner, SlotChoice, Ticket, Watch};

/// It belongs to no thread. Dropping it frees the slot.
pub struct Reservation {
    owner: Arc<dyn PoolOwner>,
    pub index: usize,
    generation: u64,
}

impl Reservation {
    fn of(owner: Arc<dyn PoolOwner>, index: usize) -> Self {
        Self { owner, index, generation: fork::generation() }
    }

    pub(super) fn is_in(&self, pool: &Pool) -> bool {
        std::ptr::eq(self.owner.pool(), pool)
    }

    fn at_once(pool: &Pool) -> Option<Self> {
        let index =
            (pool.waiting.load(SeqCst) == 0).then(|| pool.take(SlotChoice::Highest, RESERVED));
        Some(Self::of(pool.owner(), index??))
    }

    /// Waits for its turn. A stop of `outer` ends the wait.
    pub fn take(pool: &Pool, ticket: Ticket, outer: Option<&Watch>) -> Outcome<Self> {
        if let Some(reservation) = Self::at_once(pool) {
            return Ok(reservation);
        }
        let index = pool.take_in_turn(SlotChoice::Highest, ticket, outer)?;
        pool.slots[index].holder.store(RESERVED, SeqCst);
        Ok(Self::of(pool.owner(), index))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.generation == fork::generation() {
            let pool = self.owner.pool();
            pool.free(&pool.slots[self.index]);
        }
    }
}

#[cfg(feature = "async")]
mod without_blocking {
    use std::future::poll_fn;
    use std::task::{Poll, Waker};
    use std::time::{Duration, Instant};

    use sandgate_core::os::lock;

    use super::super::Alarm;
    use super::super::queue::{self, Waiter};
    use super::*;

    /// A slot that is freed just as a caller joins the queue is handed out only at a second look.
    const SECOND_LOOK: Duration = Duration::from_millis(1);

    /// Gives up the place, or the slot that it has led to, if the future is dropped.
    struct Place(Option<Arc<Waiter>>);

    impl Place {
        fn leave(&mut self) -> Option<Reservation> {
            let waiter = self.0.take()?;
            waiter.leave().map(|index| Reservation::of(Arc::clone(&waiter.owner), index))
        }
    }

    impl Drop for Place {
        fn drop(&mut self) {
            self.leave();
        }
    }

    impl Reservation {
        /// Like [`Self::take`], with no thread to wait.
        pub async fn wait_for(pool: &Pool, ticket: Ticket) -> Outcome<Self> {
            if let Some(reservation) = Self::at_once(pool) {
                return Ok(reservation);
            }
            pool.refuse_reentry(SlotChoice::Highest)?;
            let sleeper = (RESERVED, Waker::noop().clone());
            let waiter = Waiter::new(pool.owner(), SlotChoice::Highest, ticket, sleeper);
            waiter.join()?;
            let mut place = Place(Some(Arc::clone(&waiter)));
            let _second_look = Alarm::set(Instant::now() + SECOND_LOOK, queue::hand_out)?;
            let late = Arc::clone(&waiter);
            let give_up = move || {
                late.withdraw();
                late.wake();
            };
            let _deadline = ticket.end().map(|time| Alarm::set(time, give_up)).transpose()?;
            poll_fn(|context| {
                lock(&waiter.waker).clone_from(context.waker());
                ticket.check_in_queue(&*waiter.owner)?;
                let reservation = waiter.granted().and_then(|_| place.leave());
                reservation.map_or(Poll::Pending, |reservation| Poll::Ready(Ok(reservation)))
            })
            .await
        }
    }
}
