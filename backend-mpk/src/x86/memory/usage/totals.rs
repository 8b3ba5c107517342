//! Reads the kernel's totals, for a host that may not open its own page map. A process loses that
//! right when it changes its user, or forbids core dumps with `prctl`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::ops::Range;

use crate::x86::memory::regions::Regions;

pub struct Totals {
    mappings: File,
    status: File,
}

fn lines(mut file: &File) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
    file.rewind().map(|()| BufReader::new(file).split(b'\n'))
}

/// The bytes in a line such as `Name:   12 kB`.
fn figure(line: &[u8], name: &str) -> Option<usize> {
    let text = str::from_utf8(line.strip_prefix(name.as_bytes())?.strip_suffix(b"kB")?).ok()?;
    text.trim().parse::<usize>().ok().map(|kibibytes| kibibytes << 10)
}

/// The addresses of the mapping that this line starts to describe.
fn mapping_range(line: &[u8]) -> Option<Range<usize>> {
    let mut words = line.split(|byte| matches!(byte, b'-' | b' '));
    let mut address = || usize::from_str_radix(str::from_utf8(words.next()?).ok()?, 16).ok();
    Some(address()?..address()?)
}

impl Totals {
    pub fn open() -> io::Result<Self> {
        let (mappings, status) =
            (File::open("/proc/self/smaps")?, File::open("/proc/self/status")?);
        Ok(Self { mappings, status })
    }

    /// The bytes in `arena` that are private or `held`. The host's own mappings lie above, and so are
    /// not looked at.
    pub fn private_bytes(&mut self, arena: &Range<usize>, held: &Regions) -> io::Result<usize> {
        // The totals do not say which of a mapping's pages are both.
        let (mut bytes, mut not_held) = (held.bytes_in(arena), 0);
        for line in lines(&self.mappings)? {
            let line = line?;
            match mapping_range(&line) {
                Some(range) if range.start >= arena.end => return Ok(bytes),
                Some(range) if range.start < arena.start => {}
                Some(range) => not_held = range.len() - held.bytes_in(&range),
                None => bytes += figure(&line, "Anonymous:").unwrap_or(0).min(not_held),
            }
        }
        Err(io::Error::other("/proc/self/smaps ends early"))
    }

    /// The bytes of page tables in the whole process.
    pub fn table_bytes(&mut self) -> io::Result<usize> {
        lines(&self.status)?
            .find_map(|line| line.map(|line| figure(&line, "VmPTE:")).transpose())
            .unwrap_or_else(|| Err(io::Error::other("/proc/self/status lists no page tables")))
    }
}
