//! Takes a snapshot of a guest whose only thread is at rest.

use std::ops::Range;

use libc::{PROT_EXEC, PROT_READ};
use sandgate_core::os::Errno;
use sandgate_core::os::mapping::READ_WRITE;
use sandgate_core::os::stdio::ReservedStdio;

use super::state_file::StateFile;
use super::used::Used;
use super::{Saved, Snapshot, spans};
use crate::elf::PAGE;
use crate::x86::memory::AddressSpace;
use crate::x86::memory::page_map::PageMap;
use crate::x86::memory::regions::{Backing, Region, Regions};

/// A gap of unused pages this short is quicker to copy than to drop.
const SHORT_GAP: usize = 4 * PAGE;
/// How much is moved to the file at a time, so that the state is never in memory twice.
const STEP: usize = 256 << 10;

fn fill_short_gaps(used: &mut Regions, range: &Range<usize>) {
    let short = used.gaps(range).filter(|gap| gap.len() <= SHORT_GAP);
    Vec::from_iter(short).into_iter().for_each(|gap| used.add(gap));
}

impl AddressSpace {
    /// Saves a guest that has just started, with its stack at `sp`. Every sandbox waits for this, so
    /// it saves only what is writable.
    pub fn save_start(&mut self, sp: usize) -> Result<Snapshot, Errno> {
        let (page_map, mut snapshot) = (PageMap::open().ok(), Snapshot::default());
        for region in self.regions.all() {
            if region.is_private_data() {
                let mut used = Regions::default();
                self.visit(page_map.as_ref(), region, sp, &mut |pages, _| used.add(pages))?;
                fill_short_gaps(&mut used, &region.range);
                for run in used.parts(&region.range) {
                    let mut bytes = vec![0; run.len()];
                    self.memory().read(run.start, &mut bytes)?;
                    snapshot.at_start.push((run.start, bytes));
                }
                snapshot.unused.extend(used.gaps(&region.range));
            } else if !self.is_reservation(region) {
                snapshot.unknown.add(region.range.clone());
            }
        }
        self.changed = Regions::default();
        self.copy_tables(&mut snapshot);
        Ok(snapshot)
    }

    /// Saves a guest that has built up state, so that a rewind costs what has changed since. Restore
    /// it before the guest runs. After a failure the guest cannot go on.
    pub fn save_state(&mut self, sp: usize) -> Result<Snapshot, Errno> {
        let (page_map, mut snapshot) = (PageMap::open().ok(), Snapshot::default());
        let mut known = Vec::new();
        for region in self.regions_to_save() {
            match self.find_used(page_map.as_ref(), &region, sp)? {
                Some(used) => known.push((region, used)),
                None => snapshot.unknown.add(region.range),
            }
        }
        let suits_file = |region: &Region| {
            region.backing == Backing::Anonymous
                && region.protection & PROT_EXEC == 0
                && !region.range.contains(&sp)
                // Wiping it would make each rewind map the file again.
                && !self.wiped_on_fork.covers(&region.range)
        };
        let for_file = known.iter().filter(|(region, _)| suits_file(region));
        let spans = spans::choose(&Vec::from_iter(for_file.map(|(_, used)| used.as_slice())));
        snapshot.file = self.new_state_file(&spans)?;
        self.changed = Regions::default();
        self.save_pages(&known, &mut snapshot)?;
        for span in spans.into_iter().filter(|_| snapshot.file.is_some()) {
            self.add_pieces(&[span.start, span.end]);
            self.changed.add(span);
        }
        snapshot.twins = self.make_twins(known.into_iter().map(|(region, _)| region))?;
        self.copy_tables(&mut snapshot);
        self.restore_mappings(&snapshot)?;
        snapshot.empty_tables = self.meter.as_ref().map_or(0, |meter| meter.empty_tables());
        Ok(snapshot)
    }

    /// The guest's regions, in order, cut where what a fork wipes begins and ends.
    fn regions_to_save(&self) -> Vec<Region> {
        let mut regions = self.regions.clone();
        for wiped in self.wiped_on_fork.all() {
            self.regions.within(&wiped.range).into_iter().for_each(|it| regions.set_apart(it));
        }
        regions.all().iter().filter(|it| it.backing != Backing::Pinned).cloned().collect()
    }

    fn copy_tables(&self, snapshot: &mut Snapshot) {
        snapshot.regions = self.regions.clone();
        snapshot.pieces = self.pieces.clone();
        snapshot.wiped_on_fork = self.wiped_on_fork.clone();
        snapshot.brk = self.brk;
    }

    /// A host that may not make one gets rewinds that copy everything.
    fn new_state_file(&mut self, spans: &[Range<usize>]) -> Result<Option<StateFile>, Errno> {
        let needed = [libc::SYS_memfd_create, libc::SYS_ftruncate];
        if spans.is_empty() || needed.iter().any(|it| self.sandbox.fatal_calls.contains(it)) {
            return Ok(None);
        }
        let view = self.set_aside(spans.iter().map(Range::len).sum())?;
        let _reserved = ReservedStdio::reserve().map_err(|_| libc::EMFILE)?;
        let Ok(file) = StateFile::new(spans, view) else { return Ok(None) };
        file.map_view(&self.arena).or_else(|errno| self.arena.clear(&file.view).and(Err(errno)))?;
        Ok(Some(file))
    }

    fn save_pages(
        &mut self,
        known: &[(Region, Used)],
        snapshot: &mut Snapshot,
    ) -> Result<(), Errno> {
        let file = snapshot.file.as_ref();
        let runs = known.iter().flat_map(|(_, used)| used);
        let rest = runs.filter(|run| file.is_none_or(|file| !file.has_room_for(run)));
        let most = rest.map(|run| run.len() + SHORT_GAP).sum::<usize>() + known.len() * SHORT_GAP;
        let room = self.set_aside(most)?;
        // No memory limit takes shared pages for the guest's own.
        let mapped = self.arena.map_file(&room, None, 0, true);
        mapped.or_else(|errno| self.arena.clear(&room).and(Err(errno)))?;

        let places =
            Vec::from_iter(file.map(|it| it.view.clone()).into_iter().chain([room.clone()]));
        for place in &places {
            self.prepare_for_use(place)?;
            self.set_protection(place, READ_WRITE)?;
        }
        let mut free = room.start;
        for (region, used) in known {
            self.with_access(region, || self.save_region(region, used, &mut free, snapshot))?;
        }
        assert!(free <= room.end);
        places.iter().try_for_each(|place| self.set_protection(place, PROT_READ))
    }

    /// Copies as much of `run` as has pages behind it, and returns how many bytes that is. Past the
    /// end of a file there are none.
    fn copy_run(&self, run: &Range<usize>, to: usize) -> Result<usize, Errno> {
        let (memory, pages) = (self.memory(), run.clone().step_by(PAGE));
        if memory.copy(run.start, to, run.len()).is_ok() {
            return Ok(run.len());
        }
        let len = pages.take_while(|page| memory.read_value::<u8>(*page).is_ok()).count() * PAGE;
        memory.copy(run.start, to, len).map(|()| len).map_err(|_| libc::ENOMEM)
    }

    /// Copies each of `runs` to `free`, which moves on.
    fn save_runs(&self, runs: &Regions, free: &mut usize) -> Result<Vec<Saved>, Errno> {
        let mut saved = Vec::new();
        for Region { range, .. } in runs.all() {
            let len = self.copy_run(range, *free)?;
            saved.extend((len != 0).then_some((range.start..range.start + len, *free)));
            *free += len;
        }
        Ok(saved)
    }

    fn move_to_file(&self, run: &Range<usize>, file: &mut StateFile) -> Result<(), Errno> {
        for step in run.clone().step_by(STEP).map(|start| start..run.end.min(start + STEP)) {
            self.copy_run(&step, file.hold(&step))?;
            self.drop_pages(&step)?;
        }
        Ok(())
    }

    fn save_region(
        &self,
        region: &Region,
        used: &Used,
        free: &mut usize,
        snapshot: &mut Snapshot,
    ) -> Result<(), Errno> {
        let mut file = snapshot.file.as_mut().filter(|file| file.has_room_for(&region.range));
        let mut rest = Regions::default();
        for run in used {
            match file.as_mut().filter(|file| file.has_room_for(run)) {
                Some(file) => self.move_to_file(run, file)?,
                None => rest.add(run.clone()),
            }
        }
        if !region.is_private_data() {
            snapshot.sealed.extend(self.save_runs(&rest, free)?);
            return Ok(());
        }
        // A copy of a page that the guest has not written would hide later changes to its file.
        if file.is_none() && (region.backing == Backing::Anonymous || self.is_fixed_file(region)) {
            fill_short_gaps(&mut rest, &region.range);
        }
        let (saved, mut copied) = (self.save_runs(&rest, free)?, Regions::default());
        saved.iter().for_each(|(pages, _)| copied.add(pages.clone()));
        match file {
            Some(file) => file.look_after(region.range.clone(), &copied),
            None => snapshot.unused.extend(copied.gaps(&region.range)),
        }
        snapshot.copied.extend(saved);
        Ok(())
    }
}
