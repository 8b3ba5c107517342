//! A guest for one caller's sole use.

use std::fmt;
use std::ops::Deref;
use std::time::Instant;

use sandgate_core::fault::{Fault, Outcome};

use crate::host::{OpenSession, Sandbox, report_fault};

/// One fresh guest, which serves only the calls that go through this. It goes wherever a `&Sandbox`
/// does, and calls that take its handles find it by themselves.
///
/// Dropping it discards the guest, and makes those handles stale. Until then it counts as one of its
/// sandbox's [`instances`](Sandbox::instances), for which other calls wait. So a thread that holds
/// the last instance must not make a plain call. A session avoids an instance that has live handles
/// while another is free; if it has to take one, calls on those handles wait for it too.
///
/// The guest keeps its state from call to call, even in a `transient` sandbox, and `max_calls` and
/// `idle_timeout` leave it alone. After a fault, the session goes on with another fresh guest.
///
/// On a session, [`cancel`](Sandbox::cancel), [`reset`](Sandbox::reset) and
/// [`shutdown`](Sandbox::shutdown) reach only its own guest. `setup` and `snapshot` are refused, and
/// the other methods are the sandbox's.
///
/// ```
/// use sandgate::{Fault, Sandbox, sandboxed};
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
///
/// static COUNTERS: Sandbox = Sandbox::named("counters");
///
/// #[sandboxed(in = sandbox)]
/// fn next(sandbox: &Sandbox) -> Result<u32, Fault> {
///     static COUNT: AtomicU32 = AtomicU32::new(0);
///     Ok(COUNT.fetch_add(1, Relaxed))
/// }
///
/// for _request in 0..2 {
///     let session = COUNTERS.session()?;
///     assert_eq!((next(&session)?, next(&session)?), (0, 1));
/// }
/// # Ok::<(), Fault>(())
/// ```
pub struct Session(Box<OpenSession>);

// As for a sandbox.
impl std::panic::RefUnwindSafe for Session {}
impl std::panic::UnwindSafe for Session {}

/// Sessions.
impl Sandbox {
    /// Takes a fresh guest, from the [`snapshot`](Self::snapshot) if there is one. It waits for an
    /// instance as a call does, within the [`deadline`](Self::deadline) and
    /// [`max_queue`](Self::max_queue).
    pub fn session(&self) -> Result<Session, Fault> {
        self.opened(self.runtime().session(None))
    }

    /// Like [`session`](Self::session). At `end`, the wait for a guest and every call in the session
    /// fail with [`Timeout`](crate::FaultKind::Timeout). The instance is then free for others, even
    /// if the session has not been dropped.
    pub fn session_until(&self, end: Instant) -> Result<Session, Fault> {
        self.opened(self.runtime().session(Some(end)))
    }

    /// Like [`session`](Self::session), without blocking. Needs the feature `async`.
    ///
    /// Dropping the future gives up its place in the queue.
    #[cfg(feature = "async")]
    pub async fn session_async(&self) -> Result<Session, Fault> {
        self.opened(self.runtime().session_async(None).await)
    }

    /// Like [`session_until`](Self::session_until), without blocking. Needs the feature `async`.
    #[cfg(feature = "async")]
    pub async fn session_until_async(&self, end: Instant) -> Result<Session, Fault> {
        self.opened(self.runtime().session_async(Some(end)).await)
    }

    fn opened(&self, session: Outcome<OpenSession>) -> Result<Session, Fault> {
        session
            .map(|it| Session(it.into()))
            .map_err(|cause| report_fault(self.runtime(), None, cause))
    }
}

impl Deref for Session {
    type Target = Sandbox;

    #[inline]
    fn deref(&self) -> &Sandbox {
        &self.0.sandbox
    }
}

impl AsRef<Sandbox> for Session {
    fn as_ref(&self) -> &Sandbox {
        self
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("sandbox", &self.settings.name).finish_non_exhaustive()
    }
}
