//! What it costs to read a long input through a stream or a descriptor.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::{env, process};

use crate::data::{self, GIB, KIB, MIB, size_label};
use crate::guests::streams::{self, FORMS, ReadFn, Reading};
use crate::guests::{DIRECT, Route};
use crate::measure::Contender;
use crate::run::Run;
use crate::table::Table;
use crate::target::Limit::AtMost;

const CASES: [Reading; 4] = [
    // What `io::copy` asks for.
    Reading { piece: 8 * KIB, has_checksum: true },
    Reading { piece: 64 * KIB, has_checksum: true },
    Reading { piece: MIB, has_checksum: true },
    Reading { piece: 64 * KIB, has_checksum: false },
];
/// The targets for those of `FORMS`.
const LIMITS: [f64; FORMS.len()] = [1.5, 1.5, 1.1];

const READ_DIRECTLY: ReadFn = |mut file, reading| reading.run(&mut file);

pub fn run(run: &mut Run) {
    let len = if run.options.small { 32 * MIB } else { 2 * GIB };
    let file = &cached_file(len).expect("the temporary folder has room for the input");
    let from_start = |read: ReadFn, reading| {
        let mut file = file;
        file.rewind().and_then(|()| read(file, reading)).expect("the input can be read")
    };
    let name = |route: Route, form| format!("{}, {form}", route.name());

    let mut rows = Vec::new();
    for reading in CASES {
        let expected = from_start(READ_DIRECTLY, reading);
        assert_eq!(expected.0, len as u64);
        let contender = |name: &str, read| {
            Contender::looped(name, move || from_start(read, reading) == expected)
        };
        let mut contenders = vec![contender(DIRECT, READ_DIRECTLY)];
        for readers in streams::available() {
            readers.sandbox.warm_up().expect("the sandbox starts");
            for (form, read) in FORMS.into_iter().zip(readers.functions) {
                contenders.push(contender(&name(readers.route, form), read));
            }
        }
        let work = if reading.has_checksum { "a checksum" } else { "nothing done" };
        let case = format!("reads of {}, {work}", size_label(reading.piece));
        let row = run.race(&case, run.pace(5, 0), contenders);
        for route in [Route::Hidden, Route::Process] {
            for (form, limit) in FORMS.into_iter().zip(LIMITS) {
                let name = name(route, form);
                let ratio = row.ratio(&name, DIRECT);
                run.target(&format!("{name}, {case} ÷ direct"), ratio, AtMost(limit));
            }
        }
        rows.push(row);
    }
    let note = "One call reads a file that is in the page cache, in a guest with a timeout and a \
                memory limit of 32 MiB. The checksum takes one multiplication and one addition for each 8 bytes.";
    run.table(Table::times(&format!("Reading {}", size_label(len)), rows, note));
}

/// It has no name, and is not being written out any more.
fn cached_file(len: usize) -> io::Result<File> {
    let path = env::temp_dir().join(format!("sandgate-streams-{}", process::id()));
    let mut file = File::create_new(&path)?;
    let reader = File::open(&path);
    fs::remove_file(&path)?;
    let block = data::random(MIB);
    (0..len / MIB).try_for_each(|_| file.write_all(&block))?;
    file.sync_all().and(reader)
}
