//! The cost of a call that does not follow another at once, as in a server that waits for requests.

use std::time::Duration;

use crate::floors::{self, Cpus, Floor};
use crate::guests::{self, DIRECT, limited};
use crate::peers::{Answer, Peers, Work};
use crate::run::Run;
use crate::sections::calls::calling_empty;
use crate::table::Table;
use crate::target::Limit::AtMost;

/// Well past the time for which a worker spins before it sleeps.
const PAUSE: Duration = Duration::from_millis(1);
const ONE_CPU: &str = "wake floor, one CPU";

pub fn run(run: &mut Run) {
    let peers = Peers::start();
    let mut busy = vec![calling_empty(DIRECT, || ())];
    busy.extend(guests::contenders(|name, guest| calling_empty(name, guest.empty)));
    busy.extend(limited::available().map(|guest| calling_empty(guest.name, guest.empty)));
    busy.extend(floors::gate());
    busy.extend(peers.contenders(|_| Work::Empty, |found| *found == Answer::Nothing));
    let mut contenders: Vec<_> = busy.into_iter().map(|each| each.after_idling(PAUSE)).collect();
    contenders.extend(Floor::Wake(Cpus::One, PAUSE).contender(ONE_CPU));
    contenders.extend(Floor::Wake(Cpus::Two, PAUSE).contender("wake floor, two CPUs"));

    let row = run.race("empty", run.pace(1001, 0), contenders);
    let ratio = row.ratio(limited::PROCESS.name, ONE_CPU);
    run.target(
        "process with limits, empty call after idling ÷ wake floor on one CPU",
        ratio,
        AtMost(2.0),
    );
    let note = "Each sample is one call, 1 ms after the one before. It includes reading the clock, \
                which is all that the direct column shows. The wake floors are round trips to a \
                process that sleeps on a futex, on the caller's CPU or on another. The limits \
                are a timeout and a memory limit.";
    run.table(Table::times("Calls after idling", vec![row], note));
}
