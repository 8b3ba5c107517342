//! Takes a snapshot of a guest whose only thread is at rest.

use std::collections::HashSet;
use std::ops::Range;

use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use sandgate_core::os::Errno;
use sandgate_core::os::stdio::ReservedStdio;

use super::state_file::StateFile;
use super::{Saved, Snapshot, spans};
use crate::elf::PAGE;
use crate::x86::memory::page_map::{PageKind, PageMap};
use crate::x86::memory::regions::{Backing, Region, Regions};
use crate::x86::memory::{AddressSpace, GIB};

/// Stack that is cleared rather than dropped, because every call would fault it in again.
const WARM_STACK: usize = 2 * PAGE;
/// A gap of unused pages this short is quicker to copy than to drop.
const SHORT_GAP: usize = 4 * PAGE;
/// The same for a library's data that has only been read.
const SHORT_READ_RUN: usize = 16 * PAGE;
/// How much is copied to the file at a time.
const STEP: usize = 256 << 10;
/// Without the page map every page has to be read, which is too slow for large reservations.
const LARGEST_READ_BLINDLY: usize = GIB;
const MOST_TWINS: usize = 512;
const MOST_TWIN_BYTES: usize = 16 * GIB;

/// The runs of pages that a region would lose if it were mapped anew.
type Used = Vec<Range<usize>>;

fn runs_of(set: &Regions) -> Used {
    set.all().iter().map(|run| run.range.clone()).collect()
}

impl Snapshot {
    fn copy_list(&mut self, may_shrink: bool) -> &mut Vec<Saved> {
        if may_shrink { &mut self.copied_to_files } else { &mut self.copied }
    }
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
                self.save_writable(region, &runs_of(&used), &mut snapshot, false)?;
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
        let needed = [libc::SYS_memfd_create, libc::SYS_ftruncate, libc::SYS_pwrite64];
        if !spans.is_empty() && !needed.iter().any(|it| self.sandbox.fatal_calls.contains(it)) {
            let _reserved = ReservedStdio::reserve().map_err(|_| libc::EMFILE)?;
            // A host that may not make the file gets rewinds that copy everything.
            snapshot.file = StateFile::new(&spans).ok();
        }

        self.changed = Regions::default();
        for (region, used) in &known {
            self.with_access(region, || self.save_region(region, used, &mut snapshot))?;
        }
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

    fn is_reservation(&self, region: &Region) -> bool {
        (region.protection, &region.backing) == (PROT_NONE, &Backing::Anonymous)
            && !self.has_closed_pages
    }

    /// Runs `work` while `region` is readable.
    fn with_access<R>(
        &self,
        region: &Region,
        work: impl FnOnce() -> Result<R, Errno>,
    ) -> Result<R, Errno> {
        if region.protection & (PROT_READ | PROT_WRITE) != 0 || self.is_reservation(region) {
            return work();
        }
        self.set_protection(&region.range, PROT_READ)?;
        let result = work();
        self.set_protection(&region.range, region.protection).and(result)
    }

    /// Visits the pages that `region` has. Without the page map, it may have any.
    fn visit(
        &self,
        page_map: Option<&PageMap>,
        Region { range, .. }: &Region,
        sp: usize,
        visit: &mut dyn FnMut(Range<usize>, PageKind),
    ) -> Result<(), Errno> {
        match page_map {
            _ if range.contains(&sp) && range.contains(&(self.stack_top - 1)) => {
                let warm = (sp - WARM_STACK) / PAGE * PAGE;
                visit(range.start.max(warm)..range.end, PageKind::Private);
            }
            Some(map) => map.visit(range.clone(), visit).map_err(|_| libc::EIO)?,
            None => visit(range.clone(), PageKind::Other),
        }
        Ok(())
    }

    /// `None` if `region` is not writable, and cannot be made again.
    fn find_used(
        &self,
        page_map: Option<&PageMap>,
        region: &Region,
        sp: usize,
    ) -> Result<Option<Used>, Errno> {
        let is_anonymous = region.backing == Backing::Anonymous;
        let is_small = is_anonymous && region.range.len() <= LARGEST_READ_BLINDLY;
        match &region.backing {
            // Its patches change with no record.
            Backing::File { .. } if region.protection & PROT_EXEC != 0 => return Ok(None),
            Backing::File { shared: true, .. } => return Ok(Some(Used::new())),
            _ if self.is_reservation(region) => return Ok(Some(Used::new())),
            _ if page_map.is_none() && !region.is_private_data() && !is_small => return Ok(None),
            _ => {}
        }
        let is_fixed_data = region.is_private_data() && self.is_fixed_file(region);
        let (mut used, mut doubtful) = (Regions::default(), Vec::new());
        self.visit(page_map, region, sp, &mut |pages, kind| match kind {
            PageKind::Private => used.add(pages),
            _ if is_anonymous => doubtful.push(pages),
            PageKind::File if !is_fixed_data || pages.len() > SHORT_READ_RUN => {}
            _ => used.add(pages),
        })?;
        if is_anonymous && self.has_files_as_anonymous {
            // A page that is missing there may be a file's, and not zeros.
            self.pieces.parts(&region.range).for_each(|piece| used.add(piece));
        }
        self.with_access(region, || {
            let mut bytes = [0; PAGE];
            for page in doubtful.into_iter().flat_map(|pages| pages.step_by(PAGE)) {
                if self.memory().read(page, &mut bytes).is_ok() && bytes != [0; PAGE] {
                    used.add(page..page + PAGE);
                }
            }
            Ok(Some(runs_of(&used)))
        })
    }

    fn is_fixed_file(&self, region: &Region) -> bool {
        matches!(&region.backing, Backing::File { path, .. } if !self.can_change(path))
    }

    /// Reads as much of `range` as has pages behind it. Those past the end of a file have none.
    fn read_run(&self, range: &Range<usize>) -> Saved {
        let mut bytes = vec![0; range.len()];
        if self.memory().read(range.start, &mut bytes).is_err() {
            let pages = range.clone().step_by(PAGE).zip(bytes.chunks_mut(PAGE));
            let read = pages.map_while(|(at, page)| self.memory().read(at, page).ok()).count();
            bytes.truncate(read * PAGE);
        }
        (range.start, bytes)
    }

    fn save_region(
        &self,
        region: &Region,
        used: &Used,
        snapshot: &mut Snapshot,
    ) -> Result<(), Errno> {
        let Some(file) =
            snapshot.file.as_mut().filter(|file| file.spans(&region.range).next().is_some())
        else {
            if region.is_private_data() {
                return self.save_writable(region, used, snapshot, true);
            }
            snapshot.sealed.extend(used.iter().map(|run| self.read_run(run)));
            return Ok(());
        };
        let (stored, rest): (Used, Used) =
            used.iter().cloned().partition(|run| file.spans(run).next().is_some());
        for run in stored {
            for step in run.clone().step_by(STEP).map(|start| start..run.end.min(start + STEP)) {
                file.store(step.start, &self.read_run(&step).1)?;
                // The state is never in memory twice.
                self.drop_pages(&step)?;
            }
        }
        let saved = Vec::from_iter(rest.iter().map(|run| self.read_run(run)));
        if region.protection & PROT_WRITE == 0 {
            snapshot.sealed.extend(saved);
        } else {
            let copied = saved.iter().map(|(address, bytes)| *address..address + bytes.len());
            file.look_after(region.range.clone(), copied);
            snapshot.copy_list(self.has_files_as_anonymous).extend(saved);
        }
        Ok(())
    }

    /// Saves a region that has nothing in the file. It `has_run_calls` unless it has just started.
    fn save_writable(
        &self,
        region: &Region,
        used: &Used,
        snapshot: &mut Snapshot,
        has_run_calls: bool,
    ) -> Result<(), Errno> {
        let is_file = region.backing != Backing::Anonymous;
        let may_shrink = has_run_calls && (is_file || self.has_files_as_anonymous);
        let mut copied = Regions::default();
        used.iter().for_each(|run| copied.add(run.clone()));
        if !(has_run_calls && is_file) || self.is_fixed_file(region) {
            let short = copied.gaps(&region.range).filter(|gap| gap.len() <= SHORT_GAP);
            Vec::from_iter(short).into_iter().for_each(|gap| copied.add(gap));
        }
        for run in runs_of(&copied) {
            let (address, bytes) = self.read_run(&run);
            if bytes.len() < run.len() {
                copied.remove(&(address + bytes.len()..run.end));
            }
            snapshot.copy_list(may_shrink).push((address, bytes));
        }
        snapshot.unused.extend(copied.gaps(&region.range));
        Ok(())
    }

    /// Maps files a second time, so that a rewind needs no descriptor to map one again. Their pages
    /// go, and come back with the first rewind.
    fn make_twins(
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
        let Some(room) = self.find_free_for_buffer(size).ok().filter(|_| size != 0) else {
            return Ok(Vec::new());
        };
        let (mut twins, mut next) = (Vec::new(), room.start);
        self.regions.set(Region { backing: Backing::Pinned, ..Region::plain(room) });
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
