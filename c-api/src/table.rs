//! Gives values keys that C can hold, and that can be checked.
//!
//! It has no lock, so a lookup writes nothing and a fork finds it whole.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use once_cell::race::OnceBox;

const CHUNK: usize = 1 << 10;
pub(crate) const CAPACITY: usize = CHUNK * CHUNK;

/// No pointer into a process has it, so none is taken for a key, and C cannot read through a key.
const MARK: usize = 1 << 63;

/// A key is `MARK | serial * CAPACITY | index`. No table has another's serial numbers.
static SERIALS: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Table<T> {
    chunks: [OnceBox<[Slot<T>; CHUNK]>; CHUNK],
    /// Where the search for a free slot starts.
    first_free: AtomicUsize,
    values: PhantomData<T>,
}

/// Invariant: while `key` is not 0, `value` is a `Box` that the slot owns.
struct Slot<T> {
    key: AtomicUsize,
    value: AtomicPtr<T>,
}

impl<T: Send + Sync> Table<T> {
    pub const fn new() -> Self {
        let chunks = [const { OnceBox::new() }; CHUNK];
        Self { chunks, first_free: AtomicUsize::new(0), values: PhantomData }
    }

    /// Returns `None` if the table is full.
    pub fn insert(&self, value: T) -> Option<usize> {
        let (value, first) = (Box::into_raw(Box::new(value)), self.first_free.load(Relaxed));
        for index in (first..CAPACITY).chain(0..first) {
            let slot = &self.chunks[index / CHUNK].get_or_init(empty_chunk)[index % CHUNK];
            if slot.value.compare_exchange(ptr::null_mut(), value, Acquire, Relaxed).is_ok() {
                let _ = self.first_free.compare_exchange(first, index + 1, Relaxed, Relaxed);
                let key = MARK | SERIALS.fetch_add(1, Relaxed).wrapping_mul(CAPACITY) | index;
                slot.key.store(key, Release);
                return Some(key);
            }
        }
        // SAFETY: no slot has taken the box.
        drop(unsafe { Box::from_raw(value) });
        None
    }

    #[inline(always)]
    pub fn get(&self, key: usize) -> Option<&T> {
        let slot = self.slot(key).filter(|slot| slot.key.load(Acquire) == key)?;
        // SAFETY: by the invariant it is a box, and whoever removes it waits for this borrow.
        Some(unsafe { &*slot.value.load(Relaxed) })
    }

    /// # Safety
    /// No other thread may be getting this key, and nothing that was got for it may be in use.
    pub unsafe fn remove(&self, key: usize) -> Option<Box<T>> {
        let slot = self.slot(key)?;
        slot.key.compare_exchange(key, 0, AcqRel, Relaxed).ok()?;
        let value = slot.value.swap(ptr::null_mut(), AcqRel);
        self.first_free.fetch_min(key % CAPACITY, Relaxed);
        // SAFETY: by the invariant it is a box, and only this thread has cleared its key.
        Some(unsafe { Box::from_raw(value) })
    }

    #[inline(always)]
    fn slot(&self, key: usize) -> Option<&Slot<T>> {
        let chunk = self.chunks[key % CAPACITY / CHUNK].get().filter(|_| key & MARK != 0)?;
        Some(&chunk[key % CHUNK])
    }
}

/// It is not built on the stack, of which a C thread may have little.
fn empty_chunk<T>() -> Box<[Slot<T>; CHUNK]> {
    let empty = |_| Slot { key: AtomicUsize::new(0), value: AtomicPtr::default() };
    Box::<[_]>::from_iter((0..CHUNK).map(empty)).try_into().ok().expect("it has that length")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(table: &Table<usize>, key: usize) -> Option<usize> {
        table.get(key).copied()
    }

    fn remove(table: &Table<usize>, key: usize) -> Option<usize> {
        // SAFETY: each key has one thread, and `get` keeps no borrow.
        unsafe { table.remove(key) }.map(|value| *value)
    }

    #[test]
    fn only_a_live_key_of_this_table_finds_a_value() {
        let (table, other) = (Table::new(), Table::new());
        let (old, foreign) = (table.insert(1).unwrap(), other.insert(2).unwrap());
        assert_eq!(remove(&table, old), Some(1));
        assert_eq!((get(&table, 0), remove(&table, 0)), (None, None));
        let new = table.insert(3).unwrap();
        assert_eq!(new % CAPACITY, old % CAPACITY, "the slot is used again");
        for wrong in [0, old, foreign, new & !MARK, usize::MAX] {
            assert_eq!((get(&table, wrong), remove(&table, wrong)), (None, None));
        }
        assert_eq!(get(&table, new), Some(3));
    }

    #[test]
    fn threads_keep_their_own_values() {
        let table = Table::new();
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let table = &table;
                scope.spawn(move || {
                    for round in 0..20 {
                        let values = (0..600).map(|number| (thread * 20 + round) * 600 + number);
                        let keys = Vec::from_iter(values.map(|it| (table.insert(it).unwrap(), it)));
                        for (key, value) in keys {
                            assert_eq!(get(table, key), Some(value));
                            assert_eq!(remove(table, key), Some(value));
                        }
                    }
                });
            }
        });
    }
}
