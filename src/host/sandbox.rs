//! What a sandbox is: its settings, and its state in this process.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sandgate_core::guest;
use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::image;
use sandgate_core::policy::List;

use super::{OwnedRuntime, Roster, Runtime};
use crate::settings::Settings;

/// A place for sandboxed functions to run, with its limits and its policy.
///
/// It starts at its first call. Its guests keep their state from call to call, and lose it at a fault.
/// A fresh guest's statics are as they are before `main`; [`setup`](Self::setup) can initialise them.
///
/// Make one as a `static`, or at run time with [`builder`](Self::builder). Dropping one ends its
/// guests, once its last [`Session`](crate::Session) has ended, and makes its handles stale.
///
/// ```
/// use sandgate::{Fault, Sandbox, sandboxed};
/// use std::time::Duration;
///
/// static MATHS: Sandbox = Sandbox::named("maths").timeout(Duration::from_secs(2));
///
/// #[sandboxed(in = MATHS)]
/// fn divide(a: u32, b: u32) -> Result<u32, Fault> {
///     Ok(a / b)
/// }
///
/// assert!(divide(1, 0).is_err());
/// assert_eq!(divide(84, 2).unwrap(), 42);
/// ```
pub struct Sandbox {
    pub(crate) settings: Settings,
    pub(crate) callees: Callees,
    identity: Identity,
    /// In a forked host, a session's has a runtime that stands alone.
    pub(super) is_session: bool,
    runtime: PerProcess<OwnedRuntime>,
}

/// The sandboxes that a sandbox's guests may call.
pub type Callees = List<&'static Sandbox, Arc<Roster>>;

#[derive(Clone, Copy)]
enum Identity {
    /// It follows from where the sandbox lies in the program, or else from its name.
    Implied,
    Given(u64),
    /// That of whichever guest asks.
    Own,
}

/// In a guest: stands for the sandbox that it runs in.
pub static OWN_SANDBOX: Sandbox = Sandbox::with(Settings::new("this sandbox"), Identity::Own);

// A panic leaves a sandbox usable: the instance that it interrupted is discarded.
impl std::panic::RefUnwindSafe for Sandbox {}
impl std::panic::UnwindSafe for Sandbox {}

impl Sandbox {
    pub(crate) const fn new(settings: Settings) -> Self {
        Self::with(settings, Identity::Implied)
    }

    /// One that no other is mistaken for, whatever their names.
    pub(crate) fn unique(settings: Settings) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        // A guest counts from the start again.
        let range = if guest::in_guest() { 3 << 61 } else { 1 << 62 };
        Self::with(settings, Identity::Given(range | COUNT.fetch_add(1, Relaxed)))
    }

    /// The one through which a session's calls go.
    pub(super) fn around(runtime: OwnedRuntime) -> Self {
        let identity = Identity::Given(runtime.source.roster.identity);
        let mut sandbox = Self::with(runtime.settings.clone(), identity);
        sandbox.callees = runtime.source.callees.clone();
        sandbox.is_session = true;
        sandbox.runtime.get_or(|| runtime);
        sandbox
    }

    const fn with(settings: Settings, identity: Identity) -> Self {
        Self {
            settings,
            callees: List::EMPTY,
            identity,
            is_session: false,
            runtime: PerProcess::new(),
        }
    }

    #[inline]
    pub(crate) fn runtime(&self) -> &Runtime {
        self.runtime.get_or(|| Runtime::open(self, self.runtime.inherited().map(|it| &**it)))
    }

    /// A number that is the same for this sandbox in every copy of the program that has it.
    #[inline]
    pub(crate) fn identity(&self) -> u64 {
        match self.identity {
            Identity::Given(identity) => identity,
            Identity::Own => guest::config().map_or(u64::MAX, |config| config.identity),
            Identity::Implied => {
                let offset = (std::ptr::from_ref(self) as usize).wrapping_sub(image::base());
                if offset < image::size() {
                    return offset as u64;
                }
                // One that was made at run time has another address in each copy.
                let mut hasher = DefaultHasher::new();
                self.settings.name.hash(&mut hasher);
                hasher.finish() | 1 << 63
            }
        }
    }
}

impl AsRef<Self> for Sandbox {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandbox").field("name", &self.settings.name).finish_non_exhaustive()
    }
}
