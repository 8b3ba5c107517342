//! Finds what a snapshot's function has left that cannot be carried over to fresh guests.

use std::path::Path;
use std::time::Instant;

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::host::snapshot::{self, THREAD_GRACE};
use sandgate_core::os::{lock, maps, paths, threads};

use super::domain::{Domain, KICK_INTERVAL};
use super::memory::regions::{Backing, Region};
use super::sys::descriptor::facts_of;
use super::sys::failed;

/// Gives the guest's other threads time to end. It stops waiting if the guest is stopped.
pub fn refuse_threads(domain: &Domain) -> Outcome<()> {
    let started = Instant::now();
    loop {
        match lock(&domain.threads).iter().filter(|(_, thread)| !thread.is_finished()).count() {
            running if running == 0 || domain.is_stopped() => return Ok(()),
            running if started.elapsed() > THREAD_GRACE => {
                return Err(snapshot::threads_left(running));
            }
            _ => {}
        }
        threads::sleep(KICK_INTERVAL);
    }
}

/// Refuses what guests would share, or would lack. No thread of the guest may run.
pub fn refuse_shared_state(domain: &Domain) -> Outcome<()> {
    let (files, failed) = (domain.files.current(), failed("examine the guest's files"));
    let is_in_temp_dir = |real: &Path| files.as_ref().is_some_and(|it| it.is_in_temp_dir(real));
    for (number, file) in lock(&domain.descriptors).numbered_files() {
        let facts = facts_of(file).map_err(&failed)?;
        let is_temporary = is_in_temp_dir(&paths::location(file.number()).map_err(&failed)?);
        if let Some(kind) = snapshot::unshareable_kind(facts.kind, facts.links, is_temporary) {
            return Err(snapshot::descriptor_left(number, kind));
        }
    }
    refuse_shared_memory(domain, is_in_temp_dir)?;
    if files.map_or(Ok(false), |files| files.works_in_temp_dir()).map_err(failed)? {
        return Err(snapshot::working_directory_in_temp_dir());
    }
    Ok(())
}

fn refuse_shared_memory(domain: &Domain, is_in_temp_dir: impl Fn(&Path) -> bool) -> Outcome<()> {
    let is_shared = |region: &&Region| matches!(region.backing, Backing::File { shared: true, .. });
    let space = lock(&domain.space);
    let mut shared = space.regions.all().iter().filter(is_shared).peekable();
    if shared.peek().is_none() {
        return Ok(());
    }
    // Only the kernel knows whether a file has lost its name since it was mapped.
    let listed =
        maps::mappings().map_err(|error| Cause::unavailable("list the mappings", error))?;
    let has_name = |address: &usize| {
        let entry = listed.iter().find(|entry| entry.range.contains(address));
        entry.is_some_and(|entry| !entry.is_deleted && !is_in_temp_dir(&entry.path))
    };
    let unnamed = shared.map(|region| region.range.start).find(|start| !has_name(start));
    unnamed.map_or(Ok(()), |address| Err(snapshot::shared_memory_left(address)))
}
