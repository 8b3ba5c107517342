//! A sandbox's methods for audit mode.

use super::SandboxBuilder;
use crate::audit::{self, AuditReport};
use crate::host::Sandbox;

impl Sandbox {
    /// Lets guests read and write the host's memory, and records each access. Needs the feature `audit`.
    ///
    /// **This turns the host's protection off.** Use it with trusted input, to learn what a library
    /// must be given as an argument or in a [`Shared`](crate::Shared). It pins the `mpk` backend.
    /// With another backend or [`HostileCode`](crate::Threat::HostileCode) the sandbox is
    /// [`Unavailable`](crate::FaultKind::Unavailable).
    #[must_use]
    pub const fn audit(mut self) -> Self {
        self.settings.audit = true;
        self
    }

    /// The accesses to host memory that [`audit`](Self::audit) has recorded in this process.
    pub fn audit_report(&self) -> AuditReport {
        audit::report(&self.runtime().source.settings)
    }
}

impl SandboxBuilder {
    /// See [`Sandbox::audit`].
    pub fn audit(self) -> Self {
        Self(self.0.audit())
    }
}
