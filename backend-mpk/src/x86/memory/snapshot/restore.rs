//! Puts a snapshot back.

use std::ops::Range;

use sandgate_core::os::Errno;
use sandgate_core::os::mapping::READ_WRITE;

use super::Snapshot;
use crate::x86::memory::AddressSpace;
use crate::x86::memory::regions::{Backing, Region, Regions, intersection};

impl Snapshot {
    /// Widens `range` to whole mappings of the kernel's, which might not join their parts again.
    fn widen(&self, range: &Range<usize>) -> Range<usize> {
        let around = |address: usize| {
            let file = self.regions.at(address).filter(|it| self.twin_of(&it.range).is_some());
            file.or(self.pieces.at(address)).map(|region| &region.range)
        };
        around(range.start).map_or(range.start, |it| it.start)
            ..around(range.end - 1).map_or(range.end, |it| it.end)
    }

    /// Where the second mapping of `range` starts.
    fn twin_of(&self, range: &Range<usize>) -> Option<usize> {
        let (whole, twin) = self.twins.iter().find(|(whole, _)| whole.contains(&range.start))?;
        Some(twin + (range.start - whole.start))
    }

    fn can_remake(&self, region: &Region) -> bool {
        match region.backing {
            Backing::Anonymous => self.unknown.overlapping(&region.range).is_empty(),
            _ => self.twin_of(&region.range).is_some(),
        }
    }
}

impl AddressSpace {
    /// Puts a snapshot back, leaving no byte that was written since. No thread of the guest may run.
    ///
    /// It fails if the guest has changed a mapping that only loading it again can restore, or has left
    /// many page tables that only that can free.
    pub fn restore(&mut self, snapshot: &mut Snapshot) -> Result<(), Errno> {
        for span in snapshot.file.iter_mut().flat_map(|file| file.take_sweep()) {
            self.changed.add(span);
        }
        if !self.changed.all().is_empty() {
            self.restore_mappings(snapshot)?;
        }
        if self.meter.as_ref().is_some_and(|it| it.has_many_empty_tables(snapshot.empty_tables)) {
            return Err(libc::ENOTRECOVERABLE);
        }
        self.brk = snapshot.brk;
        self.wiped_on_fork.clone_from(&snapshot.wiped_on_fork);
        if let Some(file) = &mut snapshot.file {
            let found = file.search()?;
            // SAFETY: the mappings are as they were, the key is open, and no thread of the guest runs.
            let stale = self.sandbox.key.open(|| unsafe { file.copy_back(found) });
            stale.iter().try_for_each(|range| self.drop_pages(range))?;
        }
        for range in &snapshot.unused {
            self.drop_pages(range)?;
        }
        self.sandbox.key.open(|| {
            for (address, bytes) in &snapshot.at_start {
                // SAFETY: the mappings are as they were when these bytes were read from writable
                // pages, the key is open, and nothing else uses the guest's memory now.
                unsafe { serde_fast::copy(bytes.as_ptr(), *address as *mut u8, bytes.len()) };
            }
        });
        let mut copied = snapshot.copied.iter();
        copied.try_for_each(|(pages, copy)| self.memory().copy(*copy, pages.start, pages.len()))
    }

    pub(super) fn restore_mappings(&mut self, snapshot: &Snapshot) -> Result<(), Errno> {
        let mut changed = Regions::default();
        for Region { range, .. } in std::mem::take(&mut self.changed).all() {
            changed.add(snapshot.widen(range));
        }
        for Region { range, .. } in changed.all() {
            let before = snapshot.regions.within(range);
            if !self.is_guests_to_change(range) || !before.iter().all(|it| snapshot.can_remake(it))
            {
                return Err(libc::ENOTRECOVERABLE);
            }
            self.reserve_again(range)?;
            self.regions.remove(range);
            before.into_iter().try_for_each(|region| self.remake(region, snapshot))?;
            snapshot.pieces.within(range).into_iter().for_each(|it| self.pieces.set_apart(it));
        }
        if let (Some(meter), Some(file)) = (&self.meter, &snapshot.file)
            && changed.all().iter().any(|it| file.has_room_for(&it.range))
        {
            meter.set_held(&file.held);
        }
        Ok(())
    }

    /// Maps `region`, whose addresses are reserved. Its writable pages are put back later.
    fn remake(&mut self, region: Region, snapshot: &Snapshot) -> Result<(), Errno> {
        let range = &region.range;
        let mapped = match (snapshot.twin_of(range), &snapshot.file) {
            (Some(twin), _) => self.arena.move_pages(&(twin..twin + range.len()), range.start),
            (None, Some(file)) => {
                file.spans(range).for_each(|(span, _)| self.file_backed.add(span));
                file.map(&self.arena, range)
            }
            (None, None) => Ok(()),
        };
        // A failure can leave a hole.
        mapped.or_else(|errno| self.arena.clear(range).and(Err(errno)))?;
        self.prepare_for_use(range)?;
        let sealed =
            &snapshot.sealed[snapshot.sealed.partition_point(|it| it.0.end <= range.start)..];
        let sealed = &sealed[..sealed.partition_point(|it| it.0.start < range.end)];
        if !sealed.is_empty() {
            self.open(range, READ_WRITE)?;
        }
        for (pages, copy) in sealed {
            let part = intersection(pages, range);
            self.memory().copy(copy + (part.start - pages.start), part.start, part.len())?;
        }
        // Code needs no scan: it has the bytes and the neighbours that it had.
        self.open(range, region.protection)?;
        self.regions.set(region);
        Ok(())
    }
}
