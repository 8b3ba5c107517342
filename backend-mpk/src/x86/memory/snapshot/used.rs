//! Finds the pages that a snapshot has to hold.

use std::hint::black_box;
use std::ops::Range;

use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use sandgate_core::os::Errno;

use crate::elf::PAGE;
use crate::x86::memory::page_map::{PageKind, PageMap};
use crate::x86::memory::regions::{Backing, Region, Regions};
use crate::x86::memory::{AddressSpace, GIB};

/// Stack that is cleared rather than dropped, because every call would fault it in again.
const WARM_STACK: usize = 2 * PAGE;
/// This much of a library's data that has only been read is quicker to copy than to drop.
const SHORT_READ_RUN: usize = 16 * PAGE;
/// Without the page map every page has to be read, which is too slow for large reservations.
const LARGEST_READ_BLINDLY: usize = GIB;

/// The runs of pages that a region would lose if it were mapped anew.
pub type Used = Vec<Range<usize>>;

fn runs_of(set: &Regions) -> Used {
    set.all().iter().map(|run| run.range.clone()).collect()
}

impl AddressSpace {
    pub(super) fn is_reservation(&self, region: &Region) -> bool {
        (region.protection, &region.backing) == (PROT_NONE, &Backing::Anonymous)
            && !self.has_closed_pages
    }

    /// Runs `work` while `region` is readable.
    pub(super) fn with_access<R>(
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
    pub(super) fn visit(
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
    pub(super) fn find_used(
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
            // The host's stack is under no key.
            bytes.fill(0);
            black_box(&bytes);
            Ok(Some(runs_of(&used)))
        })
    }

    pub(super) fn is_fixed_file(&self, region: &Region) -> bool {
        matches!(&region.backing, Backing::File { path, .. } if !self.can_change(path))
    }
}
