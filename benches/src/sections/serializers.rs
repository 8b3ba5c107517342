//! Codec × backend × payload.

use crate::codecs::{self, NAMES, Payload, SERDE_RIVALS};
use crate::data::{self, KIB, MIB, size_label};
use crate::guests::Route;
use crate::measure::Contender;
use crate::payloads::{self, Event, Pair, Shape};
use crate::run::Run;
use crate::table::{Row, Table, Unit};
use crate::target::Limit::{AtLeast, AtMost};

const COPY: &str = "plain copy";
const ALONE: &str = "codec alone";
const ADAPTER: &str = "adapter";

// Inline, so that only the benchmarks with this section compile its many instantiations.
#[inline]
pub fn run(run: &mut Run) {
    let bytes = |len| race(run, &format!("`Vec<u8>` {}", size_label(len)), data::random(len));
    let short = [16, 256].map(bytes);
    let medium = bytes(4 * KIB);
    let long = [64 * KIB, 2 * MIB].map(bytes);
    let optional = race(run, "`Option<Vec<u8>>` 64 KiB", Some(data::random(64 * KIB)));
    let floats = [4 * KIB, 256 * KIB].map(|len| {
        let floats: Vec<f32> = (0..len / 4).map(|index| index as f32 / 3.0).collect();
        race(run, &format!("`Vec<f32>` {}", size_label(len)), floats)
    });
    let image: Vec<Vec<u8>> = data::random(MIB).chunks(4 * KIB).map(<[u8]>::to_vec).collect();
    let image = race(run, "256 image rows of 4 KiB", image);
    let structured = [
        race(run, "1000 strings", thousand(payloads::string)),
        race(run, "1000 nested structs", thousand(Shape::new)),
        race(run, "1000 structs of two `f32`", thousand(Pair::new)),
        race(run, "1000 enums", thousand(Event::new)),
    ];

    let runs =
        || [&medium].into_iter().chain(&long).chain([&optional]).chain(&floats).chain([&image]);
    let all = || short.iter().chain(runs()).chain(&structured);
    let (case, ratio) = worst(runs(), |row| against(row, "abomonation"));
    let what = format!("fast ÷ abomonation, runs of primitives from 4 KiB (worst: {case})");
    run.target(&what, Some(ratio), AtMost(1.1));
    let (case, ratio) = worst(long.iter(), |row| against(row, "bincode"));
    let what = format!("bincode ÷ fast, byte vectors from 64 KiB (worst: {case})");
    run.target(&what, Some(1.0 / ratio), AtLeast(20.0));
    for rival in SERDE_RIVALS {
        let (case, ratio) = worst(all(), |row| against(row, rival));
        run.target(&format!("fast ÷ {rival} (worst: {case})"), Some(ratio), AtMost(1.0));
    }
    for codec in NAMES.into_iter().filter(|codec| overhead(&medium, codec).is_some()) {
        let (case, ratio) = worst(all(), |row| overhead(row, codec));
        run.target(&format!("{codec}, adapter ÷ alone (worst: {case})"), Some(ratio), AtMost(1.2));
    }

    let note = "\"Codec alone\" encodes into a reused buffer and decodes into an owned value. \
                \"Adapter\" does the same through a mailbox, with all of sandgate's checks. The other \
                columns send the value to a guest, which returns a clone of it. rkyv validates, and \
                has no adapter: its messages cross as bytes.";
    run.table(Table::times("Serializers", all().flat_map(split_by_codec).collect(), note));
    let ratios = |ratio: fn(&Row, &str) -> Option<f64>, names: &[&str]| {
        let row =
            |row: &Row| Row::of(&row.label, names.iter().map(|&name| (name, ratio(row, name))));
        all().map(row).collect()
    };
    let note = "Both on one thread.";
    run.table(Table::new("Adapter ÷ codec alone", Unit::Ratio, ratios(overhead, &NAMES), note));
    run.table(Table::new("fast ÷ rival, alone", Unit::Ratio, ratios(against, &NAMES[1..]), note));
}

fn thousand<T>(make: fn(u64) -> T) -> Vec<T> {
    (0..1000).map(make).collect()
}

fn contender_name(codec: &str, column: &str) -> String {
    format!("{codec}/{column}")
}

/// The share of `rival`'s time that `fast` takes.
fn against(row: &Row, rival: &str) -> Option<f64> {
    row.ratio(&contender_name("fast", ALONE), &contender_name(rival, ALONE))
}

fn overhead(row: &Row, codec: &str) -> Option<f64> {
    row.ratio(&contender_name(codec, ADAPTER), &contender_name(codec, ALONE))
}

/// The payload with the highest ratio.
fn worst<'a>(
    rows: impl Iterator<Item = &'a Row>,
    ratio: impl Fn(&Row) -> Option<f64>,
) -> (&'a str, f64) {
    rows.map(|row| (row.label.as_str(), ratio(row).expect("every codec ran")))
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .expect("there are payloads")
}

fn split_by_codec(row: &Row) -> [Row; NAMES.len()] {
    NAMES.map(|codec| Row {
        label: format!("{}, {codec}", row.label),
        ..row.select(|name| match name.split_once('/') {
            Some((owner, column)) => (owner == codec).then_some(column),
            None => Some(name),
        })
    })
}

fn race<T: Payload>(run: &Run, case: &str, value: T) -> Row {
    // Clones lie at different addresses, for the same reason as `Scattered` bytes.
    let clones = &vec![value; 5];
    let input = |round: usize| &clones[round % clones.len()];
    let mut contenders = Vec::new();
    let mut enter = |name: &str, mut pass: Box<dyn FnMut(&T) -> T>| {
        let call = move |round| pass(input(round));
        contenders.push(Contender::checked(name, call, |found: &T| *found == clones[0]));
    };

    enter(COPY, Box::new(T::clone));
    for (codec, round_trip) in NAMES.into_iter().zip(codecs::alone()) {
        let mut buffer = Vec::new();
        let pass = move |value: &T| {
            buffer.clear();
            round_trip(value, &mut buffer)
        };
        enter(&contender_name(codec, ALONE), Box::new(pass));
    }
    for (codec, pass) in NAMES.into_iter().zip(codecs::adapted()) {
        enter(&contender_name(codec, ADAPTER), Box::new(pass));
    }
    for route in Route::available().chain([Route::IpcChannel]) {
        for (codec, echo) in NAMES.into_iter().zip(route.echoes()) {
            enter(&contender_name(codec, route.name()), Box::new(echo));
        }
    }
    run.race(case, run.pace(21, 1000), contenders)
}
