//! The budget that is in force on this thread.
#![allow(unsafe_code, reason = "a thread-local points to a scope on the stack")]

use std::cell::{Cell, OnceCell, RefCell};
use std::ptr;

use serde::de;

use super::fingerprint::{KnownStructs, KnownVariants};
use super::outline::Outline;
use crate::nesting::Nesting;
use crate::{Budget, Error};

thread_local! {
    /// Null, or the scope of the innermost `enter` that is still running on this thread.
    static CURRENT: Cell<*const Scope> = const { Cell::new(ptr::null()) };
}

pub(super) struct Scope {
    pub(super) budget: RefCell<Budget>,
    pub(super) nesting: Nesting,
    pub(super) positional: Cell<bool>,
    pub(super) outline: Outline,
    pub(super) structs: KnownStructs,
    pub(super) variants: KnownVariants,
    pub(super) refusal: OnceCell<Error>,
}

impl Scope {
    #[inline]
    pub(super) fn new(budget: Budget, outline: Outline) -> Self {
        Self {
            budget: RefCell::new(budget),
            nesting: Nesting::outermost(budget.max_depth()),
            positional: Cell::new(false),
            outline,
            structs: KnownStructs::default(),
            variants: KnownVariants::default(),
            refusal: OnceCell::new(),
        }
    }

    #[inline]
    pub(super) fn enter<R>(&self, run: impl FnOnce() -> R) -> R {
        struct Restore(*const Scope);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }
        let _outer = Restore(CURRENT.replace(self));
        run()
    }

    #[inline]
    pub(super) fn with_current<R>(run: impl FnOnce(&Scope) -> R) -> R {
        let mut fallback = None;
        // SAFETY: `enter` keeps the scope borrowed for as long as `CURRENT` points to it, also when
        // it unwinds. This call is nested in that one, and the reference cannot leave `run`.
        run(match unsafe { CURRENT.get().as_ref() } {
            Some(scope) => scope,
            None => fallback.insert(Scope::new(Budget::for_input(0), Outline::default())),
        })
    }

    #[inline]
    pub(super) fn charge<R, E: de::Error>(
        &self,
        charge: impl FnOnce(&mut Budget) -> Result<R, Error>,
    ) -> Result<R, E> {
        charge(&mut self.budget.borrow_mut()).map_err(|error| self.refuse(error))
    }

    /// Records `error`, and words it as the format's own.
    #[cold]
    pub(super) fn refuse<E: de::Error>(&self, error: Error) -> E {
        E::custom(self.refusal.get_or_init(|| error))
    }
}
