//! Makes `tracing` events of a guest's entries.
//!
//! An event's own target and field names must be `'static`, and a guest's must not be kept for ever.
//! So those are values of fixed fields, and filters are asked about the guest's target beforehand.

use tracing::field::{Value, display};
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Event, Metadata, dispatcher, warn};
use tracing_core::callsite::{DefaultCallsite, Identifier};
use tracing_core::field::FieldSet;
use tracing_core::metadata::Kind;

use super::backlog::{Amount, Entry};
use crate::protocol::logs::{LEVELS, LogLevel, LogRecord, TARGET_LIMIT, TEXT_LIMIT};
use crate::text::printable;

const NAME: &str = "guest log";
const FIELDS: [&str; 4] = ["message", "sandbox", "guest.target", "guest.fields"];

macro_rules! metadata {
    ($target:literal, $level:expr) => {{
        static CALLSITE: DefaultCallsite = DefaultCallsite::new(&METADATA);
        static METADATA: Metadata<'static> = tracing_core::metadata! {
            name: NAME,
            target: $target,
            level: LEVELS[$level as usize],
            fields: &FIELDS,
            callsite: &CALLSITE,
            kind: Kind::EVENT,
        };
        &METADATA
    }};
}

static STDERR: &Metadata<'static> = metadata!("sandgate::stderr", LogLevel::Warn);
static RECORDS: [&Metadata<'static>; 5] = [
    metadata!("sandgate::guest", LogLevel::Trace),
    metadata!("sandgate::guest", LogLevel::Debug),
    metadata!("sandgate::guest", LogLevel::Info),
    metadata!("sandgate::guest", LogLevel::Warn),
    metadata!("sandgate::guest", LogLevel::Error),
];

fn is_enabled(dispatch: &Dispatch, ours: &'static Metadata<'static>, target: &str) -> bool {
    let callsite: Identifier = ours.callsite();
    let (level, fields) = (*ours.level(), FieldSet::new(&FIELDS, callsite));
    level <= LevelFilter::current()
        && dispatch.enabled(&Metadata::new(
            NAME,
            target,
            level,
            None,
            None,
            None,
            fields,
            Kind::EVENT,
        ))
}

/// Whether `dispatch` refuses the record's target and level on every thread, and in every span.
pub fn is_muted(dispatch: &Dispatch, record: &LogRecord) -> bool {
    let target = printable(record.target.as_bytes(), TARGET_LIMIT);
    let depends_on_context = |ours| dispatch.register_callsite(ours).is_sometimes();
    !is_enabled(dispatch, RECORDS[record.level as usize], &target)
        && !RECORDS.into_iter().any(depends_on_context)
}

/// Emits events on the current thread.
#[derive(Clone, Copy)]
pub struct Emitter<'a> {
    pub sandbox: &'a str,
    /// What a guest logs between calls is no part of the current span.
    pub is_in_call: bool,
}

impl Emitter<'_> {
    pub fn emit(self, entry: &Entry) {
        let (ours, target) = match entry {
            Entry::Line(_) => (STDERR, None),
            Entry::Record(LogRecord { level, target, .. }) => {
                (RECORDS[*level as usize], Some(printable(target.as_bytes(), TARGET_LIMIT)))
            }
        };
        dispatcher::get_default(|dispatch| {
            if is_enabled(dispatch, ours, target.as_deref().unwrap_or(ours.target())) {
                self.dispatch(dispatch, ours, target.as_deref(), entry);
            }
        });
    }

    fn dispatch(
        self,
        dispatch: &Dispatch,
        ours: &'static Metadata<'static>,
        target: Option<&str>,
        entry: &Entry,
    ) {
        let text = |text: &str| printable(text.as_bytes(), TEXT_LIMIT);
        let (message, fields) = match entry {
            Entry::Line(line) => (printable(line, usize::MAX), None),
            Entry::Record(LogRecord { message, fields, .. }) => {
                (text(message), (!fields.is_empty()).then(|| display(text(fields))))
            }
        };
        let names = FIELDS.map(|name| ours.fields().field(name).expect("it is one of them"));
        let values: [&dyn Value; 4] = [&display(message), &self.sandbox, &target, &fields];
        let pairs: [_; 4] = std::array::from_fn(|at| (&names[at], Some(values[at])));
        let values = ours.fields().value_set(&pairs);
        dispatch.event(&match self.is_in_call {
            true => Event::new(ours, &values),
            false => Event::new_child_of(None, ours, &values),
        });
    }

    pub fn report_dropped(self, Amount { entries: records, bytes }: Amount) {
        const TEXT: &str = "a guest logged too much, and records were dropped";
        let sandbox = self.sandbox;
        match (records, self.is_in_call) {
            (0, _) => {}
            (_, true) => warn!(target: "sandgate", sandbox, records, bytes, "{TEXT}"),
            (_, false) => {
                warn!(target: "sandgate", parent: None, sandbox, records, bytes, "{TEXT}")
            }
        }
    }
}
