//! `forward_logs`: a guest's log records and stderr as events of the host.

mod delivery;
mod filters;
mod floods;
mod other_loggers;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Identity, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry};

/// Long enough that a busy machine has logged what it should by then.
const TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug)]
struct Seen {
    level: Level,
    target: &'static str,
    span: Option<&'static str>,
    fields: BTreeMap<&'static str, String>,
}

impl Seen {
    fn get(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", |value| value)
    }
}

/// Keeps what guests have logged, and sandgate's reports of what it has dropped.
#[derive(Clone, Default)]
struct Recorder {
    seen: Arc<Mutex<Vec<Seen>>>,
    delay: Duration,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let (metadata, mut fields) = (event.metadata(), BTreeMap::new());
        event.record(&mut |name: &Field, value: &dyn Debug| {
            fields.insert(name.name(), format!("{value:?}"));
        });
        if metadata.target() != "sandgate" || fields.contains_key("records") {
            let (level, target) = (*metadata.level(), metadata.target());
            let span = context.event_span(event).map(|span| span.name());
            self.seen.lock().unwrap().push(Seen { level, target, span, fields });
            std::thread::sleep(self.delay);
        }
    }
}

impl Recorder {
    fn take(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }

    /// Runs `work` with a subscriber of this thread's own.
    fn during(self, filter: impl Layer<Registry> + Send + Sync, work: impl FnOnce()) -> Vec<Seen> {
        tracing::subscriber::with_default(
            Registry::default().with(filter).with(self.clone()),
            work,
        );
        self.take()
    }
}

fn events_of(work: impl FnOnce()) -> Vec<Seen> {
    Recorder::default().during(Identity::new(), work)
}

fn messages(events: &[Seen]) -> Vec<&str> {
    events.iter().map(|event| event.get("message")).collect()
}

/// Not `eprint!`, which a fork of the test harness would capture.
fn write_to(descriptor: i32, bytes: &[u8]) {
    // SAFETY: the pointer and the length are one slice's.
    let written = unsafe { libc::write(descriptor, bytes.as_ptr().cast(), bytes.len()) };
    assert_eq!(written, bytes.len() as isize);
}
