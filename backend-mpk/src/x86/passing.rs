//! Passes descriptors and directories to a guest, and takes them back.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::host::guest_files::{Fetched, Passed, no_free_number, not_the_guests};
use sandgate_core::host::{GuestFiles, HeldFile};
use sandgate_core::os::opening::{Opening, Rights};
use sandgate_core::os::stdio::ReservedStdio;
use sandgate_core::os::{lock, maps, paths};
use sandgate_core::policy::files::{Leftover, LentDir, Recall};
use sandgate_core::protocol::Mailbox;

use super::domain::{Domain, Entry, OpenFile, Target};

pub struct Passing {
    domain: Arc<Domain>,
    /// How many files the guest had ever mapped when it last held nothing that is lent.
    file_mappings: Option<u64>,
}

impl Passing {
    pub fn new(domain: &Arc<Domain>) -> Self {
        Self { domain: Arc::clone(domain), file_mappings: None }
    }

    /// Keeps what the guest can write from becoming code, and notes where a loan starts.
    fn note(&mut self, file: BorrowedFd<'_>, is_writable: bool, is_given: bool) -> Outcome<()> {
        let path = is_writable.then(|| paths::location(file.as_raw_fd() as usize)).transpose();
        let path = path.map_err(super::sys::failed("find a descriptor's file"))?;
        let mut space = lock(&self.domain.space);
        path.into_iter().for_each(|path| space.passed.add(path, is_given));
        self.file_mappings.get_or_insert(space.file_mappings);
        Ok(())
    }

    fn look(&self, files: &[Opening]) -> io::Result<Option<Leftover>> {
        let (domain, state) = (&self.domain, self.domain.file_state());
        // A call that was in progress may have entered one of them since.
        state.take_back_dirs();
        let recall = Recall::new(&domain.sandbox.config.policy, &state, files)?;
        if recall.is_empty() {
            return Ok(None);
        }
        let _reserved = ReservedStdio::reserve()?;
        let check = |file: &OpenFile| recall.check_descriptor("/proc/thread-self", file.number());
        // Both at one moment: a call that copies or maps a file holds that until it is done.
        let (numbered, in_calls) = lock(&domain.descriptors).all_files();
        for file in &numbered {
            if let found @ Some(_) = check(file)? {
                return Ok(found);
            }
        }
        for file in &in_calls {
            if check(file)?.is_some() {
                return Ok(Some(Leftover::InUse));
            }
        }
        if self.file_mappings != Some(lock(&domain.space).file_mappings) {
            let mut mappings = maps::mappings()?;
            mappings.retain(|it| domain.memory.holds(it.range.start, 0));
            if let found @ Some(_) = recall.check_mappings(&mappings) {
                return Ok(found);
            }
        }
        state.forget_opened();
        Ok(None)
    }
}

impl GuestFiles for Passing {
    fn can_address_datagrams(&self) -> bool {
        false
    }

    fn pass(&mut self, _: &Mailbox, file: BorrowedFd<'_>, what: Passed) -> Outcome<i32> {
        let Passed { opening: Opening { kind, rights, .. }, is_given } = what;
        self.note(file, kind == libc::S_IFREG && rights.contains(Rights::WRITE), is_given)?;
        let file = OpenFile::new(HeldFile::copy_of(file)?.into_inner().into());
        let file = file.map_err(super::sys::failed("copy a descriptor"))?;
        file.note_shared_with_host();
        let entry = Entry { target: Target::Own(Arc::new(file)), close_on_exec: true };
        let mut table = lock(&self.domain.descriptors);
        if kind == libc::S_IFSOCK {
            self.domain.has_sockets.store(true, Relaxed);
            self.domain.has_passed_sockets.store(true, Relaxed);
            table.may_linger |= is_given;
        }
        table.insert(&entry, 0).map(|number| number as i32).map_err(|_| no_free_number())
    }

    fn lend_dir(&mut self, root: BorrowedFd<'_>, number: usize, writable: bool) -> Outcome<usize> {
        self.note(root, writable, false)?;
        let root = HeldFile::copy_of(root)?.into_inner().into();
        self.domain.file_state().lend(LentDir { number, root, is_writable: writable });
        Ok(number)
    }

    fn fetch(&mut self, _: &Mailbox, number: i32) -> Outcome<Fetched> {
        let target = lock(&self.domain.descriptors).get(number).map(|entry| entry.target.clone());
        let file = match target {
            Ok(Target::Own(file)) => {
                file.note_shared_with_host();
                HeldFile::copy_of(file.as_fd())?
            }
            Ok(Target::EmptyInput) => {
                let opened = std::fs::File::open("/dev/null");
                HeldFile::copy_of(
                    opened.map_err(|error| Cause::unavailable("open /dev/null", error))?.as_fd(),
                )?
            }
            Ok(Target::Output(_)) | Err(_) => return Err(not_the_guests(number)),
        };
        let opening = Opening::of(file.as_fd()).map_err(|_| not_the_guests(number))?;
        let state = self.domain.files.current();
        let is_from_lent_dir = state.is_some_and(|it| it.has_opened_in_lent_dir(opening.id));
        Ok(Fetched { file, is_from_lent_dir })
    }

    fn take_back(&mut self, _: &Mailbox, files: &[Opening]) -> Outcome<Option<Leftover>> {
        self.domain.file_state().take_back_dirs();
        let requests = self.domain.files.requests_so_far();
        let found = Leftover::once_settled(|| match requests.strong_count() {
            0 => self.look(files),
            _ => Ok(Some(Leftover::InUse)),
        });
        self.file_mappings = None;
        lock(&self.domain.space).passed.end_loans();
        found.map_err(|error| Cause::unavailable("examine the guest", error))
    }
}
