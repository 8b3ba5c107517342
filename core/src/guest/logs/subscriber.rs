//! Takes the events of the `tracing` crate. A guest's spans are disabled.

use std::fmt::Debug;

use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, span};

use super::submit::Submitter;
use super::text::Text;
use crate::protocol::logs::LogLevel;

pub struct Subscriber(pub Submitter);

fn level_of(metadata: &Metadata<'_>) -> LogLevel {
    match *metadata.level() {
        Level::TRACE => LogLevel::Trace,
        Level::DEBUG => LogLevel::Debug,
        Level::INFO => LogLevel::Info,
        Level::WARN => LogLevel::Warn,
        Level::ERROR => LogLevel::Error,
    }
}

impl tracing::Subscriber for Subscriber {
    /// The next caller may have another filter.
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if metadata.is_span() { Interest::never() } else { Interest::sometimes() }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        !metadata.is_span() && self.0.is_wanted(level_of(metadata), metadata.target())
    }

    fn event(&self, event: &Event<'_>) {
        let (metadata, mut parts) = (event.metadata(), Parts::default());
        event.record(&mut parts);
        let target = parts.log_target.as_deref().unwrap_or(metadata.target());
        self.0.submit(level_of(metadata), target, parts.message, parts.fields);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

#[derive(Default)]
struct Parts {
    message: Text,
    fields: Text,
    /// A fork inherits the host's logger, which is often `tracing-log`'s bridge to here.
    log_target: Option<String>,
}

impl Visit for Parts {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message.add(format_args!("{value}")),
            "log.target" => self.log_target = Some(value.into()),
            _ => self.record_debug(field, &value),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "message" => self.message.add(format_args!("{value:?}")),
            "log.module_path" | "log.file" | "log.line" => {}
            name => self.fields.add(format_args!("{name}={value:?}")),
        }
    }
}
