//! What a `sandgate_sandbox` stands for.

use std::sync::Arc;

use sandgate::{Sandbox, Session};

use crate::handles::{Object, object, sandgate_sandbox};
use crate::status::{Failure, Outcome};

pub(crate) enum Place {
    Sandbox(Arc<Sandbox>),
    Session(Session),
}

object!(sandgate_sandbox => Place);

impl Place {
    #[inline(always)]
    pub fn sandbox<'a>(handle: *const sandgate_sandbox) -> Outcome<&'a Sandbox> {
        Ok(match Self::of(handle)? {
            Self::Sandbox(sandbox) => sandbox,
            Self::Session(session) => session,
        })
    }

    /// Refuses a session, since a nested call would go past it to its sandbox.
    pub fn callee<'a>(handle: *const sandgate_sandbox) -> Outcome<&'a Sandbox> {
        match Self::of(handle)? {
            Self::Sandbox(sandbox) => Ok(sandbox),
            Self::Session(_) => Err(Failure::invalid("a session cannot be a callee")),
        }
    }
}
