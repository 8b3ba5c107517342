//! The tenants' sandboxes. Each starts at its first upload, and an idle one makes way for a new one.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use sandgate::Sandbox;
use tokio::task::spawn_blocking;

use crate::answer::Failure;
use crate::sandbox;

const MAX_TENANTS: usize = 8;

/// The one that was used last is at the end.
static TENANTS: Mutex<Vec<Arc<Tenant>>> = Mutex::new(Vec::new());

/// A request holds this while it runs, which keeps the tenant in the list.
pub struct Tenant {
    name: String,
    sandbox: Mutex<Option<Arc<Sandbox>>>,
}

impl Tenant {
    pub fn check_name(name: &str) -> Result<(), Failure> {
        let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        if (1..=32).contains(&name.len()) && name.bytes().all(is_plain) {
            return Ok(());
        }
        Err(Failure(StatusCode::BAD_REQUEST, "a tenant's name is 1 to 32 of a-z, 0-9 and -".into()))
    }

    pub fn admit(name: String) -> Result<Arc<Self>, Failure> {
        let mut tenants = TENANTS.lock().unwrap();
        let tenant = match tenants.iter().position(|tenant| tenant.name == name) {
            Some(index) => tenants.remove(index),
            None => Arc::new(Self { name, sandbox: Mutex::default() }),
        };
        if tenants.len() == MAX_TENANTS {
            let full =
                || Failure(StatusCode::SERVICE_UNAVAILABLE, "too many tenants are busy".into());
            let idle = tenants.iter().position(|it| Arc::strong_count(it) == 1).ok_or_else(full)?;
            let idle = tenants.remove(idle);
            // Dropping a sandbox waits for its processes to end.
            spawn_blocking(|| drop(idle));
        }
        tenants.push(Arc::clone(&tenant));
        Ok(tenant)
    }

    /// Starts it, if no request has yet.
    pub async fn sandbox(self: &Arc<Self>) -> anyhow::Result<Arc<Sandbox>> {
        if let Some(sandbox) = self.started() {
            return Ok(sandbox);
        }
        let tenant = Arc::clone(self);
        let start = move || match &mut *tenant.sandbox.lock().unwrap() {
            Some(sandbox) => Ok(Arc::clone(sandbox)),
            none => Ok(Arc::clone(none.insert(sandbox::open(&tenant.name)?))),
        };
        spawn_blocking(start).await?
    }

    fn started(&self) -> Option<Arc<Sandbox>> {
        self.sandbox.try_lock().ok()?.clone()
    }
}

/// The tenant's sandbox, if it has one now.
pub fn running(name: &str) -> Option<Arc<Sandbox>> {
    TENANTS.lock().unwrap().iter().find(|tenant| tenant.name == name)?.started()
}
