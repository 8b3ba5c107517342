//! Records that are too long, too many or malformed.

use std::fmt;
use std::panic::catch_unwind;

use sandgate_core::protocol::logs::LOG_DESCRIPTOR;

use super::*;
use crate::harness::*;
use crate::probes::system_call;

/// The events before the one report of what was dropped, how many that were, and those behind it.
#[track_caller]
fn around_the_gap(events: &[Seen]) -> (Vec<&str>, usize, Vec<&str>) {
    let parts = Vec::from_iter(events.split(|event| event.target == "sandgate"));
    let [before, behind] = parts[..] else { panic!("{} reports", parts.len() - 1) };
    (messages(before), events[before.len()].get("records").parse().unwrap(), messages(behind))
}

fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn print_numbers(count: usize) {
    write_to(2, (numbers(0..count).join("\n") + "\n").as_bytes());
}

/// Panics at whatever a guest logs.
struct Panics;

impl Layer<Registry> for Panics {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, Registry>) {
        assert_eq!(event.metadata().target(), "sandgate");
    }
}

both_backends!(
    #[test]
    fn a_long_record_is_cut_and_a_long_line_is_split() {
        sandboxes!(SB.forward_logs());
        struct Endless;
        impl fmt::Display for Endless {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                loop {
                    f.write_str("€")?;
                }
            }
        }
        #[sandboxed(in = SB)]
        fn work() {
            log::info!(target: &"€".repeat(9000), endless:% = Endless; "{Endless}");
            write_to(2, "€".repeat(3000).as_bytes());
        }
        let events = events_of(work);
        assert_eq!(events[0].get("message"), "€".repeat(1366) + "...");
        assert_eq!(events[0].get("guest.target"), format!("\"{}...\"", "€".repeat(86)));
        assert_eq!(events[0].get("guest.fields"), format!("endless={}...", "€".repeat(1363)));
        assert_eq!(messages(&events[1..]), [1366, 1366, 268].map(|count| "€".repeat(count)));
    }

    #[test]
    fn a_malformed_record_is_refused() {
        sandboxes!(SB.forward_logs());
        let submit = |()| {
            let junk = vec![0xff_u8; 1 << 20];
            let start = junk.as_ptr() as usize;
            let parts = [(start, 0), (start, 100), (start, junk.len()), (8, 100)];
            parts.map(|(at, len)| system_call(libc::SYS_write, &[LOG_DESCRIPTOR, at, len]))
        };
        let expected = [libc::EINVAL, libc::EINVAL, libc::EMSGSIZE, libc::EFAULT].map(Err);
        assert!(events_of(|| assert_eq!(SB.call(submit, ()).unwrap(), expected)).is_empty());
    }

    #[test]
    fn a_flood_keeps_its_start_and_its_end_and_the_next_call_loses_nothing() {
        sandboxes!(SB.forward_logs());
        #[sandboxed(in = SB)]
        fn flood(host: sandgate::Callback<'_, (), ()>) {
            for _ in 0..3 {
                print_numbers(5000);
                host.call(());
            }
            log::info!("last");
        }
        let events = events_of(|| flood(sandgate::Callback::new(&mut |()| ())));
        let (start, dropped, end) = around_the_gap(&events);
        assert_eq!(start, numbers(0..4096));
        assert_eq!(end, [numbers(4969..5000), vec!["last".into()]].concat());
        assert_eq!(start.len() + dropped + end.len(), 15_001);
        let events = events_of(|| SB.call(print_numbers, 4100).unwrap());
        assert_eq!(messages(&events), numbers(0..4100));
    }

    #[test]
    fn the_end_of_a_flood_arrives_although_a_callback_panics() {
        sandboxes!(SB.forward_logs());
        #[sandboxed(in = SB)]
        fn flood(host: sandgate::Callback<'_, (), ()>) {
            print_numbers(5000);
            host.call(());
        }
        let call = || flood(sandgate::Callback::new(&mut |()| panic!("given up")));
        let events = events_of(|| assert!(catch_unwind(call).is_err()));
        let (start, dropped, end) = around_the_gap(&events);
        assert_eq!((start.len(), dropped), (4096, 872));
        assert_eq!(end, numbers(4968..5000));
    }

    #[test]
    fn a_flood_without_a_newline_is_bounded_in_bytes() {
        sandboxes!(SB.forward_logs());
        let events = events_of(|| SB.call(|()| write_to(2, &vec![b'x'; 2 << 20]), ()).unwrap());
        let (start, dropped, end) = around_the_gap(&events);
        assert_eq!((start.concat().len(), dropped, end.len()), (1 << 20, 224, 32));
        assert_eq!(events[start.len()].get("bytes"), (224 * 4096).to_string());
    }

    #[test]
    fn an_endless_flood_times_out_and_does_not_wait_for_a_slow_subscriber() {
        sandboxes!(SB.forward_logs().timeout(TIMEOUT));
        #[sandboxed(in = SB)]
        fn flood() -> Result<(), Fault> {
            loop {
                print_numbers(1000);
                log::info!("again");
            }
        }
        let slow = Recorder { delay: Duration::from_millis(5), ..Recorder::default() };
        let events =
            slow.during(Identity::new(), || assert_eq!(kind_of(flood()), FaultKind::Timeout));
        let (start, _, end) = around_the_gap(&events);
        assert!(start.len() < 50 && end.len() == 32, "{} and {}", start.len(), end.len());
        assert_works(&SB);
    }

    #[test]
    fn a_subscriber_that_panics_unwinds_the_call_and_leaves_nothing_for_the_next() {
        sandboxes!(SB.forward_logs());
        let call = || Recorder::default().during(Panics, || SB.call(print_numbers, 3).unwrap());
        assert!(catch_unwind(call).is_err());
        assert_eq!(messages(&events_of(|| SB.call(print_numbers, 1).unwrap())), ["0"]);
    }

    #[test]
    fn a_subscriber_that_panics_as_a_guest_is_discarded_costs_no_instance() {
        sandboxes!(SB.forward_logs().max_message(4096));
        #[sandboxed(in = SB)]
        fn ask(host: sandgate::Callback<'_, (), Vec<u8>>) -> Result<usize, Fault> {
            write_to(2, b"a line that only the guest's end completes");
            Ok(host.call(()).len())
        }
        let call = || _ = ask(sandgate::Callback::new(&mut |()| vec![0; 5000]));
        let _ = catch_unwind(|| Recorder::default().during(Panics, call));
        assert_eq!(messages(&events_of(|| SB.call(print_numbers, 1).unwrap())), ["0"]);
    }
);
