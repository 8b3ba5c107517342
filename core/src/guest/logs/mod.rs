//! A guest's logger and subscriber, which send what they get to the host.

mod text;
mod submit;
mod logger;
mod subscriber;

use tracing::{Dispatch, dispatcher};

use self::logger::Logger;
use self::submit::Submitter;
use self::subscriber::Subscriber;
use crate::protocol::logs::LogInterest;

/// Call it on the thread that serves calls. Neither crate lets go of a global one that a constructor
/// has installed, or that a fork has inherited. What those print to stderr is forwarded.
#[cold]
pub(super) fn install(interest: &'static LogInterest) {
    let submitter = Submitter(interest);
    if log::set_boxed_logger(Box::new(Logger(submitter))).is_ok() {
        log::set_max_level(log::LevelFilter::Trace);
    }
    let dispatch = Dispatch::new(Subscriber(submitter));
    let _ = dispatcher::set_global_default(dispatch.clone());
    if !dispatcher::get_default(Dispatch::is::<Subscriber>) {
        std::mem::forget(dispatcher::set_default(&dispatch));
    }
}
