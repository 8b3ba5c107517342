//! Guests that have a logger or subscriber besides sandgate's.

use sandgate::Start;
use tracing_subscriber::util::SubscriberInitExt;

use super::*;
use crate::harness::*;

both_backends!(
    #[test]
    fn a_guest_may_try_to_install_its_own_and_may_use_one_for_a_scope() {
        sandboxes!(SB.forward_logs());
        #[sandboxed(in = SB)]
        fn work() -> usize {
            assert!(Registry::default().try_init().is_err());
            let own = events_of(|| tracing::info!("kept"));
            tracing::info_span!("the guest's").in_scope(|| tracing::info!("forwarded"));
            own.len()
        }
        assert_eq!(messages(&events_of(|| assert_eq!(work(), 1))), ["forwarded"]);
    }
);

#[test]
fn a_fork_forwards_although_it_inherits_the_hosts_logger_and_subscriber() {
    const BACKEND: Backend = Backend::Process;
    alone!();
    sandboxes!(SB.forward_logs().start(Start::Fork));
    let recorder = Recorder::default();
    Registry::default().with(recorder.clone()).init();
    let work = |()| {
        log::info!(target: "fonts", "by log");
        tracing::info!(target: "pages", "by tracing");
    };
    SB.call(work, ()).unwrap();
    let events = recorder.take();
    assert_eq!(messages(&events), ["by log", "by tracing"]);
    assert_eq!((events[0].get("guest.target"), events[0].get("guest.fields")), ("\"fonts\"", ""));
}
