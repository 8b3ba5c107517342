//! What ordinary code pays while it runs in a guest.

use crate::data::size_label;
use crate::guests::bodies::{Chore, ZEROES};
use crate::guests::{self, DIRECT, Route};
use crate::helper::{Helper, Request};
use crate::measure::{Contender, geometric_mean};
use crate::run::Run;
use crate::table::Table;
use crate::target::Limit::AtMost;

pub fn run(run: &mut Run) {
    let race = |case: &str, chore: Chore| {
        // Earlier sections leave this process with a used heap, and with `malloc` taking locks.
        let direct = Helper::spawn().contender(DIRECT, move |calls| Request::Chore(chore, calls));
        let mut contenders = vec![direct];
        contenders.extend(guests::contenders(|name, guest| {
            Contender::timed(name, move |turn| (guest.time_chore)(chore, turn.calls))
        }));
        run.race(case, run.pace(41, 1000), contenders)
    };
    let mut mallocs = [0, 16, 64, 256, 1024, 2048, 4096].map(|size| {
        race(&format!("`malloc` and `free`, {}", size_label(size)), Chore::Malloc(size))
    });
    let system_calls = [race("`getuid`", Chore::GetUid), race("`pread`", Chore::ReadFile)];
    let paths = [race("`open` and `close`", Chore::Open), race("`stat`", Chore::Stat)];
    let clock = race("clock read", Chore::ReadClock);

    for route in Route::MAIN.map(Route::name) {
        let mean = geometric_mean(mallocs.iter().map(|row| row.ratio(route, DIRECT)));
        run.target(&format!("{route}, `malloc` and `free` ÷ direct"), mean, AtMost(1.05));
    }
    for route in Route::MPK.map(Route::name) {
        for row in &system_calls {
            run.target(
                &format!("{route}, {} ÷ direct", row.label),
                row.ratio(route, DIRECT),
                AtMost(3.0),
            );
        }
    }
    let hidden = Route::Hidden.name();
    run.target(&format!("{hidden}, clock read ÷ direct"), clock.ratio(hidden, DIRECT), AtMost(4.0));

    mallocs[0].published = Some("SDRaD-FFI 1.49× direct, over all sizes");
    let rows = mallocs.into_iter().chain(system_calls).chain(paths).chain([clock]).collect();
    let note = format!(
        "Each is a loop within one call, or in a new process for \"direct\". \
         `pread` takes one byte from `{ZEROES}`. `open` and `stat` name a granted file."
    );
    run.table(Table::times("Inside a guest", rows, &note));
}
