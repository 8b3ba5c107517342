//! The cost of a fresh guest for each call: from a snapshot, from a spare, and as Sandcrust makes it.

use std::time::Duration;

use sandgate::Sandbox;

use crate::data::MIB;
use crate::floors::Floor;
use crate::guests::fresh::{Limits, build_state, dirty_state};
use crate::guests::{Route, bodies};
use crate::helper::{Helper, Request};
use crate::measure::{Contender, time_loop};
use crate::run::Run;
use crate::table::{Row, Table};
use crate::target::Limit::AtMost;

const SIZES: [(&str, usize); 2] = [("2 MB", 2 * MIB), ("100 MB", 100 * MIB)];
const SNAPSHOT: &str = "snapshot";
const SETUP: &str = "`setup`";
const BARE_FORK: &str = "bare fork";

/// Long enough for a spare to be replaced, and for every processor to go idle.
const PAUSE: Duration = Duration::from_millis(3);
const PLAIN: &str = "plain call";
const SPARE: &str = "transient, with a spare";

pub fn run(run: &mut Run) {
    from_state(run);
    after_a_pause(run);
    one_call_form(run);
}

fn from_state(run: &mut Run) {
    let mut rows = Vec::new();
    for route in [Route::Hidden, Route::Process].into_iter().filter(|route| route.is_available()) {
        let mut contenders = Vec::new();
        for (size, len) in SIZES {
            let [kept, built] = [(); 2].map(|()| Limits::new(route, Sandbox::transient));
            kept.snapshot(build_state, len).expect("the state fits");
            built.setup(build_state, len).expect("the state fits");
            let dirtying = |how, sandbox: Limits| {
                let call = move || sandbox.call(dirty_state, ()).is_ok_and(|is_fresh| is_fresh);
                Contender::looped(&format!("{how}, {size}"), call)
            };
            contenders.extend([dirtying(SNAPSHOT, kept), dirtying(SETUP, built).at_most(7)]);
            contenders.extend(Floor::ForkWithState(len).contender(&format!("{BARE_FORK}, {size}")));
        }
        let row = run.race(route.name(), run.pace(41, 10_000), contenders);
        let large = "snapshot, 100 MB";
        let (rival, limit) = if route == Route::Process {
            ("bare fork, 100 MB", 1.3)
        } else {
            ("snapshot, 2 MB", 2.0)
        };
        let name = format!("{}, transient call from {large} ÷ {rival}", route.name());
        run.target(&name, row.ratio(large, rival), AtMost(limit));
        rows.push(row);
    }
    let note = "Each call has a fresh guest, and writes to 1 MB of pages that are spread over its \
                state. The bare fork does the same in a child of a small program with that state, \
                and waits until that has been freed, which a transient call does not. \
                The sandboxes have a timeout and a memory limit.";
    run.table(Table::times("Transient calls from a large state", rows, note));
}

fn after_a_pause(run: &mut Run) {
    let mut rows = Vec::new();
    for route in [Route::Hidden, Route::Process].into_iter().filter(|route| route.is_available()) {
        let calling = |name, is_transient: bool, spares| {
            let sandbox = Limits::new(route, |sandbox| match is_transient {
                true => sandbox.transient().spares(spares),
                false => sandbox,
            });
            let call = move || {
                let count = sandbox.call(|()| bodies::count_call(), ());
                count.is_ok_and(|count| count == 1 || !is_transient)
            };
            Contender::looped(name, call).after_idling(PAUSE)
        };
        let contenders =
            vec![calling(PLAIN, false, 0), calling(SPARE, true, 2), calling("transient", true, 0)];
        let row = run.race(route.name(), run.pace(301, 0), contenders);
        if route == Route::Process {
            let name = "process, transient call with a spare ÷ plain call, both after a pause";
            run.target(name, row.ratio(SPARE, PLAIN), AtMost(3.0));
        }
        rows.push(row);
    }
    let note = "Each sample is one call, 3 ms after the one before. The sandboxes have a timeout \
                and a memory limit.";
    run.table(Table::times("Transient calls after a pause", rows, note));
}

fn one_call_form(run: &mut Run) {
    const FORM: &str = "`sandbox!(f())`";
    const FLOOR: &str = "fork, exit and wait";
    let form = Helper::spawn().contender(FORM, Request::OneCallForms);
    let contenders = [form].into_iter().chain(Floor::Fork.contender(FLOOR));
    let row: Row = run.race("empty", run.pace(41, 10_000), contenders.collect());
    let name = format!("Sandcrust's one-call form ÷ {FLOOR}");
    run.target(&name, row.ratio(FORM, FLOOR), AtMost(2.0));
    let note = "Both run in a small program.";
    run.table(Table::times("Sandcrust's one-call form", vec![row], note));
}

/// For a helper, which is as cheap to fork as the floor's.
pub fn time_one_call_forms(calls: u64) -> Option<Duration> {
    time_loop(calls, || sandcrust::sandbox!(bodies::count_call()) == 1)
}
