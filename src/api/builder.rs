//! Makes sandboxes at run time.

use std::borrow::Borrow;
use std::ffi::OsStr;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use sandgate_core::policy::List;

use crate::host::Sandbox;
use crate::settings::Settings;

/// Collects the settings of a sandbox that is made at run time. It has a method for each of
/// [`Sandbox`]'s, and takes any iterator where that takes a constant list.
#[derive(Debug)]
#[must_use]
pub struct SandboxBuilder(pub(super) Sandbox);

impl Sandbox {
    /// Starts on a sandbox whose name or settings are known only at run time.
    ///
    /// Two with one name are still two sandboxes. Pass one to a function that names it as
    /// `in = <argument>`.
    ///
    /// ```
    /// use sandgate::{Fault, Sandbox, sandboxed};
    /// use std::time::Duration;
    ///
    /// #[sandboxed(in = sandbox)]
    /// fn greeting(sandbox: &Sandbox) -> Result<Option<String>, Fault> {
    ///     Ok(std::env::var("GREETING").ok())
    /// }
    ///
    /// let id = 7;
    /// let tenant = Sandbox::builder(format!("tenant-{id}"))
    ///     .timeout(Duration::from_secs(2))
    ///     .env([("GREETING", format!("hello, {id}"))])
    ///     .build();
    /// assert_eq!(greeting(&tenant)?.unwrap(), "hello, 7");
    /// # Ok::<(), Fault>(())
    /// ```
    pub fn builder(name: impl Into<String>) -> SandboxBuilder {
        SandboxBuilder(Self::unique(Settings { name: name.into().into(), ..Settings::new("") }))
    }
}

impl SandboxBuilder {
    /// The sandbox, which starts at its first call. Dropping the last `Arc` frees all that it has.
    #[must_use]
    pub fn build(self) -> Arc<Sandbox> {
        Arc::new(self.0)
    }

    /// See [`Sandbox::allow_read`]. A single `&Path` grants that path, not each of its parts.
    pub fn allow_read(mut self, paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.0.settings.grants.read = path_list(paths.into_iter());
        self
    }

    /// See [`Sandbox::allow_write`]. A single `&Path` grants that path, not each of its parts.
    pub fn allow_write(mut self, paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.0.settings.grants.write = path_list(paths.into_iter());
        self
    }

    /// See [`Sandbox::env`].
    pub fn env<N: AsRef<OsStr>, V: AsRef<OsStr>>(
        mut self,
        variables: impl IntoIterator<Item: Borrow<(N, V)>>,
    ) -> Self {
        let own = |(name, value): &(N, V)| (name.as_ref().to_owned(), value.as_ref().to_owned());
        self.0.settings.grants.variables =
            variables.into_iter().map(|it| own(it.borrow())).collect();
        self
    }

    /// See [`Sandbox::allow_env`].
    pub fn allow_env(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.0.settings.grants.environment =
            names.into_iter().map(|it| it.as_ref().into()).collect();
        self
    }

    /// See [`Sandbox::allow_calls`]. It does not keep those sandboxes alive.
    pub fn allow_calls(mut self, sandboxes: impl IntoIterator<Item: AsRef<Sandbox>>) -> Self {
        let roster = |sandbox: &Sandbox| Arc::clone(&sandbox.runtime().source.roster);
        self.0.callees = sandboxes.into_iter().map(|it| roster(it.as_ref())).collect();
        self
    }

    /// Lets guests call each function, by its offset, in the sandbox beside it.
    #[cfg(has_backends)]
    pub(crate) fn allow_calls_at(mut self, functions: &[(usize, &Sandbox)]) -> Self {
        let identified = |&(offset, callee): &(usize, &Sandbox)| (offset, callee.identity());
        self.0.settings.callable = functions.iter().map(identified).collect();
        let by_identity = functions.iter().map(|&(_, callee)| (callee.identity(), callee));
        self.allow_calls(std::collections::BTreeMap::from_iter(by_identity).into_values())
    }
}

fn path_list<I: Iterator<Item: AsRef<Path>>>(paths: I) -> List<&'static str, PathBuf> {
    // A `&Path` iterates over its parts, and the first of those would grant `/`.
    let parts = [typeid::of::<path::Iter<'_>>(), typeid::of::<path::Components<'_>>()];
    if parts.contains(&typeid::of::<I>()) {
        return List::from_iter([paths.collect()]);
    }
    paths.map(|path| path.as_ref().to_owned()).collect()
}
