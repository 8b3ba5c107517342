//! Takes the records of the `log` crate.

use log::kv::{self, Key, Value, VisitSource};
use log::{Level, Log, Metadata, Record};

use super::submit::Submitter;
use super::text::Text;
use crate::protocol::logs::LogLevel;

pub struct Logger(pub Submitter);

fn level_of(level: Level) -> LogLevel {
    match level {
        Level::Trace => LogLevel::Trace,
        Level::Debug => LogLevel::Debug,
        Level::Info => LogLevel::Info,
        Level::Warn => LogLevel::Warn,
        Level::Error => LogLevel::Error,
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.0.is_wanted(level_of(metadata.level()), metadata.target())
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let (mut message, mut fields) = (Text::default(), Text::default());
            message.add(*record.args());
            let _ = record.key_values().visit(&mut fields);
            self.0.submit(level_of(record.level()), record.target(), message, fields);
        }
    }

    fn flush(&self) {}
}

impl<'a> VisitSource<'a> for Text {
    fn visit_pair(&mut self, key: Key<'a>, value: Value<'a>) -> Result<(), kv::Error> {
        self.add(format_args!("{key}={value:?}"));
        Ok(())
    }
}
