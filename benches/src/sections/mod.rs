//! The parts of the report, in the order they run.

pub mod calls;
mod chains;
mod faults;
mod idle;
mod inside;
pub mod large;
mod libpng;
mod load;
pub mod memory;
mod serializers;
mod snappy;
pub mod snapshots;
pub mod startup;
mod state;
mod streams;
pub mod tenants;
mod threads;

use crate::run::Run;

/// A group of tables and targets that can run alone.
#[derive(Clone, Copy)]
pub struct Section {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) run: fn(&mut Run),
}

const fn section(name: &'static str, about: &'static str, run: fn(&mut Run)) -> Section {
    Section { name, about, run }
}

/// The fixed cost of a call.
pub const CALLS: Section = section("calls", "small calls, one CPU, an idle worker", calls::run);

/// The comparison of codecs.
pub const SERIALIZERS: Section =
    section("serializers", "each codec on each backend", serializers::run);

/// The whole report.
pub const SECTIONS: [Section; 17] = [
    CALLS,
    section("idle", "a call after 1 ms of idling", idle::run),
    section("load", "every core busy, latency, CPU time", load::run),
    section("state", "handles, callbacks, shared buffers", state::run),
    section("streams", "2 GiB through a stream or a file", streams::run),
    section("chains", "1 to 16 nested sandboxes", chains::run),
    SERIALIZERS,
    section("snappy", "compress and uncompress", snappy::run),
    section("libpng", "images into rows", libpng::run),
    section("inside", "malloc, system calls, the clock", inside::run),
    section("faults", "recovery, transient calls", faults::run),
    section("snapshots", "a fresh guest for each call", snapshots::run),
    section("startup", "the first call", startup::run),
    section("tenants", "sessions, deadlines, idle sandboxes", tenants::run),
    section("threads", "scaling of a pool", threads::run),
    section("memory", "per instance, peak, return", memory::run),
    section("large", "time per byte, alignment, 5 GiB", large::run),
];
