//! Decodes arbitrary bytes as a type that uses all of serde's data model, in both formats.
#![no_main]

#[path = "../../serde-fast/tests/format/model.rs"]
mod model;
#[path = "serde_fast/cbor.rs"]
mod cbor;

use std::mem::MaybeUninit;
use std::sync::LazyLock;

use model::Value;
use serde_fast::{Budget, Error, Run, Source, from_slice, to_vec};

/// A message in which an out-of-band run is a length byte, an alignment byte and the contents.
struct Message<'a>(&'a [u8]);

// SAFETY: the slice's own `read_into` does the filling.
unsafe impl Source for Message<'_> {
    fn remaining(&self) -> usize {
        self.0.len()
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        self.0.read_array()
    }

    fn read_into(&mut self, dst: &mut [MaybeUninit<u8>]) -> Result<(), Error> {
        self.0.read_into(dst)
    }

    fn take_run(&mut self) -> Option<Run> {
        let [len, align] = self.0.read_array().ok()?.map(usize::from);
        let contents = self.0.split_off(..len)?;
        // SAFETY: the closure copies the whole length into the new block.
        unsafe {
            Run::filled_by(len, align, |block| {
                serde_fast::copy(contents.as_ptr(), block, len);
                true
            })
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    cbor::check(bytes);
    let decoded = serde_fast::decode::<Value, _>(&mut Message(bytes), &mut Budget::new(1 << 16));
    let Ok(value) = decoded else { return };
    // Decoding again validates every string, `bool` and `char` that the first pass let through.
    let first = to_vec(&value).unwrap();
    assert_eq!(to_vec(&from_slice::<Value>(&first).unwrap()).unwrap(), first);
});

/// One encoding of each variant. Tags and headers hold hashes or names, which mutation would rarely find.
static SAMPLES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let samples = model::samples();
    samples.iter().map(|sample| to_vec(sample).unwrap()).chain(cbor::samples()).collect()
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let seed = seed as usize;
    let sample = &SAMPLES[seed / 8 % SAMPLES.len()];
    let at = seed / 256 % (size + 1);
    if !seed.is_multiple_of(8) || size + sample.len() > max_size {
        return libfuzzer_sys::fuzzer_mutate(data, size, max_size);
    }
    data.copy_within(at..size, at + sample.len());
    data[at..][..sample.len()].copy_from_slice(sample);
    size + sample.len()
});
