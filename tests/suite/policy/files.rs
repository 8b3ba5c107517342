//! The path rules.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use libc::{EACCES, ENOENT, EPERM};
use sandgate::OnRefusal;

use super::errno;
use super::tree::*;
use crate::harness::*;
use crate::probes::*;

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
            let expected = open(path.into());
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
        assert_eq!(sandbox.call(write, path("dangling")).unwrap(), Err(EACCES));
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
            assert_eq!(refused, Err(EACCES), "{name}");
        }
        assert_eq!(SB.call(open, "/proc/version".into()).unwrap(), Ok(()));
        for process in [&host, "/proc/self", "/proc/thread-self"] {
            assert_eq!(kind_of(SB.call(open, format!("{process}/mem"))), FaultKind::Denied);
        }
    }

    #[test]
    fn a_directory_that_moves_during_the_call_does_not_leave_a_rule() {
        use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
        tree!(tree, sandbox.allow_links());
        let race = |(top, tries): (PathBuf, usize)| {
            // From deep down these dots end inside, and from the top at the secret.
            let (deep, shallow) = (top.join("a/moved"), top.join("moved"));
            fs::create_dir_all(&deep).unwrap();
            fs::create_dir(top.join("secret")).unwrap();
            fs::write(top.join("secret/file"), "decoy").unwrap();
            symlink("../secret", top.join("link")).unwrap();
            let (link, folder) = (c_path(&top.join("link")), top.join("secret"));
            let done = AtomicBool::new(false);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !done.load(Relaxed) {
                        fs::rename(&deep, &shallow).unwrap();
                        let swap = [CWD, link.as_ptr() as usize, libc::RENAME_EXCHANGE as usize];
                        at(libc::SYS_renameat2, &folder, &swap).unwrap();
                        fs::rename(&shallow, &deep).unwrap();
                    }
                });
                let paths = [deep.join("../../secret/file"), folder.join("file")];
                let leaks = paths.iter().cycle().take(tries).filter(|path| {
                    let _ = fs::write(path.with_file_name("new"), "");
                    fs::read_to_string(path).is_ok_and(|text| text != "decoy")
                });
                let leaks = leaks.count();
                done.store(true, Relaxed);
                leaks
            })
        };
        assert_eq!(sandbox.call(race, (tree.join("writable"), scaled(1000))).unwrap(), 0);
        tree.assert_untouched("secret");
    }

    #[test]
    fn a_path_may_be_as_long_as_outside() {
        tree!(tree, sandbox);
        let of_length = |len: usize| {
            let path = tree.join("readable").into_os_string().into_string().unwrap();
            PathBuf::from(format!("{path:/<width$}file", width = len - "file".len()))
        };
        for len in [1024, 4095, 4096] {
            assert_eq!(sandbox.call(read, of_length(len)).unwrap(), read(of_length(len)), "{len}");
        }
    }

    #[test]
    fn a_watch_needs_the_right_to_read() {
        tree!(tree, sandbox);
        let watch = |directory: PathBuf| {
            let instance = system_call(libc::SYS_inotify_init1, &[libc::IN_NONBLOCK as usize])?;
            let path = c_path(&directory);
            let args = [instance, path.as_ptr() as usize, libc::IN_CREATE as usize];
            system_call(libc::SYS_inotify_add_watch, &args)?;
            write(directory.join("made"))?;
            let mut event = [0u8; 64];
            system_call(libc::SYS_read, &[instance, event.as_mut_ptr() as usize, event.len()])?;
            Ok::<_, i32>(event[size_of::<libc::inotify_event>()..].starts_with(b"made\0"))
        };
        assert_eq!(sandbox.call(watch, tree.join("writable")).unwrap(), Ok(true));
        assert_eq!(sandbox.call(watch, tree.join("secret")).unwrap(), Err(EACCES));
        assert_eq!(sandbox.refusals()[0].call(), "inotify_add_watch");
    }

    #[test]
    fn system_data_needs_its_setting() {
        sandboxes!(PLAIN, DATA.allow_system_data());
        let list = |path: PathBuf| errno(fs::read_dir(path)).map(drop);
        assert_eq!(PLAIN.call(list, "/usr/share".into()).unwrap(), Err(EACCES));
        assert_mentions(&PLAIN.refusals()[0], "allow_system_data");
        assert_eq!(DATA.call(list, "/usr/share".into()).unwrap(), Ok(()));
        for path in ["/usr/share/../bin", "/etc"] {
            assert_eq!(DATA.call(list, path.into()).unwrap(), Err(EACCES), "{path}");
        }
        assert_eq!(DATA.call(write, "/usr/share/sandgate".into()).unwrap(), Err(EACCES));
    }

    #[test]
    fn a_refusal_can_be_made_a_fault_if_the_file_exists() {
        tree!(tree, sandbox.on_refusal(OnRefusal::Fault));
        assert_eq!(sandbox.call(read, tree.join("secret/missing")).unwrap(), Err(ENOENT));
        assert_eq!(sandbox.call(write, tree.join("secret/missing")).unwrap(), Err(EACCES));
        let may_write = |path: PathBuf| at(libc::SYS_faccessat, &path, &[libc::W_OK as usize]);
        assert_eq!(sandbox.call(may_write, tree.join("readable/file")).unwrap(), Err(EACCES));
        let fault = sandbox.call(read, tree.join("secret/file")).unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Denied);
        assert_mentions(fault, "secret/file");
        assert_eq!(kind_of(sandbox.call(write, tree.join("readable/file"))), FaultKind::Denied);
        assert_eq!(sandbox.call(read, tree.join("readable/file")).unwrap().unwrap(), "readable");
    }
);
