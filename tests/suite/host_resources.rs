//! An `mpk` guest draws on the host's own mappings and descriptors, and gets only so many of each.

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use libc::*;

use crate::harness::*;
use crate::probes::*;

const BACKEND: Backend = Backend::Mpk;
const PAGES: usize = 20_000;

/// Has the guest fill neighbouring pages with mappings, each of which `place` puts at an address.
fn flood(place: impl Fn(usize) -> Answer) -> Option<i32> {
    let room = map(PAGES * PAGE, PROT_NONE).unwrap();
    (0..PAGES).find_map(|page| place(room + page * PAGE).err())
}

fn flood_with_code((path, protection): (PathBuf, i32)) -> Option<i32> {
    let file = fs::File::open(path).unwrap();
    flood(|at| {
        let flags = (MAP_PRIVATE | MAP_FIXED) as usize;
        system_call(SYS_mmap, &[at, PAGE, PROT_READ as usize, flags, file.as_raw_fd() as usize])?;
        system_call(SYS_mprotect, &[at, PAGE, protection as usize])
    })
}

fn flood_with_moved_pages((): ()) -> Option<i32> {
    flood(|at| {
        let page = map(PAGE, PROT_READ | PROT_WRITE)?;
        system_call(SYS_getrandom, &[page, 1])?;
        system_call(SYS_mremap, &[page, PAGE, PAGE, (MREMAP_MAYMOVE | MREMAP_FIXED) as usize, at])
    })
}

#[test]
fn mappings_that_look_like_one_still_count() {
    let folder = Scratch::new();
    let path = folder.join("code");
    fs::write(&path, [0; PAGE]).unwrap();
    let reader = || Sandbox::named("reader").backend(BACKEND).allow_read(granted(&folder));
    let (plain, jit) = (leaked(reader()), leaked(reader().allow_jit()));
    lease!(*plain, *jit);
    let outcomes = [(plain, PROT_READ), (jit, PROT_READ | PROT_WRITE)].map(|(sandbox, rights)| {
        sandbox.call(flood_with_code, (path.clone(), rights | PROT_EXEC)).unwrap()
    });
    assert_eq!(outcomes, [Some(ENOMEM); 2]);
}

#[test]
fn pages_that_were_moved_together_still_count_until_they_go() {
    sandboxes!(SB);
    assert_eq!(SB.call(flood_with_moved_pages, ()).unwrap(), Some(ENOMEM));
    crash(&SB);
    let grow_and_free = |()| {
        (0..5000).try_for_each(|_| {
            let (page, flags) = (map(PAGE, PROT_READ)?, MREMAP_MAYMOVE | MREMAP_DONTUNMAP);
            let moved = system_call(SYS_mremap, &[page, PAGE, PAGE, flags as usize])?;
            [page, moved].iter().try_for_each(|at| system_call(SYS_munmap, &[*at, PAGE]).map(drop))
        })
    };
    assert_eq!(SB.call(grow_and_free, ()).unwrap(), Ok(()));
}

#[test]
fn descriptors_that_are_closed_while_a_thread_waits_on_them_still_count() {
    sandboxes!(SB);
    let hoard = |()| {
        (0..20).find_map(|_| {
            let open = |_| system_call(SYS_eventfd2, &[]).map(|it| [it as i32, POLLIN.into()]);
            let entries = match (0..100).map(open).collect::<Result<Vec<_>, _>>() {
                Ok(entries) => &*entries.leak(),
                Err(errno) => return Some(errno),
            };
            let mut copy = entries.to_vec();
            thread::spawn(move || system_call(SYS_ppoll, &[copy.as_mut_ptr() as usize, 100]));
            thread::sleep(Duration::from_millis(200));
            entries.iter().find_map(|[it, _]| system_call(SYS_close, &[*it as usize]).err())
        })
    };
    assert_eq!(SB.call(hoard, ()).unwrap(), Some(EMFILE));
}
