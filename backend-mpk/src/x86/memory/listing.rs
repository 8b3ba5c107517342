//! The guest's own `/proc/self/maps`.

use std::os::unix::ffi::OsStrExt;

use sandgate_core::policy::files::MOST_VIEW_BYTES;

use super::AddressSpace;
use super::regions::{Backing, Region};

/// The kernel pads a line to this width, and adds a space, before a name.
const NAME_COLUMN: usize = 72;

impl AddressSpace {
    /// The guest's mappings, as the kernel would list them.
    pub fn maps_text(&self) -> Vec<u8> {
        let text = self.regions.all().iter().flat_map(|region| self.line(region));
        text.take(MOST_VIEW_BYTES + 1).collect()
    }

    fn line(&self, Region { range, protection, backing }: &Region) -> Vec<u8> {
        let (name, offset, shared): (&[u8], _, _) = match backing {
            Backing::File { path, origin, shared, .. } => {
                (path.as_os_str().as_bytes(), range.start.wrapping_sub(*origin), *shared)
            }
            _ if range.contains(&(self.stack_top - 1)) => (b"[stack]", 0, false),
            _ if range.start < self.brk && self.heap_start < range.end => (b"[heap]", 0, false),
            _ => (b"", 0, false),
        };
        let right = |bit: i32, letter| if protection & bit != 0 { letter } else { '-' };
        let mut line = format!(
            "{:08x}-{:08x} {}{}{}{} {offset:08x} 00:00 0 ",
            range.start,
            range.end,
            right(libc::PROT_READ, 'r'),
            right(libc::PROT_WRITE, 'w'),
            right(libc::PROT_EXEC, 'x'),
            if shared { 's' } else { 'p' },
        )
        .into_bytes();
        if !name.is_empty() {
            line.resize(line.len().max(NAME_COLUMN) + 1, b' ');
            line.extend(name.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(&b"\\012"[..]));
        }
        line.push(b'\n');
        line
    }
}
