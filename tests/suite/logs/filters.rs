//! The host's filters apply to a guest's targets and levels, and spare it the work.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tracing_subscriber::EnvFilter;

use super::*;

/// Returns how many of its debug records have been formatted.
fn chatter(times: usize) -> usize {
    struct Counted(AtomicUsize);
    impl fmt::Display for Counted {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            self.0.fetch_add(1, Relaxed);
            f.write_str("noise")
        }
    }
    let counted = Counted(AtomicUsize::new(0));
    for _ in 0..times {
        log::debug!(target: "noisy_log", "{counted}");
        tracing::debug!(target: "noisy_tracing", "{counted}");
    }
    log::info!(target: "ours", "wanted");
    counted.0.into_inner()
}

fn filtered(directives: &str, work: impl FnOnce()) -> Vec<Seen> {
    Recorder::default().during(EnvFilter::new(directives), work)
}

both_backends!(
    #[test]
    fn what_is_filtered_out_is_not_formatted_and_is_no_flood() {
        // The most verbose level is that of all the process's subscribers.
        alone!();
        sandboxes!(SB.forward_logs());
        for (directives, formatted) in [("info", 0), ("ours=trace", 2)] {
            let events =
                filtered(directives, || assert_eq!(SB.call(chatter, 5000).unwrap(), formatted));
            assert_eq!(messages(&events), ["wanted"]);
        }
        let events = filtered("debug", || assert_eq!(SB.call(chatter, 1).unwrap(), 2));
        assert_eq!(messages(&events), ["noise", "noise", "wanted"]);
    }

    #[test]
    fn a_filter_by_span_sees_the_callers_span() {
        sandboxes!(SB.forward_logs());
        let events = filtered("info,[suspect]=debug", || {
            let from_a_thread = |()| std::thread::spawn(|| chatter(1)).join().unwrap();
            tracing::info_span!("suspect").in_scope(|| SB.call(from_a_thread, ()).unwrap());
            SB.call(from_a_thread, ()).unwrap();
        });
        assert_eq!(messages(&events), ["noise", "noise", "wanted", "wanted"]);
    }

    #[test]
    fn a_layers_own_filter_sees_the_guests_target() {
        sandboxes!(SB.forward_logs());
        let recorder = Recorder::default();
        let layer = recorder.clone().with_filter(EnvFilter::new("info,noisy_log=debug"));
        tracing::subscriber::with_default(Registry::default().with(layer), || {
            SB.call(chatter, 1).unwrap();
            tracing::info!("the host's own");
        });
        assert_eq!(messages(&recorder.take()), ["noise", "wanted", "the host's own"]);
    }
);
