//! Functions that read all of a stream or a file, in less memory than that would fill.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Read};
use std::time::Duration;

use sandgate::{ReadSeek, Sandbox, sandboxed};
use serde::{Deserialize, Serialize};

use super::Route;
use crate::data::MIB;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reading {
    /// How many bytes each read asks for.
    pub piece: usize,
    pub has_checksum: bool,
}

/// The length, and a checksum of every word and its place, or else 0.
pub type Summary = (u64, u64);

impl Reading {
    #[inline(never)]
    pub fn run(self, input: &mut dyn Read) -> io::Result<Summary> {
        let (mut buffer, mut len, mut sum) = (vec![0; self.piece], 0, 0u64);
        loop {
            let count @ 1.. = input.read(&mut buffer)? else { return Ok((len, sum)) };
            len += count as u64;
            let words = black_box(&buffer[..count]).as_chunks::<8>().0;
            if self.has_checksum {
                let words = words.iter().map(|&word| u64::from_ne_bytes(word));
                sum = words.fold(sum, |sum, word| sum.wrapping_mul(3).wrapping_add(word));
            }
        }
    }
}

pub type ReadFn = fn(&File, Reading) -> io::Result<Summary>;

/// The types of the argument, in the order of [`Readers::functions`].
pub const FORMS: [&str; 3] = ["`dyn Read`", "`dyn ReadSeek`", "`&File`"];

pub struct Readers {
    pub route: Route,
    pub sandbox: &'static Sandbox,
    pub functions: [ReadFn; FORMS.len()],
}

macro_rules! readers {
    ($route:expr) => {{
        static STREAMS: Sandbox =
            $route.sandbox().timeout(Duration::from_secs(120)).memory_limit(32 * MIB);

        #[sandboxed(in = STREAMS)]
        fn plain(input: &mut dyn Read, reading: Reading) -> io::Result<Summary> {
            reading.run(input)
        }

        #[sandboxed(in = STREAMS)]
        fn seekable(input: &mut dyn ReadSeek, reading: Reading) -> io::Result<Summary> {
            reading.run(input)
        }

        #[sandboxed(in = STREAMS)]
        fn descriptor(mut input: &File, reading: Reading) -> io::Result<Summary> {
            reading.run(&mut input)
        }

        let functions: [ReadFn; FORMS.len()] = [
            |mut file, reading| plain(&mut file, reading),
            |mut file, reading| seekable(&mut file, reading),
            descriptor,
        ];
        Readers { route: $route, sandbox: &STREAMS, functions }
    }};
}

static ALL: [Readers; 2] = [readers!(Route::Hidden), readers!(Route::Process)];

/// Those that this machine can run.
pub fn available() -> impl Iterator<Item = &'static Readers> {
    ALL.iter().filter(|readers| readers.route.is_available())
}
