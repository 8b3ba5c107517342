//! The cost of a fault, and of a transient sandbox, which discards its guest in the same way.

use std::time::Instant;

use sandgate::{FaultKind, Sandbox};
use sandgate_fixtures::bugs;

use crate::floors::Floor;
use crate::guests::fresh::Limits;
use crate::guests::{Route, bodies};
use crate::measure::Contender;
use crate::run::Run;
use crate::table::{Row, Table, across};
use crate::target::Limit::AtMost;

const TO_ERROR: &str = "fault to error";
const TO_GOOD_CALL: &str = "fault to next good call";
const TRANSIENT: &str = "transient call";
const FLOOR: &str = "floor";

pub fn run(run: &mut Run) {
    let mut rows = Vec::new();
    for route in Route::MAIN {
        let name = route.name();
        let (floor, floor_name, limit) = match route {
            Route::Process => (Floor::Fork, "fork, exit and wait", 2.5),
            _ => (Floor::Signal, "a handled signal", 10.0),
        };
        let mut row = Row::of(name, []);
        if route.is_available() {
            let contenders = contenders(route).into_iter().chain(floor.contender(FLOOR));
            row = run.race(name, run.pace(41, 5000), contenders.collect());
        }
        let ratio = row.ratio(TO_GOOD_CALL, FLOOR);
        run.target(&format!("{name}, {TO_GOOD_CALL} ÷ {floor_name}"), ratio, AtMost(limit));
        if route != Route::Process {
            let ratio = row.ratio(TRANSIENT, TO_GOOD_CALL);
            run.target(&format!("{name}, {TRANSIENT} ÷ {TO_GOOD_CALL}"), ratio, AtMost(1.0));
        }
        rows.push(row);
    }
    let rows = vec![
        across(&rows, TO_ERROR).published("SDRaD 3.5 µs"),
        across(&rows, TO_GOOD_CALL).published("SDRaD 0.23 s with scrubbing"),
        across(&rows, TRANSIENT),
        across(&rows, FLOOR),
    ];
    let note = "The fault is a null write in C. Each good call checks that the guest's statics are \
                fresh. The floor is a raised and handled signal for `mpk`, and `fork`, `exit` and \
                `wait` in a small program for `process`. The sandboxes have a timeout and a \
                memory limit.";
    run.table(Table::times("Faults", rows, note));
}

fn contenders(route: Route) -> [Contender<'static>; 3] {
    let [first, second] = [(); 2].map(|()| Limits::new(route, |sandbox| sandbox));
    let transient = Limits::new(route, Sandbox::transient);
    let time_to_error = move || {
        let start = Instant::now();
        let time = faults(&first).then(|| start.elapsed());
        time.filter(|_| is_fresh(&first))
    };
    [
        Contender::timed(TO_ERROR, move |turn| (0..turn.calls).map(|_| time_to_error()).sum()),
        Contender::looped(TO_GOOD_CALL, move || faults(&second) && is_fresh(&second)),
        Contender::looped(TRANSIENT, move || is_fresh(&transient)),
    ]
}

fn faults(sandbox: &Limits) -> bool {
    // SAFETY: the write faults, and the sandbox is there to contain that.
    let result = sandbox.call(|()| unsafe { bugs::write_null() }, ());
    result.is_err_and(|fault| fault.kind() == FaultKind::Memory)
}

fn is_fresh(sandbox: &Limits) -> bool {
    sandbox.call(|()| bodies::count_call(), ()).is_ok_and(|count| count == 1)
}
