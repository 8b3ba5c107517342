//! Parses an arbitrary message from a worker as its broker does, and serves what parses.
//!
//! The guest may read one small tree and write nothing, so no input can change a file.
#![no_main]

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use sandgate_backend_process::parse_request;
use sandgate_core::os::{Errno, paths};
use sandgate_core::policy::files::{self, Answer, FileClient, FileState, LARGEST_ANSWER, Lent};
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::{PathAccess, PathRules, Policy};

/// The directory `g` is granted, and `s` beside it is not. Each holds a file `f`.
struct Tree {
    granted: File,
    policy: Policy,
    path: Box<Path>,
}

static TREE: LazyLock<Tree> = LazyLock::new(|| {
    let top = std::env::temp_dir().join(format!("sandgate-fuzz-{}", std::process::id()));
    for name in ["g/d", "s"] {
        fs::create_dir_all(top.join(name)).unwrap();
    }
    for name in ["g/f", "s/f"] {
        fs::write(top.join(name), name).unwrap();
    }
    for (link, text) in [("g/l", "../s"), ("g/d/l", ".."), ("g/m", "m"), ("s/l", "../g")] {
        symlink(text, top.join(link)).unwrap();
    }
    let path: Box<Path> = top.join("g").canonicalize().unwrap().into();
    let paths = PathRules::new([(&*path, PathAccess::Read)], false);
    Tree {
        granted: File::open(&path).unwrap(),
        policy: Policy { paths, ..Policy::default() },
        path,
    }
});

struct Guest(FileState);

impl FileClient for Guest {
    fn file_policy(&self) -> Option<&Policy> {
        Some(&TREE.policy)
    }

    fn state(&self) -> &FileState {
        &self.0
    }

    fn lend(&self, number: i32) -> Result<Lent, Errno> {
        match number {
            1 => Ok(Lent::HostStream),
            0 | 3 => Ok(Lent::Own(TREE.granted.as_raw_fd() as usize)),
            _ => Err(libc::EBADF),
        }
    }

    fn maps(&self) -> Result<Vec<u8>, Errno> {
        Ok(Vec::new())
    }

    fn id(&self) -> i32 {
        7
    }

    fn fatal_calls(&self) -> &[i64] {
        &[]
    }

    fn is_stopped(&self) -> bool {
        false
    }

    fn report(&self, _: RefusedCall<'_>) {}
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((_, request)) = parse_request(input) else { return };
    let directory = Arc::new(TREE.granted.try_clone().unwrap().into());
    let guest = Guest(FileState::new(&TREE.policy, directory, || {}));
    match files::serve(&request, &guest) {
        Ok(Answer::File(file)) => {
            let place = paths::location(file.number()).unwrap();
            let flags = paths::status_flags(file.number()).unwrap();
            let is_view = place.to_string_lossy().starts_with("/memfd:");
            let is_above = flags & libc::O_PATH != 0 && TREE.path.starts_with(&place);
            assert!(place.starts_with(&TREE.path) || is_view || is_above, "{place:?}");
            assert_eq!(flags & libc::O_ACCMODE, libc::O_RDONLY);
        }
        Ok(Answer::Value(_, bytes)) => assert!(bytes.len() <= LARGEST_ANSWER),
        Ok(Answer::Duplicate(number)) => assert_eq!(number, 1),
        Ok(Answer::Waiting(_)) => panic!("no FIFO is granted"),
        Err(_) => {}
    }
});
