//! Serves futexes, and does to them what the kernel does as a thread ends.

use sandgate_core::os::Errno;
use sandgate_core::policy::supervise::Syscall;

use super::Monitor;

const WORD: usize = size_of::<u32>();

/// A `struct robust_list_head`: the first entry, the distance from an entry to its futex, and the
/// entry that is being added or removed.
type RobustList = [usize; 3];

impl Monitor<'_> {
    #[inline]
    pub(super) fn serve_futex(&self, call: &Syscall) -> Result<usize, Errno> {
        let [first, operation, _, timeout, second, _] = call.args;
        // Waking reads no memory, so the guest's rights would not keep it from the host's futexes.
        let own =
            |address| self.domain.memory.holds(address, WORD).then_some(()).ok_or(libc::EFAULT);
        own(first)?;
        match operation as i32 & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME) {
            libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => self.forward_once(call),
            // Repeating it would draw its timeout out, and every user copes with an interruption.
            libc::FUTEX_WAIT if timeout != 0 => self.forward_once(call),
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => {
                self.uninterrupted(|| self.forward_once(call))
            }
            libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE | libc::FUTEX_WAKE_OP => {
                own(second).and_then(|()| self.forward_once(call))
            }
            _ => Err(libc::ENOSYS),
        }
    }

    /// Writes a futex, which shows that it is the guest's, and wakes one waiter.
    fn store_and_wake(&self, address: usize, value: u32) {
        if self.domain.memory.write_value(address, &value).is_ok() {
            self.wake_one(address);
        }
    }

    fn wake_one(&self, address: usize) {
        let args = [address, libc::FUTEX_WAKE as usize, 1, 0, 0, 0];
        let _ = self.serve_futex(&Syscall { number: libc::SYS_futex, args });
    }

    /// Does what `CLONE_CHILD_CLEARTID` asks for as a thread ends.
    pub(super) fn clear_thread_id(&self, address: usize) {
        self.store_and_wake(address, 0);
    }

    pub(super) fn set_robust_list(&self, head: usize, size: usize) -> Result<usize, Errno> {
        if size != size_of::<RobustList>() {
            return Err(libc::EINVAL);
        }
        self.robust_list.set(head);
        Ok(0)
    }

    /// Marks the robust mutexes that this thread holds as having lost their owner.
    #[cold]
    pub(super) fn release_robust_mutexes(&self) {
        /// As in Linux. The list may be a loop.
        const MOST_ENTRIES: usize = 2048;
        /// Marks an entry whose mutex has priority inheritance.
        const TAG: usize = 1;
        let (memory, head) = (self.domain.memory, self.robust_list.get());
        let Ok([first, offset, changing]) = memory.read_value::<RobustList>(head) else { return };
        let (mut entry, changing) = (first & !TAG, changing & !TAG);
        for _ in 0..MOST_ENTRIES {
            // A mutex may be freed as soon as it is released.
            let (false, Ok(next)) = (entry == head, memory.read_value::<usize>(entry)) else {
                break;
            };
            if entry != changing {
                self.release_if_held(entry.wrapping_add(offset));
            }
            entry = next & !TAG;
        }
        if changing != 0 {
            self.release_if_held(changing.wrapping_add(offset));
            // The thread may have unlocked it, but not yet woken anyone.
            self.wake_one(changing.wrapping_add(offset));
        }
    }

    fn release_if_held(&self, address: usize) {
        let is_own = |word: u32| word & libc::FUTEX_TID_MASK == self.block.thread_id as u32;
        if address.is_multiple_of(WORD) && self.domain.memory.read_value(address).is_ok_and(is_own)
        {
            // Another thread can only set the waiters' bit meanwhile, so setting it here loses nothing.
            self.store_and_wake(address, libc::FUTEX_OWNER_DIED | libc::FUTEX_WAITERS);
        }
    }
}
