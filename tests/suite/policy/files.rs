//! The path rules.

use std::fs::{self, File};
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use libc::{EACCES, ELOOP, EPERM};
use sandgate::Threat;

use super::errno;
use crate::harness::*;
use crate::probes::*;

/// False for a worker on a kernel without Landlock, which gets no file at all.
pub fn has_files(sandbox: &'static Sandbox) -> bool {
    !sandbox.report().to_string().contains("files: all refused")
}

pub fn read(path: PathBuf) -> Result<String, i32> {
    errno(fs::read_to_string(path))
}

fn write(path: PathBuf) -> Result<(), i32> {
    errno(fs::write(path, "changed"))
}

/// The directories `readable`, `writable` and `secret`, each with a `file` that holds its name.
struct Tree(Scratch);

impl Tree {
    fn new() -> Self {
        let scratch = Scratch::new();
        for name in ["readable", "writable", "secret"] {
            fs::create_dir(scratch.join(name)).unwrap();
            fs::write(scratch.join(name).join("file"), name).unwrap();
        }
        Self(scratch)
    }

    fn sandbox(&self, backend: Backend) -> Sandbox {
        Sandbox::named("files")
            .backend(backend)
            .allow_read(granted(&self.join("readable")))
            .allow_write(granted(&self.join("writable")))
    }

    #[track_caller]
    fn assert_untouched(&self, name: &str) {
        assert_eq!(fs::read_dir(self.join(name)).unwrap().count(), 1);
        assert_eq!(read(self.join(name).join("file")).unwrap(), name);
    }
}

impl Deref for Tree {
    type Target = std::path::Path;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Makes a [`Tree`] and a sandbox for it. Without Landlock, checks that even its grants are refused.
macro_rules! tree {
    ($tree:ident, $sandbox:ident) => {
        let $tree = Tree::new();
        let $sandbox = leaked($tree.sandbox(BACKEND));
        lease!(*$sandbox);
        if !has_files($sandbox) {
            return assert_eq!(
                $sandbox.call(read, $tree.join("readable/file")).unwrap(),
                Err(EACCES)
            );
        }
    };
}

/// Makes Landlock look absent to this thread and its children, as a container's filter does.
fn hide_landlock() {
    let refusal = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
    filter_this_thread(libc::SYS_landlock_create_ruleset, refusal, libc::SECCOMP_RET_ALLOW);
}

both_backends!(
    #[test]
    fn by_default_only_system_files_can_be_read() {
        sandboxes!(SB);
        let tree = Tree::new();
        assert_eq!(SB.call(read, tree.join("secret/file")).unwrap(), Err(EACCES));
        assert_eq!(SB.call(write, tree.join("secret/new")).unwrap(), Err(EACCES));
        let list = |path: PathBuf| errno(fs::read_dir(path)).map(drop);
        assert_eq!(SB.call(list, tree.join("secret")).unwrap(), Err(EACCES));
        let size = |path: PathBuf| errno(fs::metadata(path)).map(|file| file.len());
        assert_eq!(SB.call(size, tree.join("secret/file")).unwrap(), Err(EACCES));
        tree.assert_untouched("secret");

        let open = |path: PathBuf| File::open(path).is_ok();
        for path in ["/lib", "/usr/share/zoneinfo/UTC", "/usr/share/locale", "/dev/urandom"] {
            let expected = has_files(&SB) && open(path.into());
            assert_eq!(SB.call(open, path.into()).unwrap(), expected, "{path}");
        }
    }

    #[test]
    fn allow_read_grants_reading_only() {
        tree!(tree, sandbox);
        assert_eq!(sandbox.call(read, tree.join("readable/file")).unwrap().unwrap(), "readable");
        let change = |directory: PathBuf| {
            let (file, new) = (directory.join("file"), directory.join("new"));
            let path = c_path(&file);
            let truncate = [0, path.as_ptr() as usize, (libc::O_RDONLY | libc::O_TRUNC) as usize];
            [
                write(file.clone()),
                write(new.clone()),
                system_call(libc::SYS_openat, &truncate).map(drop),
                errno(fs::create_dir(&new)),
                errno(fs::rename(&file, directory.join("../writable/taken"))),
                errno(fs::remove_file(&file)),
            ]
        };
        assert_eq!(sandbox.call(change, tree.join("readable")).unwrap(), [Err(EACCES); 6]);
        tree.assert_untouched("readable");
    }

    #[test]
    fn allow_write_grants_making_renaming_and_removing() {
        tree!(tree, sandbox);
        let work = |directory: PathBuf| {
            fs::create_dir_all(directory.join("a/b")).unwrap();
            fs::write(directory.join("a/b/new"), "made").unwrap();
            fs::rename(directory.join("a/b/new"), directory.join("a/b/renamed")).unwrap();
            fs::write(directory.join("file"), fs::read(directory.join("a/b/renamed")).unwrap())
                .unwrap();
            fs::remove_dir_all(directory.join("a")).unwrap();
            directory.join("./file").canonicalize().unwrap()
        };
        let file = sandbox.call(work, tree.join("writable")).unwrap();
        assert_eq!(read(file).unwrap(), "made");
        assert!(!tree.join("writable/a").exists());
    }

    #[test]
    fn a_thread_with_a_small_stack_can_use_files() {
        tree!(tree, sandbox);
        let on_a_thread = |path: PathBuf| {
            let thread = std::thread::Builder::new().stack_size(24 << 10).spawn(|| read(path));
            thread.unwrap().join().unwrap()
        };
        assert_eq!(
            sandbox.call(on_a_thread, tree.join("readable/file")).unwrap().unwrap(),
            "readable"
        );
    }

    #[test]
    fn dots_and_links_do_not_leave_a_rule() {
        tree!(tree, sandbox);
        for (link, target) in [
            ("to_file", "secret/file"),
            ("to_directory", "secret"),
            ("dangling", "secret/new"),
            ("inside", "readable/file"),
        ] {
            symlink(tree.join(target), tree.join("writable").join(link)).unwrap();
        }
        let path = |name: &str| tree.join("writable").join(name);
        for name in ["../secret/file", "to_file", "to_directory/file"] {
            assert_eq!(sandbox.call(read, path(name)).unwrap(), Err(EACCES), "{name}");
            assert_eq!(sandbox.call(write, path(name)).unwrap(), Err(EACCES), "{name}");
        }
        assert_eq!(sandbox.call(write, path("to_directory/new")).unwrap(), Err(EACCES));
        assert_eq!(sandbox.call(write, path("dangling")).unwrap(), Err(ELOOP));
        assert_eq!(sandbox.call(write, path("inside")).unwrap(), Err(EACCES));
        assert_eq!(sandbox.call(read, path("inside")).unwrap().unwrap(), "readable");

        let relative = |directory: PathBuf| {
            let (directory, name) = (File::open(directory).unwrap(), c"../secret/file");
            system_call(libc::SYS_openat, &[directory.as_raw_fd() as usize, name.as_ptr() as usize])
        };
        assert_eq!(sandbox.call(relative, path("")).unwrap(), Err(EACCES));
        let link = |(from, to): (PathBuf, PathBuf)| errno(fs::hard_link(from, to));
        assert_eq!(sandbox.call(link, (path("../secret/file"), path("hard"))).unwrap(), Err(EPERM));
        tree.assert_untouched("secret");
        tree.assert_untouched("readable");
    }

    #[test]
    fn a_path_that_changes_during_the_call_does_not_leave_a_rule() {
        use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
        tree!(tree, sandbox);
        fs::rename(tree.join("secret"), tree.join("readablE")).unwrap();
        let race = |(path, tries): (PathBuf, usize)| {
            let path: Vec<_> =
                c_path(&path).into_bytes_with_nul().into_iter().map(AtomicU8::new).collect();
            let (letter, done) = (&path[path.len() - "e/file\0".len()], AtomicBool::new(false));
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !done.load(Relaxed) {
                        letter.fetch_xor(b'e' ^ b'E', Relaxed);
                    }
                });
                let first_bytes = (0..tries).filter_map(|_| {
                    let file = system_call(libc::SYS_openat, &[0, path.as_ptr() as usize]).ok()?;
                    let mut byte = 0u8;
                    system_call(libc::SYS_read, &[file, &raw mut byte as usize, 1]).unwrap();
                    system_call(libc::SYS_close, &[file]).map(|_| byte).ok()
                });
                let leaks = first_bytes.filter(|byte| *byte != b'r').count();
                done.store(true, Relaxed);
                leaks
            })
        };
        assert_eq!(sandbox.call(race, (tree.join("readable/file"), scaled(3000))).unwrap(), 0);
    }

    #[test]
    fn a_grant_of_proc_does_not_open_a_process() {
        sandboxes!(SB.allow_write(&["/proc"]));
        let scratch = Scratch::new();
        let file = File::create(scratch.join("file")).unwrap();
        let open = |path: String| errno(File::open(path)).map(drop);
        let host = format!("/proc/{}", std::process::id());
        for name in ["environ".into(), "maps".into(), format!("fd/{}", file.as_raw_fd())] {
            let refused = SB.call(open, format!("{host}/{name}")).unwrap();
            assert!(matches!(refused, Err(EACCES | ELOOP)), "{name}: {refused:?}");
        }
        if has_files(&SB) {
            assert_eq!(SB.call(open, "/proc/version".into()).unwrap(), Ok(()));
            for process in [&host, "/proc/self", "/proc/thread-self"] {
                assert_eq!(kind_of(SB.call(open, format!("{process}/mem"))), FaultKind::Denied);
            }
        }
    }
);

/// Opens a file as a worker's own supervisor does, which the filter lets through.
fn open_directly((path, flags): (PathBuf, i32)) -> Result<(), i32> {
    let (path, mark) = (c_path(&path), sandgate_core::os::syscall::MARK as usize);
    system_call(libc::SYS_openat, &[0, path.as_ptr() as usize, flags as usize, 0, 0, mark])
        .map(drop)
}

/// Landlock does not hold pipes, so the filter must.
#[test]
fn a_worker_cannot_open_the_other_end_of_the_hosts_stderr() {
    const BACKEND: Backend = Backend::Process;
    alone!();
    sandboxes!(SB);
    let (_reader, writer) = std::io::pipe().unwrap();
    let stderr = system_call(libc::SYS_dup, &[2]).unwrap();
    system_call(libc::SYS_dup3, &[writer.as_raw_fd() as usize, 2]).unwrap();
    SB.warm_up().unwrap();
    system_call(libc::SYS_dup3, &[stderr, 2]).unwrap();
    // A worker has a pipe there once it has made a copy.
    call_in(&SB, libc::SYS_dup, &[2]).unwrap().unwrap();
    for flags in [0, libc::O_NOFOLLOW] {
        let refused = SB.call(open_directly, ("/proc/self/fd/2".into(), flags)).unwrap();
        assert!(matches!(refused, Err(EACCES | ELOOP)), "{refused:?}");
    }
    let newer_call = |()| {
        let (how, mark) = ([0usize; 3], sandgate_core::os::syscall::MARK as usize);
        let args = [0, c"/proc/self/fd/2".as_ptr() as usize, how.as_ptr() as usize, 24, 0, mark];
        system_call(libc::SYS_openat2, &args)
    };
    assert_eq!(SB.call(newer_call, ()).unwrap(), Err(libc::ENOSYS));
}

#[test]
fn landlock_holds_a_worker_that_gets_round_its_supervisor() {
    const BACKEND: Backend = Backend::Process;
    tree!(tree, sandbox);
    let open = |name, flags| {
        sandbox.call(open_directly, (tree.join(name), flags | libc::O_NOFOLLOW)).unwrap()
    };
    assert_eq!(open("readable/file", libc::O_RDONLY), Ok(()));
    assert_eq!(open("readable/file", libc::O_WRONLY), Err(EACCES));
    assert_eq!(open("secret/file", libc::O_RDONLY), Err(EACCES));
}

#[test]
fn without_landlock_a_worker_gets_no_files_and_hostile_code_no_worker() {
    const BACKEND: Backend = Backend::Process;
    alone!();
    hide_landlock();
    let tree = Tree::new();
    let plain = leaked(tree.sandbox(BACKEND));
    let hostile = leaked(tree.sandbox(BACKEND).threat(Threat::HostileCode));
    lease!(*plain, *hostile);
    assert!(!has_files(plain));
    assert_eq!(plain.call(read, tree.join("readable/file")).unwrap(), Err(EACCES));
    let fault = hostile.warm_up().unwrap_err();
    assert_eq!(fault.kind(), FaultKind::Unavailable);
    assert_mentions(fault, "Landlock");
}

#[test]
fn hostile_code_gets_the_whole_lockdown_or_nothing() {
    const BACKEND: Backend = Backend::Process;
    sandboxes!(SB.threat(Threat::HostileCode));
    let version = system_call(libc::SYS_landlock_create_ruleset, &[0, 0, 1]).unwrap_or(0);
    if version < 3 {
        return assert_eq!(kind_of(SB.warm_up()), FaultKind::Unavailable);
    }
    let worker = SB.call(|()| std::process::id(), ()).unwrap();
    let words = |name| {
        let text = fs::read_to_string(format!("/proc/{worker}/{name}")).unwrap();
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    for line in ["NoNewPrivs: 1", "Seccomp: 2", "CapPrm: 0000000000000000"] {
        assert_mentions(words("status"), line);
    }
    assert_mentions(words("limits"), "Max core file size 0 0");
    // The kernel gives the entries of a process that cannot be dumped to root.
    let memory = fs::metadata(format!("/proc/{worker}/mem")).unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::uid(&memory), 0);
}
