//! Handles, callbacks and shared buffers, against an empty call.

use std::time::Instant;

use sandgate::{Callback, Sandbox, Shared, sandboxed};

use super::calls::calling_empty;
use crate::data::{GIB, KIB};
use crate::guests::{DIRECT, Guest, Route};
use crate::measure::Contender;
use crate::run::Run;
use crate::table::{Table, across};
use crate::target::Limit::AtMost;

const EMPTY: &str = "empty call";
const HANDLE: &str = "call with a handle";
const CHILD: &str = "call on a proxy that borrows";
const CALLBACK: &str = "callback";
const CALL_AND_CALLBACK: &str = "call with one callback";
const SMALL: &str = "`Shared` of 1 KiB";
const LARGE: &str = "`Shared` of 1 GiB";

struct Parent(u64);
struct Child<'a>(&'a u64);

#[sandboxed(in = sandbox, proxies(Child))]
impl Parent {
    fn new(sandbox: &Sandbox, number: u64) -> Self {
        Parent(number)
    }

    fn child(&self) -> Child<'_> {
        Child(&self.0)
    }
}

#[sandboxed]
impl Child<'_> {
    fn read(&self) -> u64 {
        *self.0
    }
}

pub fn run(run: &mut Run) {
    let pace = run.pace(41, 2000);
    let direct = vec![calling_empty(EMPTY, || ()), calling_empty(CALLBACK, || ())];
    let mut rows = vec![run.race(DIRECT, pace, direct)];
    for route in Route::MAIN {
        let name = route.name();
        let contenders = if route.is_available() { contenders(route.guest()) } else { Vec::new() };
        let row = run.race(name, pace, contenders);
        if route != Route::Process {
            for (case, limit) in [(HANDLE, 1.3), (CALLBACK, 1.5)] {
                run.target(
                    &format!("{name}, {case} ÷ {EMPTY}"),
                    row.ratio(case, EMPTY),
                    AtMost(limit),
                );
            }
        }
        run.target(&format!("{name}, {CHILD} ÷ {HANDLE}"), row.ratio(CHILD, HANDLE), AtMost(1.2));
        run.target(&format!("{name}, {LARGE} ÷ of 1 KiB"), row.ratio(LARGE, SMALL), AtMost(1.1));
        rows.push(row);
    }

    let by_case = |case| across(&rows, case);
    let rows = vec![
        by_case(EMPTY),
        by_case(HANDLE),
        by_case(CHILD),
        by_case(CALLBACK).published("Omniglot 230 ns"),
        by_case(CALL_AND_CALLBACK).published("PKRU-Safe 6.17× direct"),
        by_case(SMALL),
        by_case(LARGE),
    ];
    let note = "A callback is timed as one of many within a call. A call with a `Shared` reads the \
                buffer's last byte.";
    run.table(Table::times("Handles, callbacks and shared buffers", rows, note));
}

fn contenders(guest: &'static Guest) -> Vec<Contender<'static>> {
    let handle = (guest.new_handle)(42);
    // The contender outlasts this function, and so must what its child borrows.
    let child = Box::leak(Box::new(ParentProxy::new(guest.sandbox, 42))).child();
    let calls_back = |times| {
        let mut count = 0;
        (guest.call_back)(times, Callback::new(&mut |()| count += 1));
        count == times
    };
    let passing_shared = |name, len| {
        let mut buffer =
            Shared::new(guest.sandbox, len).expect("there is room for a shared buffer");
        buffer.write_at(len - 1, &[42]);
        Contender::looped(name, move || (guest.last_shared_byte)(&buffer) == 42)
    };
    vec![
        calling_empty(EMPTY, guest.empty),
        Contender::looped(HANDLE, move || (guest.read_handle)(&handle) == 42),
        Contender::looped(CHILD, move || child.read() == 42),
        Contender::timed(CALLBACK, move |turn| {
            let start = Instant::now();
            calls_back(turn.calls).then(|| start.elapsed())
        }),
        Contender::looped(CALL_AND_CALLBACK, move || calls_back(1)),
        passing_shared(SMALL, KIB),
        passing_shared(LARGE, GIB),
    ]
}
