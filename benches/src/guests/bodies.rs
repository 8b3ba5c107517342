//! Work that runs the same in a direct call, in a guest and in a peer.

use std::fs::{self, File};
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use sandgate_fixtures::png;
use serde::{Deserialize, Serialize};

use crate::measure::time_loop;

pub fn decode_rows(file: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let image = png::decode(file)?;
    Ok(image.pixels.chunks(image.width as usize * 4).map(<[u8]>::to_vec).collect())
}

/// Depends on every whole word and on its place.
pub fn checksum(bytes: &[u8]) -> u64 {
    let words = bytes.as_chunks::<8>().0.iter().map(|&word| u64::from_ne_bytes(word));
    words.fold(bytes.len() as u64, |sum, word| sum.wrapping_mul(3).wrapping_add(word))
}

/// Gives 1 in a fresh guest, so it shows whether the last one's state was scrubbed.
pub fn count_call() -> u32 {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    CALLS.fetch_add(1, Ordering::Relaxed) + 1
}

/// The file that `Chore::ReadFile` reads.
pub const ZEROES: &str = "/dev/zero";

/// The file that `Chore::Open` and `Chore::Stat` name.
pub const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");

/// Something that code does many times within one call.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Chore {
    Malloc(usize),
    GetUid,
    ReadFile,
    Open,
    Stat,
    ReadClock,
}

impl Chore {
    pub fn time(self, times: u64) -> Option<Duration> {
        match self {
            Self::Malloc(size) => {
                // Splitting a hole costs more than growing the heap, and each contender's past has
                // left it other holes. These blocks fill them.
                let _filling = black_box(vec![vec![0u8; size]; 256]);
                time_loop(times, || {
                    // SAFETY: the block is freed once and never used.
                    unsafe {
                        let block = black_box(libc::malloc(black_box(size)));
                        libc::free(block);
                        !block.is_null()
                    }
                })
            }
            Self::GetUid => {
                // SAFETY: `getuid` has no preconditions.
                let get_uid = || unsafe { libc::getuid() };
                let first = get_uid();
                // A refused call gives a negative error number.
                time_loop(times, || get_uid() == first && first as i32 >= 0)
            }
            Self::ReadFile => {
                let file = File::open(ZEROES).ok()?;
                time_loop(times, || {
                    let mut byte = [1];
                    file.read_exact_at(&mut byte, 0).is_ok() && byte == [0]
                })
            }
            Self::Open => time_loop(times, || File::open(MANIFEST).is_ok()),
            Self::Stat => time_loop(times, || fs::metadata(MANIFEST).is_ok_and(|it| it.is_file())),
            Self::ReadClock => {
                let mut last = Instant::now();
                time_loop(times, || std::mem::replace(&mut last, Instant::now()) <= last)
            }
        }
    }
}
