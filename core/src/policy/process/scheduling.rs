//! Priorities and affinity. They read back as they were set, and the kernel never hears of them:
//! they would outlast a call on the host's thread, or undo what the host was confined to.

use super::state::{Hint, MASK_SIZE, hint, set_hint};
use super::{GuestProcess, Request};
use crate::os::{Errno, attributes};

impl<G: GuestProcess> Request<'_, G> {
    fn number(&self, thread: i32, which: Hint) -> Option<i32> {
        hint(self.guest, thread, which).map(i32::from_ne_bytes)
    }

    /// `which` is 0 for a thread, 1 for a process group and 2 for a user. A guest is alone in its
    /// group, and sees nothing else of its user's.
    fn target(&self, which: u32, id: i32) -> Result<i32, Errno> {
        match which {
            0 => self.thread(id),
            1 => self.thread(id).map(|_| self.guest.process_id()),
            2 => Err(self.refuse(libc::EPERM)),
            _ => Err(libc::EINVAL),
        }
    }

    fn nice(&self, thread: i32) -> Result<i32, Errno> {
        let real = || self.guest.may_issue(libc::SYS_getpriority).and_then(|()| attributes::nice());
        self.number(thread, Hint::Nice).map_or_else(real, Ok)
    }

    pub(super) fn priority(&self, which: u32, id: i32) -> Result<usize, Errno> {
        Ok((20 - self.nice(self.target(which, id)?)?) as usize)
    }

    pub(super) fn set_priority(&self, which: u32, id: i32, nice: i32) -> Result<usize, Errno> {
        let (thread, nice) = (self.target(which, id)?, nice.clamp(-20, 19));
        if nice < self.nice(thread)? {
            return Err(self.refuse(libc::EACCES));
        }
        set_hint(self.guest, thread, Hint::Nice, &nice.to_ne_bytes())
    }

    pub(super) fn io_priority(&self, which: i32, id: i32) -> Result<usize, Errno> {
        let thread = self.target(which.wrapping_sub(1) as u32, id)?;
        Ok(self.number(thread, Hint::IoPriority).unwrap_or(0) as usize)
    }

    pub(super) fn set_io_priority(&self, which: i32, id: i32, value: i32) -> Result<usize, Errno> {
        const CLASS_SHIFT: i32 = 13;
        const REAL_TIME: i32 = 1;
        let thread = self.target(which.wrapping_sub(1) as u32, id)?;
        match value >> CLASS_SHIFT {
            REAL_TIME => Err(self.refuse(libc::EPERM)),
            0..=3 => set_hint(self.guest, thread, Hint::IoPriority, &value.to_ne_bytes()),
            _ => Err(libc::EINVAL),
        }
    }

    /// The processors that the guest really has, and how many bytes the kernel needs for them.
    fn processors(&self, room: usize) -> Result<([u8; MASK_SIZE], usize), Errno> {
        let mut mask = [0; MASK_SIZE];
        self.guest.may_issue(libc::SYS_sched_getaffinity)?;
        attributes::affinity(&mut mask[..room.min(MASK_SIZE)]).map(|len| (mask, len))
    }

    pub(super) fn affinity(&self, id: i32, room: usize, address: usize) -> Result<usize, Errno> {
        if !room.is_multiple_of(size_of::<usize>()) {
            return Err(libc::EINVAL);
        }
        let (real, len) = self.processors(room)?;
        let mask = hint(self.guest, self.thread(id)?, Hint::Affinity).unwrap_or(real);
        self.answer(address, &mask[..len]).map(|_| len)
    }

    pub(super) fn set_affinity(&self, id: i32, len: usize, address: usize) -> Result<usize, Errno> {
        let mut mask = [0; MASK_SIZE];
        self.guest.read(address, &mut mask[..len.min(MASK_SIZE)])?;
        let (thread, (real, _)) = (self.thread(id)?, self.processors(MASK_SIZE)?);
        mask.iter_mut().zip(real).for_each(|(wanted, real)| *wanted &= real);
        if mask == [0; MASK_SIZE] {
            return Err(libc::EINVAL);
        }
        set_hint(self.guest, thread, Hint::Affinity, &mask)
    }

    /// The calls on schedulers have an errno of their own for a negative id.
    fn scheduled_thread(&self, id: i32) -> Result<i32, Errno> {
        if id < 0 { Err(libc::EINVAL) } else { self.thread(id) }
    }

    pub(super) fn scheduler(&self, id: i32) -> Result<usize, Errno> {
        let set = self.number(self.scheduled_thread(id)?, Hint::Scheduler);
        Ok(set.unwrap_or(libc::SCHED_OTHER) as usize)
    }

    pub(super) fn set_scheduler(
        &self,
        id: i32,
        scheduler: Option<i32>,
        parameters: usize,
    ) -> Result<usize, Errno> {
        if parameters == 0 {
            return Err(libc::EINVAL);
        }
        let (thread, priority) = (self.scheduled_thread(id)?, self.read(parameters)?);
        let scheduler = scheduler.map_or_else(|| self.scheduler(id).map(|it| it as i32), Ok)?;
        match (scheduler & !libc::SCHED_RESET_ON_FORK, i32::from_ne_bytes(priority)) {
            (libc::SCHED_OTHER | libc::SCHED_BATCH | libc::SCHED_IDLE, 0) => {
                set_hint(self.guest, thread, Hint::Scheduler, &scheduler.to_ne_bytes())
            }
            (libc::SCHED_FIFO | libc::SCHED_RR, 1..=99) => Err(self.refuse(libc::EPERM)),
            _ => Err(libc::EINVAL),
        }
    }

    /// A thread that does not run in real time has no static priority and no fixed slice.
    pub(super) fn answer_zeros<T>(&self, id: i32, address: usize) -> Result<usize, Errno> {
        self.scheduled_thread(id)?;
        self.answer(address, &[0; size_of::<libc::timespec>()][..size_of::<T>()])
    }
}
