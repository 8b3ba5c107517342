//! State that starts afresh in a forked child, where other threads' locks would stay locked.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::*};

static GENERATION: AtomicU64 = AtomicU64::new(0);

/// A number that differs between a process and its forked child.
#[inline]
pub fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

/// Starts counting forks.
pub fn watch() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }
    // Not a `Once`, which a fork could leave running for ever. Registering twice is harmless.
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.load(Acquire) {
        let _ = super::process::at_fork(None, None, in_child);
        WATCHING.store(true, Release);
    }
}

/// A value made on first use in each process. The parent's is leaked in a child, never dropped.
pub struct PerProcess<T>(AtomicPtr<(u64, T)>, PhantomData<fn() -> T>);

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let stored = *self.0.get_mut();
        // SAFETY: a stored pointer comes from a box that only this frees, and nothing borrows
        // `self` any more. It was stored for a `T` that may be sent to this thread.
        unsafe {
            if stored.as_ref().is_some_and(|(made_in, _)| *made_in == generation()) {
                drop(Box::from_raw(stored));
            }
        }
    }
}

impl<T: Send + Sync> PerProcess<T> {
    /// No value yet.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    /// This process's value, if it has one.
    #[inline]
    pub fn existing(&self) -> Option<&T> {
        self.current(self.0.load(Acquire))
    }

    /// The value of the nearest ancestor that had one, until this process has its own. A lock in it
    /// may be held for ever.
    pub fn inherited(&self) -> Option<&T> {
        let (made_in, value) = self.entry(self.0.load(Acquire))?;
        (*made_in != generation()).then_some(value)
    }

    /// This process's value.
    pub fn get(&self) -> &T
    where
        T: Default,
    {
        self.get_or(T::default)
    }

    /// This process's value. Racing threads may each run `make`; one result is kept.
    #[inline]
    pub fn get_or(&self, make: impl FnOnce() -> T) -> &T {
        self.existing().unwrap_or_else(|| self.install(make))
    }

    #[inline]
    fn current(&self, stored: *mut (u64, T)) -> Option<&T> {
        let (made_in, value) = self.entry(stored)?;
        (*made_in == generation()).then_some(value)
    }

    #[inline]
    fn entry(&self, stored: *mut (u64, T)) -> Option<&(u64, T)> {
        // SAFETY: a pointer that has been stored comes from a box that outlives `self`'s borrows.
        unsafe { stored.as_ref() }
    }

    #[cold]
    fn install(&self, make: impl FnOnce() -> T) -> &T {
        watch();
        let made = Box::into_raw(Box::new((generation(), make())));
        let stored =
            self.0.fetch_update(AcqRel, Acquire, |old| self.current(old).is_none().then_some(made));
        if stored.is_err() {
            // SAFETY: `made` came from `Box::into_raw` above and was not published.
            drop(unsafe { Box::from_raw(made) });
        }
        self.existing().expect("a value of this generation has just been stored")
    }
}
