//! What a guest may do to the state, and how it may end.

use std::fs::{self, File};
use std::os::fd::IntoRawFd;
use std::time::Duration;
use std::{env, mem, thread};

use fastrand::Rng;
use sandgate::FaultKind;
use sandgate_fixtures::bugs;
use serde::{Deserialize, Serialize};

use super::state::*;
use crate::probes::*;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum PageChange {
    Write,
    Discard,
    Protect(i32),
    Replace,
    Unmap,
    Move,
    WipeOnFork,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Pages { area: usize, first: usize, count: usize, change: PageChange },
    WriteBlock(usize),
    GrowLargeBlock,
    FreeBlocks,
    Allocate(usize),
    ShareMemory,
    Seek(usize),
    SetFlags(usize),
    Close(usize),
    Duplicate(usize, usize),
    Lock(usize),
    Open,
    WriteTempFile,
    EnterDirectory,
    Umask,
    Limit,
    Handle(i32),
    Ignore(i32),
    LeavePending(i32),
    SignalStack,
    Timer,
    Thread,
}

impl Change {
    pub fn any(rng: &mut Rng) -> Self {
        use PageChange::*;
        let (number, signal) = (rng.usize(3..7), rng.choice(SIGNALS).unwrap());
        if rng.bool() {
            let protect = Protect(rng.choice([0, libc::PROT_READ, READ_WRITE]).unwrap());
            let changes = [Write, Write, Write, Discard, protect, Replace, Unmap, Move, WipeOnFork];
            let (area, first) = (rng.usize(..AREAS), rng.usize(..AREA_PAGES));
            let count = rng.usize(1..=AREA_PAGES - first);
            return Self::Pages { area, first, count, change: rng.choice(changes).unwrap() };
        }
        let others = [
            Self::WriteBlock(0),
            Self::WriteBlock(rng.usize(..200)),
            Self::GrowLargeBlock,
            Self::FreeBlocks,
            Self::Allocate(1 << rng.usize(8..22)),
            Self::ShareMemory,
            Self::Seek(number),
            Self::SetFlags(number),
            Self::Close(number),
            Self::Duplicate(number, rng.usize(3..NUMBERS)),
            Self::Lock(3),
            Self::Open,
            Self::WriteTempFile,
            Self::EnterDirectory,
            Self::Umask,
            Self::Limit,
            Self::Handle(signal),
            Self::Ignore(signal),
            Self::LeavePending(signal),
            Self::SignalStack,
            Self::Timer,
            Self::Thread,
        ];
        rng.choice(others).unwrap()
    }
}

/// An earlier change may have made it fail.
fn attempt(number: i64, args: &[usize]) {
    _ = system_call(number, args);
}

fn map_anonymous(address: usize, len: usize, flags: i32) -> usize {
    let flags = (flags | libc::MAP_ANONYMOUS) as usize;
    system_call(libc::SYS_mmap, &[address, len, READ_WRITE as usize, flags, usize::MAX]).unwrap()
}

/// Dropped pages must read as zeros, not as the snapshot has them.
fn discard(start: usize, len: usize, is_anonymous: bool) {
    system_call(libc::SYS_madvise, &[start, len, libc::MADV_DONTNEED as usize]).unwrap();
    if is_anonymous {
        system_call(libc::SYS_mprotect, &[start, page_size(), READ_WRITE as usize]).unwrap();
        assert_eq!(hash_of(start, page_size()), hash(&vec![0; page_size()]));
    }
}

/// Returns false if the area now has a hole, which anything may come to fill.
fn change_pages(start: usize, len: usize, change: PageChange, is_anonymous: bool) -> bool {
    match change {
        PageChange::Write => {
            (start..start + len).step_by(page_size()).for_each(|it| scribble(it, 16))
        }
        PageChange::Discard => discard(start, len, is_anonymous),
        PageChange::Protect(to) => attempt(libc::SYS_mprotect, &[start, len, to as usize]),
        PageChange::Replace => {
            scribble(map_anonymous(start, len, libc::MAP_PRIVATE | libc::MAP_FIXED), 16);
        }
        PageChange::Unmap => attempt(libc::SYS_munmap, &[start, len]),
        PageChange::Move => {
            let (to, flags) = (map(len, 0).unwrap(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
            if system_call(libc::SYS_mremap, &[start, len, len, flags as usize, to]).is_ok() {
                discard(to, len, is_anonymous);
            }
        }
        PageChange::WipeOnFork => {
            attempt(libc::SYS_madvise, &[start, len, libc::MADV_WIPEONFORK as usize]);
        }
    }
    !matches!(change, PageChange::Unmap | PageChange::Move)
}

pub fn make(changes: Vec<Change>) {
    let (layout, mut blocks) = (LAYOUT.get().unwrap(), BLOCKS.lock().unwrap());
    let mut is_whole = [true; AREAS];
    LOCAL.set(2);
    for change in changes {
        match change {
            Change::Pages { area, first, count, change } => {
                let (start, len) = (layout.areas[area] + first * page_size(), count * page_size());
                is_whole[area] =
                    is_whole[area] && change_pages(start, len, change, area < FIRST_FILE_AREA);
            }
            Change::WriteBlock(index) => _ = blocks.get_mut(index).map(|block| block.fill(0)),
            Change::GrowLargeBlock => {
                if let Some(block) = blocks.first_mut() {
                    let before = hash(block);
                    block.reserve_exact(block.capacity());
                    assert_eq!(hash(block), before);
                }
            }
            Change::FreeBlocks => blocks.clear(),
            Change::Allocate(len) => mem::forget(vec![1u8; len]),
            Change::ShareMemory => scribble(map_anonymous(0, page_size(), libc::MAP_SHARED), 16),
            Change::Seek(number) => attempt(libc::SYS_lseek, &[number, 100]),
            Change::SetFlags(number) => {
                attempt(libc::SYS_fcntl, &[number, libc::F_SETFL as _, libc::O_NONBLOCK as _]);
                attempt(libc::SYS_fcntl, &[number, libc::F_SETFD as usize, 0]);
            }
            Change::Close(number) => attempt(libc::SYS_close, &[number]),
            Change::Duplicate(from, to) => attempt(libc::SYS_dup3, &[from, to]),
            Change::Lock(number) => {
                attempt(libc::SYS_flock, &[number, (libc::LOCK_EX | libc::LOCK_NB) as usize]);
            }
            Change::Open => _ = File::open(layout.directory.join(DATA)).unwrap().into_raw_fd(),
            Change::WriteTempFile => fs::write(TEMP_FILE, "changed").unwrap(),
            Change::EnterDirectory => env::set_current_dir(layout.directory.join("inner")).unwrap(),
            Change::Umask => attempt(libc::SYS_umask, &[0o077]),
            Change::Limit => limit_descriptors(50),
            Change::Handle(signal) => set_action(signal, handler as *const () as usize),
            Change::Ignore(signal) => set_action(signal, libc::SIG_IGN),
            Change::LeavePending(signal) => leave_pending(signal),
            Change::SignalStack => set_signal_stack(96 << 10),
            Change::Timer => start_timer(),
            Change::Thread => {
                // It must not take the signals that are to stay pending.
                SIGNALS.into_iter().for_each(|signal| change_mask(libc::SIG_BLOCK, signal));
                thread::spawn(|| thread::sleep(Duration::MAX));
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Reset,
    WildWrite,
    StackOverflow,
    Abort,
    Exit,
    Panic,
}

impl Ending {
    pub fn any(rng: &mut Rng) -> Self {
        use Ending::*;
        rng.choice([Reset, Reset, WildWrite, StackOverflow, Abort, Exit, Panic]).unwrap()
    }

    pub fn reach(self) {
        // SAFETY: each ends only the guest.
        unsafe {
            match self {
                Self::Reset => {}
                Self::WildWrite => bugs::write_wild(),
                Self::StackOverflow => bugs::overflow_stack(),
                Self::Abort => bugs::abort(),
                Self::Exit => bugs::exit(3),
                Self::Panic => panic!("as planned"),
            }
        }
    }

    pub fn kind(self) -> Option<FaultKind> {
        Some(match self {
            Self::Reset => return None,
            Self::WildWrite => FaultKind::Memory,
            Self::StackOverflow => FaultKind::StackOverflow,
            Self::Abort => FaultKind::Abort,
            Self::Exit => FaultKind::Exit,
            Self::Panic => FaultKind::Panic,
        })
    }
}
