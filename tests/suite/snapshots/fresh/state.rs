//! Builds a state with some of everything, and describes what a guest has of it.

use std::cell::Cell;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::{env, mem, process, ptr, slice};

use libc::{MAP_PRIVATE, MAP_SHARED, PROT_NONE, PROT_READ, PROT_WRITE};
use serde::{Deserialize, Serialize};

use crate::probes::*;

pub const DATA: &str = "data";
pub const TEMP_FILE: &str = "/tmp/left";
pub const AREA_PAGES: usize = 96;
pub const AREAS: usize = 9;
/// The areas below this one are anonymous.
pub const FIRST_FILE_AREA: usize = 6;
/// Tests use the descriptors below this.
pub const NUMBERS: usize = 16;
pub const SIGNALS: [i32; 5] = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGHUP, libc::SIGWINCH, 40];
pub const READ_WRITE: i32 = PROT_READ | PROT_WRITE;

fn area_size() -> usize {
    AREA_PAGES * page_size()
}

pub struct Layout {
    pub directory: PathBuf,
    pub areas: [usize; AREAS],
    /// A page in the middle of the first area, which a fork wipes.
    wiped: usize,
    /// Two descriptors that share an offset.
    copies: [usize; 2],
    /// It shows that the function has not run again.
    token: u64,
}

pub static LAYOUT: OnceLock<Layout> = OnceLock::new();
/// Small blocks from the heap, and a large one with a mapping of its own.
pub static BLOCKS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
static FORKS: AtomicUsize = AtomicUsize::new(0);
thread_local!(pub static LOCAL: Cell<u8> = const { Cell::new(0) });

/// What is not the same in a child of `fork` as in its parent.
#[derive(Serialize, Deserialize)]
pub struct Own {
    pub id: u32,
    pub random: u64,
    pub forks: usize,
    pub mapped_bytes: usize,
    /// What it has that no child inherits.
    pub not_inherited: Vec<String>,
}

#[track_caller]
fn issue(number: i64, args: &[usize]) -> usize {
    system_call(number, args).unwrap()
}

/// What a call writes to the argument at `place`.
fn query<const N: usize>(number: i64, args: &[usize], place: usize) -> [usize; N] {
    let (mut answer, mut args) = ([0; N], args.to_vec());
    args[place] = answer.as_mut_ptr() as usize;
    issue(number, &args);
    answer
}

/// Through libc, which may keep a generator's state in memory.
fn random() -> u64 {
    let mut number = 0u64;
    // SAFETY: it writes eight bytes.
    assert_eq!(unsafe { libc::getrandom((&raw mut number).cast(), 8, 0) }, 8);
    number
}

/// Writes random bytes, unless the memory is not writable.
pub fn scribble(address: usize, len: usize) {
    _ = system_call(libc::SYS_getrandom, &[address, len]);
}

pub fn hash_of(address: usize, len: usize) -> u64 {
    // SAFETY: this runs only in a guest, where a bad address is a fault.
    hash(unsafe { slice::from_raw_parts(address as *const u8, len) })
}

/// It looks at both ends of each page's worth, where every change shows. More is too slow to emulate.
pub fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for page in bytes.chunks(page_size()) {
        (page.first_chunk::<16>(), page.last()).hash(&mut hasher);
    }
    hasher.finish()
}

fn combined(hashes: impl Iterator<Item = u64>) -> u64 {
    hashes.fold(0, |all, one| all.rotate_left(1).wrapping_add(one))
}

pub extern "C" fn handler(_: i32) {}

pub fn set_action(signal: i32, action: usize) {
    // SAFETY: the only handler does nothing.
    assert_ne!(unsafe { libc::signal(signal, action) }, libc::SIG_ERR);
}

pub fn change_mask(how: i32, signal: i32) {
    let set = 1u64 << (signal - 1);
    issue(libc::SYS_rt_sigprocmask, &[how as usize, &raw const set as usize, 0, 8]);
}

pub fn leave_pending(signal: i32) {
    change_mask(libc::SIG_BLOCK, signal);
    issue(libc::SYS_kill, &[process::id() as usize, signal as usize]);
}

pub fn set_signal_stack(size: usize) {
    let stack = [vec![0u8; size].leak().as_ptr() as usize, 0, size];
    issue(libc::SYS_sigaltstack, &[stack.as_ptr() as usize]);
}

pub fn start_timer() {
    let in_an_hour = [0usize, 0, 3600, 0];
    issue(libc::SYS_setitimer, &[libc::ITIMER_REAL as usize, in_an_hour.as_ptr() as usize]);
}

pub fn limit_descriptors(most: usize) {
    _ = system_call(libc::SYS_setrlimit, &[libc::RLIMIT_NOFILE as usize, [most; 2].as_ptr() as _]);
}

fn map_areas(data: &File) -> [usize; AREAS] {
    let anonymous = |step: usize, protection: i32| {
        let start = map(area_size(), READ_WRITE).unwrap();
        (start..start + area_size())
            .step_by(step * page_size())
            .for_each(|page| scribble(page, 64));
        issue(libc::SYS_mprotect, &[start, area_size(), protection as usize]);
        start
    };
    let of_file = |flags: i32, protection: i32| {
        let args = [0, area_size(), protection as usize, flags as usize, data.as_raw_fd() as usize];
        let start = issue(libc::SYS_mmap, &args);
        scribble(start + 3 * page_size(), 2 * page_size());
        start
    };
    [
        anonymous(1, READ_WRITE),
        anonymous(7, READ_WRITE),
        anonymous(1, PROT_READ),
        anonymous(11, PROT_READ),
        anonymous(2, PROT_NONE),
        map(area_size(), PROT_NONE).unwrap(),
        of_file(MAP_PRIVATE, READ_WRITE),
        of_file(MAP_PRIVATE, PROT_READ),
        of_file(MAP_SHARED, PROT_READ),
    ]
}

/// The snapshot's function.
pub fn build(directory: PathBuf) -> (Vec<String>, Own) {
    extern "C" fn count_fork() {
        FORKS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only changes an atomic.
    unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
    let sizes = [2 << 20].into_iter().chain([3000; 200]);
    *BLOCKS.lock().unwrap() = sizes.zip(1..).map(|(len, byte)| vec![byte; len]).collect();
    LOCAL.set(1);

    fs::create_dir_all(directory.join("inner")).unwrap();
    env::set_current_dir(&directory).unwrap();
    fs::write(DATA, vec![9; area_size()]).unwrap();
    let data = File::open(DATA).unwrap();
    let areas = map_areas(&data);
    let wiped = areas[0] + 70 * page_size();
    issue(libc::SYS_madvise, &[wiped, page_size(), libc::MADV_WIPEONFORK as usize]);
    let data = data.into_raw_fd() as usize;
    issue(libc::SYS_lseek, &[data, 7]);
    let copies = [data, issue(libc::SYS_dup3, &[data, 11])];
    let log = File::options().create(true).append(true).open("log");
    mem::forget([log, File::open("inner"), File::open("/dev/zero")].map(Result::unwrap));
    issue(libc::SYS_umask, &[0o027]);
    limit_descriptors(100);

    set_action(libc::SIGUSR1, handler as *const () as usize);
    set_action(libc::SIGHUP, libc::SIG_IGN);
    set_signal_stack(64 << 10);

    leave_pending(libc::SIGUSR2);
    start_timer();
    issue(libc::SYS_flock, &[data, libc::LOCK_EX as usize]);
    fs::write(TEMP_FILE, "left").unwrap();
    LAYOUT.get_or_init(|| Layout { directory, areas, wiped, copies, token: random() });
    let (description, own) = describe();
    assert_eq!(own.not_inherited.len(), 4, "{:?}", own.not_inherited);
    (description, own)
}

/// Each mapping's addresses and rights.
fn mappings() -> Vec<(Range<usize>, String)> {
    let parse = |line: &str| {
        let mut words = line.split([' ', '-']).map(|word| usize::from_str_radix(word, 16).unwrap());
        let range = words.next().unwrap()..words.next().unwrap();
        (range, line.split(' ').nth(1).unwrap().to_owned())
    };
    fs::read_to_string("/proc/self/maps").unwrap().lines().map(parse).collect()
}

fn describe_area(start: usize, listed: &[(Range<usize>, String)], wiped: usize) -> String {
    let pages = || (start..start + area_size()).step_by(page_size());
    let rights_of = |page| listed.iter().find(|(range, _)| range.contains(&page)).map(|it| &*it.1);
    let mut rights = Vec::from_iter(pages().map(rights_of));
    rights.dedup();
    let is_closed = rights == [Some("---p")];
    let set_closed_to = |protection: i32| {
        is_closed.then(|| issue(libc::SYS_mprotect, &[start, area_size(), protection as usize]))
    };
    set_closed_to(PROT_READ);
    let hash = combined(pages().filter(|it| *it != wiped).map(|it| hash_of(it, page_size())));
    set_closed_to(PROT_NONE);
    format!("{rights:?} {hash}")
}

fn offset_of(number: usize) -> Answer {
    system_call(libc::SYS_lseek, &[number, 0, libc::SEEK_CUR as usize])
}

fn describe_descriptor(number: usize) -> String {
    let ask = |command: i32| system_call(libc::SYS_fcntl, &[number, command as usize]);
    let file = fs::metadata(format!("/proc/self/fd/{number}")).ok().map(|file| file.ino());
    format!("{:?} {:?} {:?} {file:?}", ask(libc::F_GETFD), ask(libc::F_GETFL), offset_of(number))
}

/// A line for each thing that a child of `fork` has as its parent had it, and the rest.
pub fn describe() -> (Vec<String>, Own) {
    let (Layout { areas, wiped, copies, token, .. }, listed) = (LAYOUT.get().unwrap(), mappings());
    let mut lines = vec![
        format!("token {token}"),
        format!(
            "heap {} {}",
            combined(BLOCKS.lock().unwrap().iter().map(|it| hash(it))),
            LOCAL.get()
        ),
        format!("directory {:?}", env::current_dir()),
        format!("umask {:o}", issue(libc::SYS_umask, &[0o027])),
        format!("limit {:?}", query::<2>(libc::SYS_getrlimit, &[libc::RLIMIT_NOFILE as _, 0], 1)),
        format!("mask {:?}", query::<1>(libc::SYS_rt_sigprocmask, &[0, 0, 0, 8], 2)),
        format!("signal stack {:?}", query::<3>(libc::SYS_sigaltstack, &[0, 0], 1)),
    ];
    lines.extend(SIGNALS.map(|signal| {
        let action = query::<4>(libc::SYS_rt_sigaction, &[signal as usize, 0, 0, 8], 2);
        format!("signal {signal} {action:?}")
    }));
    for (index, start) in areas.iter().enumerate() {
        lines.push(format!("area {index} {}", describe_area(*start, &listed, *wiped)));
    }
    lines.extend((3..NUMBERS).map(|it| format!("descriptor {it} {}", describe_descriptor(it))));
    let offset = offset_of(copies[0]).unwrap();
    for offset in [offset + 1, offset] {
        issue(libc::SYS_lseek, &[copies[0], offset]);
        assert_eq!(offset_of(copies[1]), Ok(offset));
    }

    let timer = query::<4>(libc::SYS_getitimer, &[libc::ITIMER_REAL as usize, 0], 1);
    let not_inherited = [
        ("a pending signal", query(libc::SYS_rt_sigpending, &[0, 8], 0) != [0]),
        ("a timer", timer != [0; 4]),
        ("a temporary file", Path::new(TEMP_FILE).exists()),
        // SAFETY: the page is mapped and readable, as its area's line shows.
        ("memory that a fork wipes", unsafe { ptr::read(*wiped as *const [u64; 8]) } != [0; 8]),
    ];
    let private = listed.iter().filter(|(_, rights)| rights == "rw-p");
    let own = Own {
        id: process::id(),
        random: random(),
        forks: FORKS.load(Relaxed),
        mapped_bytes: private.map(|(range, _)| range.len()).sum(),
        not_inherited: not_inherited.iter().filter(|it| it.1).map(|it| it.0.into()).collect(),
    };
    (lines, own)
}
