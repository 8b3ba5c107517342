//! Passes the host's `tracing` events to a C function.

use std::ffi::{c_char, c_void};
use std::fmt::{Debug, Write};

use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::boundary::{in_host, null};
use crate::status::*;

/// How much an event matters. A lower number matters more.
pub type sandgate_log_level = u32;
/// An error.
pub const SANDGATE_LOG_ERROR: sandgate_log_level = 61;
/// Such as a fault, or a line of a guest's stderr.
pub const SANDGATE_LOG_WARN: sandgate_log_level = 62;
/// Such as the choice of a backend.
pub const SANDGATE_LOG_INFO: sandgate_log_level = 63;
/// Such as the start of a guest.
pub const SANDGATE_LOG_DEBUG: sandgate_log_level = 64;

/// Takes an event. `target` is "sandgate", or "sandgate::stderr" for a guest's line. Both strings
/// last until it returns.
///
/// Several threads may run it at once. It must return, and must not call sandgate.
pub type sandgate_log_handler = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        level: sandgate_log_level,
        target: *const c_char,
        text: *const c_char,
    ),
>;

/// Has `handler` take the events of all sandboxes, from `SANDGATE_LOG_ERROR` to `level`.
///
/// It works once in a process. The handler and `context`, which may be null, must stay valid from then on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_set_log_handler(
    level: sandgate_log_level,
    handler: sandgate_log_handler,
    context: *mut c_void,
) -> sandgate_status {
    in_host("sandgate_set_log_handler", || {
        handler.ok_or_else(|| null("handler"))?;
        if !(SANDGATE_LOG_ERROR..=SANDGATE_LOG_DEBUG).contains(&level) {
            return Err(Failure::invalid(format!("{level} is no sandgate_log_level")));
        }
        let subscriber = Forwarder { level, handler, context: context.expose_provenance() };
        tracing::subscriber::set_global_default(subscriber)
            .map_err(|_| Failure::invalid("there is a handler already"))
    })
}

struct Forwarder {
    level: sandgate_log_level,
    handler: sandgate_log_handler,
    context: usize,
}

fn level_of(metadata: &Metadata<'_>) -> sandgate_log_level {
    match *metadata.level() {
        Level::ERROR => SANDGATE_LOG_ERROR,
        Level::WARN => SANDGATE_LOG_WARN,
        Level::INFO => SANDGATE_LOG_INFO,
        Level::DEBUG => SANDGATE_LOG_DEBUG,
        Level::TRACE => SANDGATE_LOG_DEBUG + 1,
    }
}

impl Subscriber for Forwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && level_of(metadata) <= self.level
    }

    fn event(&self, event: &Event<'_>) {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(fields, " {name}={value:?}"),
            };
        });
        let (target, text) = (c_string(event.metadata().target()), c_string(&(message + &fields)));
        let context = std::ptr::with_exposed_provenance_mut(self.context);
        if let Some(handler) = self.handler {
            // SAFETY: C has vouched for the handler and its context, on any thread.
            unsafe { handler(context, level_of(event.metadata()), target.as_ptr(), text.as_ptr()) };
        }
    }

    // No span is enabled.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
