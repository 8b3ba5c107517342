//! Forks workers from a template that has run nothing, once a sandbox goes through many of them.
//!
//! They inherit its filter, which the kernel would otherwise compile for each. A sandbox that keeps
//! its workers is spared the extra process.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use sandgate_core::fault::Outcome;
use sandgate_core::host::{NewGuest, Template};
use sandgate_core::os::lock;

use super::servers::Servers;
use crate::options::Origin;

/// A template costs about as much as it saves on three workers.
const WORTH_A_TEMPLATE: usize = 8;

#[derive(Default)]
pub struct BlankTemplate(Mutex<Option<Arc<dyn Template>>>);

impl BlankTemplate {
    /// `None` leaves the worker to the server, which also gives the reason if that cannot start.
    pub fn spawn(
        &self,
        servers: &Servers,
        spawn_template: impl FnOnce() -> Outcome<NewGuest>,
    ) -> Option<NewGuest> {
        // A template's failure can cost the server, and a second fork of the host would differ.
        if servers.options.origin != Origin::Fresh || servers.options.ipc_channel {
            return None;
        }
        let current = lock(&self.0).clone();
        let template = current.or_else(|| self.make(servers, spawn_template))?;
        let guest = template.spawn().ok().flatten();
        if guest.is_none() {
            lock(&self.0).take_if(|current| Arc::ptr_eq(current, &template));
        }
        guest
    }

    fn make(
        &self,
        servers: &Servers,
        spawn_template: impl FnOnce() -> Outcome<NewGuest>,
    ) -> Option<Arc<dyn Template>> {
        // One thread gets to try, and after a failure the count starts again.
        let reset_if_due = |ended| (ended >= WORTH_A_TEMPLATE).then_some(0);
        servers.latest().ended_workers.fetch_update(Relaxed, Relaxed, reset_if_due).ok()?;
        let (mailbox, mut worker) = spawn_template().ok()?;
        let template: Arc<dyn Template> = worker.keep_state(&mailbox).ok()??.into();
        let _other = lock(&self.0).replace(Arc::clone(&template));
        Some(template)
    }
}
