//! A guest that is a thread of the host logs straight to the host's subscriber.

use super::Instance;

/// No guest has one.
pub enum LogInbox {}

/// Returns the guest as it is.
pub fn with_forwarded_logs(instance: Box<dyn Instance>) -> Box<dyn Instance> {
    instance
}
