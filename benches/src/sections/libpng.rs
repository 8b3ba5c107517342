//! libpng, decoding whole files into rows.

use std::fs;
use std::path::Path;

use sandgate_fixtures::png::{self, Image};

use crate::data::Scattered;
use crate::guests::{self, BytesFn, DIRECT, Route, Rows, bodies};
use crate::measure::{Contender, geometric_mean};
use crate::peers::{self, Answer, Peers, Work};
use crate::plot::Style;
use crate::run::Run;
use crate::table::{Row, Table, Unit};
use crate::target::Limit::AtMost;
use crate::wasmtime::{self, Wasmtime};

const COPY: &str = "copy of rows";

pub fn run(run: &mut Run) {
    let peers = Peers::start();
    let wasmtime = Wasmtime::start();
    let files = run.options.images.as_deref().map_or_else(generate, read_folder);
    // A big folder gets fewer rounds for each file.
    let pace = run.pace((404 / files.len().max(1)).clamp(5, 101), 2000);
    let mut rows = Vec::new();
    let mut refused = 0;
    for (name, file) in files {
        let Ok(expected) = &bodies::decode_rows(&file) else {
            refused += 1;
            continue;
        };
        let file = &Scattered::new(file);
        let decoding = |name: &str, decode: BytesFn<Rows>| {
            let check = move |rows: &Rows| rows.as_ref() == Ok(expected);
            Contender::checked(name, move |round| decode(file.get(round)), check)
        };
        let mut contenders = vec![decoding(DIRECT, bodies::decode_rows)];
        contenders.extend(guests::contenders(|name, guest| decoding(name, guest.decode_rows)));
        contenders.push(Contender::checked(COPY, |_| expected.clone(), |rows| rows == expected));
        contenders.extend(wasmtime.as_ref().map(|it| it.contender(file, expected)));
        let others = peers.contenders(
            |round| Work::DecodeRows(file.get(round).to_vec().into()),
            |answer| matches!(answer, Answer::Rows(Ok(rows)) if rows.iter().map(|row| &**row).eq(expected)),
        );
        contenders.extend(others.map(|contender| contender.at_most(5)));
        rows.push(run.race(&name, pace, contenders));
    }
    assert!(!rows.is_empty(), "the image folder has no PNG file that libpng accepts");

    let mean = |name| geometric_mean(rows.iter().map(|row| row.ratio(name, DIRECT)));
    let routes = Route::MAIN.map(Route::name);
    for (route, limit) in routes.into_iter().zip([1.03, 1.04, 1.08]) {
        run.target(&format!("{route} ÷ direct"), mean(route), AtMost(limit));
    }
    let means = routes.into_iter().chain([wasmtime::NAME]).chain(peers::NAMES);
    let means = means.map(|name| (name, mean(name)));
    let means = Row::of("geometric mean", means)
        .published("SDRaD-FFI 1.023× to 1.117×; Sandcrust 1.25× to 1.75×");

    let mut note =
        "Each file is decoded to 8-bit RGBA and returned as one vector per row. The sandboxes have \
         a `timeout` and a `memory_limit`."
            .to_owned();
    if refused > 0 {
        note += &format!(" Files that libpng refuses are left out: {refused}.");
    }
    run.plotted_table("libpng", Style::Dots, Table::times("libpng", rows, &note));
    run.table(Table::new("libpng ÷ direct", Unit::Ratio, vec![means], "Over the files above."));
}

fn generate() -> Vec<(String, Vec<u8>)> {
    let encode = |(width, height)| {
        let file = png::encode(&Image::generate(width, height)).expect("libpng encodes the image");
        (format!("generated {width}×{height}"), file)
    };
    [(128, 128), (256, 256), (640, 480), (1024, 768)].map(encode).into()
}

/// The folder's PNG files, smallest first.
fn read_folder(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let read = || -> std::io::Result<_> {
        let mut files = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.path().extension().is_some_and(|end| end.eq_ignore_ascii_case("png")) {
                files.push((
                    entry.file_name().to_string_lossy().into_owned(),
                    fs::read(entry.path())?,
                ));
            }
        }
        files.sort_by_key(|(name, file): &(String, Vec<u8>)| (file.len(), name.clone()));
        Ok(files)
    };
    read().unwrap_or_else(|error| panic!("cannot read {}: {error}", folder.display()))
}
