//! Lets a rewind undo what a call has done to the mapping of a file.

use std::collections::HashSet;
use std::ops::Range;

use libc::{PROT_EXEC, PROT_NONE};
use sandgate_core::os::Errno;

use crate::x86::memory::regions::{Backing, Region};
use crate::x86::memory::{AddressSpace, GIB};

const MOST_TWINS: usize = 512;
const MOST_TWIN_BYTES: usize = 16 * GIB;

impl AddressSpace {
    /// Maps files a second time, so that a rewind needs no descriptor to map one again. Their pages
    /// go, and come back with the first rewind.
    pub(super) fn make_twins(
        &mut self,
        regions: impl Iterator<Item = Region>,
    ) -> Result<Vec<(Range<usize>, usize)>, Errno> {
        let path_of = |region: &Region| match &region.backing {
            Backing::File { path, .. } => Some(path.clone()),
            _ => None,
        };
        let code = self.regions.all().iter().filter(|region| region.protection & PROT_EXEC != 0);
        let libraries: HashSet<_> = code.map(path_of).collect();
        let mut files = Vec::from_iter(regions.filter(|region| path_of(region).is_some()));
        // Few calls change a library's mappings.
        files.sort_by_cached_key(|region| libraries.contains(&path_of(region)));
        files.truncate(MOST_TWINS);
        let mut size = 0;
        files.retain(|region| {
            let fits = size + region.range.len() <= MOST_TWIN_BYTES;
            size += if fits { region.range.len() } else { 0 };
            fits
        });
        let Some(room) = (size != 0).then(|| self.set_aside(size).ok()).flatten() else {
            return Ok(Vec::new());
        };
        let (mut twins, mut next) = (Vec::new(), room.start);
        for Region { range, .. } in files {
            let twin = next..next + range.len();
            next = twin.end;
            match self.arena.move_pages(&range, twin.start) {
                Ok(()) => {
                    self.drop_pages(&twin)?;
                    self.set_protection(&twin, PROT_NONE)?;
                    self.changed.add(range.clone());
                    twins.push((range, twin.start));
                }
                // The kernel does not move such a mapping, and has left it as it was.
                Err(libc::EINVAL | libc::EFAULT) => self.arena.clear(&twin)?,
                Err(errno) => return self.arena.clear(&twin).and(Err(errno)),
            }
        }
        Ok(twins)
    }
}
