//! One sandbox's fork server, which is replaced when it may no longer serve.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::host::Config;
use sandgate_core::os::lock;
use sandgate_core::os::stdio::ReservedStdio;

use super::credentials::Credentials;
use super::launch::ServerHandle;
use crate::options::{Options, Origin};

/// A server's workers share one layout and one stack canary, and each fault may have been a guess at
/// them. Finding even one byte takes 128 on average.
pub const MOST_GUESSES: usize = 16;

pub struct Servers {
    pub config: Config,
    pub options: Options,
    latest: Mutex<Arc<ServerHandle>>,
}

pub fn reserve_stdio() -> Outcome<ReservedStdio> {
    ReservedStdio::reserve().map_err(|error| Cause::unavailable("open a descriptor", error))
}

impl Servers {
    pub fn launch(config: &Config, options: Options) -> Outcome<Self> {
        let latest = Mutex::new(Arc::new(ServerHandle::launch(config, options)?));
        Ok(Self { config: config.clone(), options, latest })
    }

    pub fn latest(&self) -> Arc<ServerHandle> {
        Arc::clone(&lock(&self.latest))
    }

    /// A fork of the host would have the same layout again.
    pub fn bounds_guesses(&self) -> bool {
        self.options.hostile && self.options.origin == Origin::Fresh
    }

    /// Why `server` must fork no more workers, if that is so.
    pub fn objection_to(&self, server: &ServerHandle) -> Option<&'static str> {
        if server.connection.is_gone() {
            Some("the fork server has ended")
        } else if server.credentials != Credentials::of_this_thread() {
            Some("the host has changed its user, groups, root directory or namespaces")
        } else if server.may_have_orphan.load(Relaxed) {
            Some("a template has failed in the middle of a fork")
        } else if self.bounds_guesses() && server.faults.load(Relaxed) >= MOST_GUESSES {
            Some("the guests' layout has seen too many faults")
        } else {
            None
        }
    }

    /// A server to which there is no objection. One that is replaced lives on for as long as its
    /// workers do.
    pub fn usable(&self) -> Outcome<Arc<ServerHandle>> {
        let mut latest = lock(&self.latest);
        let server = Arc::clone(&latest);
        let Some(why) = self.objection_to(&server) else { return Ok(server) };
        let new = ServerHandle::launch(&self.config, self.options).map_err(|cause| {
            Cause::new(cause.kind, format!("{why}, and a new server cannot start: {cause}"))
        })?;
        *latest = Arc::new(new);
        let new = Arc::clone(&latest);
        // Ending the old one may take a while.
        drop(latest);
        Ok(new)
    }
}
