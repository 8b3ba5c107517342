//! `&Dir`.

use std::env::{current_dir, set_current_dir};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::time::Duration;

use sandgate::{Callback, Dir};

use super::*;

fn names_in(path: &Path) -> Vec<String> {
    let name = |entry: io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    let mut names = Vec::from_iter(fs::read_dir(path).unwrap().map(name));
    names.sort();
    names
}

/// A directory with `file` and the empty `inner`, and the path of that.
fn scratch_with_inner() -> (Scratch, PathBuf) {
    let (scratch, _) = scratch_with_file();
    let inner = scratch.join("inner");
    fs::create_dir(&inner).unwrap();
    (scratch, inner)
}

#[test]
fn only_a_directory_outside_proc_can_be_opened() {
    let (scratch, path) = scratch_with_file();
    assert_eq!(errno(Dir::read_only(path)), Some(libc::ENOTDIR));
    assert_eq!(errno(Dir::writable(scratch.join("missing"))), Some(libc::ENOENT));
    assert_mentions(Dir::read_only("/proc/self").unwrap_err(), "/proc");
    assert_eq!(Dir::read_only(&*scratch).unwrap().path(), &*scratch);
}

both_backends!(
    #[test]
    fn several_dirs_work_beside_a_temp_dir_and_only_during_the_call() {
        sandboxes!(SB.temp_dir(1 << 20));
        #[sandboxed(in = SB)]
        fn copy(from: &Dir, to: &Dir) -> io::Result<PathBuf> {
            let deep = to.path().join("a/b");
            fs::create_dir_all(&deep)?;
            fs::copy(from.path().join("file"), "/tmp/own")?;
            fs::copy("/tmp/own", deep.join("draft"))?;
            fs::rename(deep.join("draft"), deep.join("../done"))?;
            assert_eq!(deep.join("../b/.").canonicalize()?, deep);
            open_at(&File::open(&deep)?, "../b/../../made", libc::O_CREAT)
                .and_then(|it| system_call(libc::SYS_close, &[it]))
                .unwrap();
            fs::remove_dir_all(&deep)?;
            assert_eq!([names_in(from.path()), names_in("/tmp".as_ref())], [["file"], ["own"]]);
            Ok(from.path().join("file"))
        }
        let ((from, real), to) = (scratch_with_file(), Scratch::new());
        let dirs = (Dir::read_only(&*from).unwrap(), Dir::writable(&*to).unwrap());
        let mut paths = vec![real];
        assert!(survives(&SB, || paths.extend([(); 2].map(|()| copy(&dirs.0, &dirs.1).unwrap()))));
        assert_eq!(fs::read_to_string(to.join("a/done")).unwrap(), TEXT);
        assert_eq!(names_in(&to), ["a", "made"]);
        assert_ne!(paths[1], paths[2]);
        for path in paths {
            assert!(SB.call(|path: PathBuf| fs::read(path).is_err(), path).unwrap());
        }
    }

    #[test]
    fn read_only_is_read_only() {
        sandboxes!(SB.allow_links());
        #[sandboxed(in = SB)]
        fn attempts(dir: &Dir, writable: &Dir) -> Vec<Option<i32>> {
            let (file, new) = (dir.path().join("file"), dir.path().join("new"));
            let (opened, elsewhere) = (File::open(&file).unwrap(), writable.path().join("taken"));
            vec![
                errno(fs::write(&file, "")),
                errno(fs::write(&new, "")),
                errno(fs::create_dir(&new)),
                errno(fs::remove_file(&file)),
                errno(fs::rename(&file, &new)),
                errno(fs::rename(&file, &elsewhere)),
                errno(fs::hard_link(&file, &elsewhere)),
                errno(symlink("file", &new)),
                errno(opened.set_permissions(fs::Permissions::from_mode(0o777))),
                errno(fs::write(format!("/dev/fd/{}", number(&opened)), "")),
                open_at(&File::open(dir.path()).unwrap(), "file", libc::O_RDWR).err(),
                open_at(&File::open(dir.path()).unwrap(), ".", libc::O_TMPFILE | libc::O_RDWR)
                    .err(),
            ]
        }
        let ((scratch, path), other) = (scratch_with_file(), Scratch::new());
        let found = attempts(&Dir::read_only(&*scratch).unwrap(), &Dir::writable(&*other).unwrap());
        assert_eq!(found, [Some(libc::EACCES); 12]);
        assert_eq!((names_in(&scratch).len(), names_in(&other).len()), (1, 0));
        assert_eq!(fs::read_to_string(path).unwrap(), TEXT);
    }

    #[test]
    fn nothing_climbs_out() {
        sandboxes!(SB.allow_links());
        #[sandboxed(in = SB)]
        fn reads(dir: &Dir, outside: &Path) -> Vec<bool> {
            let at = |name| dir.path().join(name);
            symlink("../file", at("relative")).unwrap();
            symlink(outside, at("absolute")).unwrap();
            fs::create_dir(at("sub")).unwrap();
            let sub = File::open(at("sub")).unwrap();
            let names = ["../file", "sub/../../file", "relative", "absolute", "planted/file"];
            let mut found = Vec::from(names.map(|name| fs::read(at(name)).is_ok()));
            found.extend([
                open_at(&sub, "../../file", libc::O_RDONLY).is_ok(),
                fs::hard_link(outside, at("hard")).is_ok(),
                fs::rename(outside, at("moved")).is_ok(),
                fs::rename(at("sub"), outside.with_file_name("sub")).is_ok(),
                fs::rename(dir.path(), at("sub/top")).is_ok(),
                fs::write(at("../new"), "").is_ok(),
                set_current_dir(dir.path()).and_then(|()| fs::read("../file")).is_ok(),
            ]);
            found
        }
        let (scratch, inner) = scratch_with_inner();
        symlink(&*scratch, inner.join("planted")).unwrap();
        assert_eq!(reads(&Dir::writable(inner).unwrap(), &scratch.join("file")), [false; 12]);
        assert_eq!(names_in(&scratch), ["file", "inner"]);
    }

    #[test]
    fn a_loan_cannot_be_turned_into_a_grant() {
        alone!();
        static SB: Sandbox = Sandbox::named("SB")
            .backend(BACKEND)
            .allow_links()
            .allow_write(&["kept"])
            .allow_read(&["lent/fonts"]);
        lease!(SB);
        #[sandboxed(in = SB)]
        fn attempts(dir: &Dir) -> [Option<i32>; 3] {
            let at = |name| dir.path().join(name);
            fs::write(at("new"), "").and_then(|()| symlink("..", at("link"))).unwrap();
            [
                errno(fs::hard_link(at("new"), "kept/new")),
                errno(symlink("..", at("fonts"))),
                errno(fs::rename(at("link"), at("fonts"))),
            ]
        }
        let (scratch, path) = scratch_with_file();
        set_current_dir(&*scratch).unwrap();
        ["kept", "lent"].into_iter().try_for_each(fs::create_dir).unwrap();
        let found = attempts(&Dir::writable("lent").unwrap());
        assert_eq!(found, [libc::EXDEV, libc::EPERM, libc::EPERM].map(Some));
        assert!(SB.call(|path: PathBuf| fs::read(path).is_err(), path).unwrap());
    }

    #[test]
    fn a_dir_is_the_one_that_was_opened() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn mark(dir: &Dir) -> io::Result<()> {
            set_current_dir(dir.path())?;
            fs::write(dir.path().join("absolute"), "").and_then(|()| fs::write("relative", ""))
        }
        let ((scratch, inner), other) = (scratch_with_inner(), Scratch::new());
        let dir = Dir::writable(&inner).unwrap();
        fs::rename(&inner, scratch.join("moved")).unwrap();
        symlink(&*other, &inner).unwrap();
        mark(&dir).unwrap();
        assert_eq!(names_in(&scratch.join("moved")), ["absolute", "relative"]);
        assert!(names_in(&other).is_empty());
    }

    #[test]
    fn a_working_directory_in_a_dir_is_left_when_the_call_ends() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn enter(dir: &Dir) -> io::Result<String> {
            set_current_dir(dir.path()).and_then(|()| set_current_dir("inner"))?;
            assert_eq!(current_dir()?, dir.path().join("inner"));
            fs::read_to_string("../file")
        }
        let place = || SB.call(|()| current_dir().unwrap(), ()).unwrap();
        let (before, (scratch, _)) = (place(), scratch_with_inner());
        let dir = Dir::read_only(&*scratch).unwrap();
        assert!(survives(&SB, || assert_eq!(enter(&dir).unwrap(), TEXT)));
        assert_eq!(place(), before);
    }

    #[test]
    fn another_guest_of_the_sandbox_does_not_get_it() {
        sandboxes!(SB.instances(2));
        #[sandboxed(in = SB)]
        fn hold(dir: &Dir, meanwhile: Callback<'_, PathBuf, ()>) -> bool {
            meanwhile.call(dir.path().join("file"));
            dir.path().join("file").exists()
        }
        let (scratch, real) = scratch_with_file();
        let mut look = |path: PathBuf| {
            let read = |paths: [PathBuf; 2]| paths.map(|path| errno(fs::read(path)));
            let paths = [path, real.clone()];
            let found = std::thread::spawn(move || SB.call(read, paths)).join().unwrap();
            assert_eq!(found.unwrap(), [Some(libc::ENOENT), Some(libc::EACCES)]);
        };
        assert!(hold(&Dir::read_only(&*scratch).unwrap(), Callback::new(&mut look)));
    }

    #[test]
    fn its_files_are_held_to_the_sandboxs_rules() {
        sandboxes!(SB, STRICT.on_refusal(sandgate::OnRefusal::Fault));
        #[sandboxed(in = SB)]
        fn make(dir: &Dir) -> Option<i32> {
            let file = dir.path().join("file");
            fs::set_permissions(&file, fs::Permissions::from_mode(0o4755)).unwrap();
            errno(symlink("file", dir.path().join("link")))
        }
        #[sandboxed(in = STRICT)]
        fn overwrite(dir: &Dir) -> Result<bool, Fault> {
            Ok(fs::write(dir.path().join("file"), "").is_ok())
        }
        let (scratch, path) = scratch_with_file();
        assert_eq!(make(&Dir::writable(&*scratch).unwrap()), Some(libc::EPERM));
        assert_eq!(path.metadata().unwrap().mode() & 0o7777, 0o755);
        assert!(SB.refusals().iter().any(|it| it.to_string().contains("allow_links")));
        assert_eq!(kind_of(overwrite(&Dir::read_only(&*scratch).unwrap())), FaultKind::Denied);
    }

    #[test]
    fn a_file_that_was_first_locked_for_reading_can_be_locked_for_writing() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn lock_twice(dir: &Dir) -> [Answer; 2] {
            let path = dir.path().join("file");
            let (reader, writer) = (File::open(&path).unwrap(), open_for_both(&path));
            [
                set_lock(&reader, libc::F_SETLK, libc::F_RDLCK),
                set_lock(&writer, libc::F_SETLK, libc::F_WRLCK),
            ]
        }
        let (scratch, _) = scratch_with_file();
        let dir = Dir::writable(&*scratch).unwrap();
        assert!(survives(&SB, || assert_eq!(lock_twice(&dir), [Ok(0); 2])));
    }

    #[test]
    fn nothing_is_written_there_after_the_call() {
        sandboxes!(SB, FRESH.transient());
        fn leave_a_writer(dir: &Dir) {
            let top = dir.path().to_owned();
            std::thread::spawn(move || {
                (0..u64::MAX).for_each(|name| _ = fs::create_dir(top.join(name.to_string())))
            });
            wait_until("the thread writes", || dir.path().join("3").exists());
        }
        #[sandboxed(in = SB)]
        fn in_kept_guest(dir: &Dir, panics: bool) -> Result<(), Fault> {
            leave_a_writer(dir);
            assert!(!panics);
            Ok(())
        }
        #[sandboxed(in = FRESH)]
        fn in_fresh_guest(dir: &Dir) {
            leave_a_writer(dir);
        }
        let calls: [fn(&Dir); 3] = [
            |dir| in_kept_guest(dir, false).unwrap(),
            |dir| _ = in_kept_guest(dir, true).unwrap_err(),
            in_fresh_guest,
        ];
        for call in calls {
            let scratch = Scratch::new();
            call(&Dir::writable(&*scratch).unwrap());
            let at_return = names_in(&scratch);
            std::thread::sleep(Duration::from_millis(20));
            assert_eq!(names_in(&scratch), at_return);
        }
    }
);
