//! Locks that take no notice of poison.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex`. Nothing that sandgate guards is left half-changed by a panic.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
