//! sandgate's benchmarks. `measure` times contenders against each other, and each file in
//! `sections` turns such timings into tables and targets.

mod codecs;
mod data;
mod floors;
mod guests;
mod helper;
mod measure;
mod options;
mod payloads;
mod peers;
mod plot;
mod run;
mod sections;
mod system;
mod table;
mod target;
mod wasmtime;

use std::os::unix::process::CommandExt;
use std::{env, process};

use options::Options;
use run::Run;
pub use sections::{CALLS, SECTIONS, SERIALIZERS, Section};

/// Backtraces would be timed with every fault, and each contender names its backend and codec.
const DISTURBING_VARIABLES: [&str; 4] =
    ["RUST_BACKTRACE", "RUST_LIB_BACKTRACE", "SANDGATE_BACKEND", "SANDGATE_CODEC"];

/// The `main` of a benchmark that prints its tables.
pub fn print(sections: &[Section]) {
    Run::execute(start(sections));
}

/// The `main` of a benchmark that also writes them to a folder.
pub fn report(sections: &[Section]) {
    let mut options = start(sections);
    options.out.get_or_insert_with(options::default_folder);
    Run::execute(options);
}

/// Returns only in the process that is to measure.
fn start(sections: &[Section]) -> Options {
    helper::exit_if_asked();
    system::tune_malloc_like_a_guest();
    helper::serve_if_asked();
    procspawn::init();

    // `cargo test --all-targets` runs benchmarks too.
    if cfg!(debug_assertions) {
        eprintln!("Nothing measured: this build is not optimised. Use `cargo bench`.");
        process::exit(0);
    }
    // Guests may take their environment from before `main`, so `remove_var` would be too late.
    let tunables = system::tunables_like_a_guest();
    if tunables.is_some() || DISTURBING_VARIABLES.iter().any(|name| env::var_os(name).is_some()) {
        let mut command = helper::this_program();
        command.envs(tunables.map(|list| (system::TUNABLES, list)));
        for name in DISTURBING_VARIABLES {
            command.env_remove(name);
        }
        panic!("cannot run this program again: {}", command.args(env::args_os().skip(1)).exec());
    }
    Options::parse(env::args().skip(1), sections).unwrap_or_else(|problem| {
        eprintln!("{problem}\n\n{}", options::usage(sections));
        process::exit(2);
    })
}
