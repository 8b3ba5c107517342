//! The settings that take a constant list, for which the builder takes an iterator.

use crate::host::Sandbox;

/// Settings that are lists.
impl Sandbox {
    /// Lets guests read these files, and all below these directories.
    ///
    /// A grant names a path, whatever is there now. One that does not exist at the start may be a
    /// mistake, so [`report`](Self::report) lists it. A second call replaces the list.
    ///
    /// A grant does not follow a link that lies in a writable path, since a guest could have put it
    /// there. Grant the link's target instead.
    ///
    /// Under `mpk`, a guest that closes a file can drop the host's POSIX locks on it. So do not
    /// grant a file that the host locks, such as its SQLite database.
    #[must_use]
    pub const fn allow_read(mut self, paths: &'static [&'static str]) -> Self {
        self.settings.grants.read.set(paths);
        self
    }

    /// Like [`allow_read`](Self::allow_read), and lets guests create, change and delete there too.
    /// They may set modes and times, but never a set-uid or set-gid bit.
    #[must_use]
    pub const fn allow_write(mut self, paths: &'static [&'static str]) -> Self {
        self.settings.grants.write.set(paths);
        self
    }

    /// Sets variables in guests only. They win over those that guests get from the host.
    ///
    /// A second call replaces the list.
    ///
    /// C constructors see them too, except under [`Start::Fork`](crate::Start::Fork), where those have run in the host.
    /// If a name is empty or has a `=`, or a name or value has a NUL, the sandbox does not start:
    /// calls fail with [`Unavailable`](crate::FaultKind::Unavailable).
    ///
    /// ```
    /// # use sandgate::Sandbox;
    /// static IMAGES: Sandbox = Sandbox::named("images").env(&[("MAGICK_THREAD_LIMIT", "1")]);
    ///
    /// let limit = IMAGES.call(|()| std::env::var("MAGICK_THREAD_LIMIT").ok(), ());
    /// assert_eq!(limit.unwrap().as_deref(), Some("1"));
    /// ```
    #[must_use]
    pub const fn env(mut self, variables: &'static [(&'static str, &'static str)]) -> Self {
        self.settings.grants.variables.set(variables);
        self
    }

    /// Passes these environment variables to guests, as they are when the sandbox starts.
    ///
    /// A name that ends in `*` matches all that start like it. A second call replaces the list.
    #[must_use]
    pub const fn allow_env(mut self, names: &'static [&'static str]) -> Self {
        self.settings.grants.environment.set(names);
        self
    }

    /// Lets guests call the `#[sandboxed]` functions of these sandboxes.
    ///
    /// A second call replaces the list.
    #[must_use]
    pub const fn allow_calls(mut self, sandboxes: &'static [&'static Sandbox]) -> Self {
        self.callees.set(sandboxes);
        self
    }

    #[doc(hidden)]
    pub const fn allow_all_env(self) -> Self {
        self.allow_env(&["*"])
    }

    #[doc(hidden)]
    pub const fn family(mut self, family: &'static str) -> Self {
        self.settings.family = Some(family);
        self
    }

    #[doc(hidden)]
    pub const fn fork_unless_mpk_is_named(mut self) -> Self {
        self.settings.prefers_fork = true;
        self
    }
}
