//! What was lent is gone after the call, and a guest that gives it back keeps its state.

use std::io::{Read, Write};
use std::mem::forget;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use sandgate::{Callback, Dir, Handle};
use serde::{Deserialize, Serialize};

use super::*;
use crate::privileges::{NOBODY, become_user};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Way {
    Copy,
    AsStdin,
    AsStdout,
    Reopened,
    Named,
    MappedShared,
    MappedPrivate,
    MovedAboutByAThread,
}

const WAYS: [Way; 8] = {
    use Way::*;
    [Copy, AsStdin, AsStdout, Reopened, Named, MappedShared, MappedPrivate, MovedAboutByAThread]
};

fn keep(file: &File, way: Way) {
    let link = format!("/dev/fd/{}", number(file));
    let copy_to = |to| system_call(libc::SYS_dup3, &[number(file), to, 0]).map(drop).unwrap();
    match way {
        Way::Copy => forget(file.try_clone().unwrap()),
        Way::AsStdin => copy_to(0),
        Way::AsStdout => copy_to(1),
        Way::Reopened => forget(File::open(link).unwrap()),
        Way::Named => forget(File::from(sandgate_core::os::opening::open_name(link, 0).unwrap())),
        Way::MappedShared => _ = map_file(file, libc::PROT_READ, libc::MAP_SHARED).unwrap(),
        Way::MappedPrivate => _ = map_file(file, libc::PROT_NONE, libc::MAP_PRIVATE).unwrap(),
        Way::MovedAboutByAThread => {
            let mut copy = file.try_clone().unwrap();
            thread::spawn(move || {
                loop {
                    copy = copy.try_clone().unwrap();
                }
            });
        }
    }
}

both_backends!(
    #[test]
    fn a_guest_that_keeps_a_lent_file_is_discarded_and_its_result_delivered() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn of_file(file: &File, way: Way, written: &mut u8) -> u8 {
            keep(file, way);
            *written = 1;
            2
        }
        #[sandboxed(in = SB)]
        fn of_dir(dir: &Dir, way: Way) -> u8 {
            keep(&File::open(dir.path().join("file")).unwrap(), way);
            3
        }
        let (scratch, path) = scratch_with_file();
        let (file, dir) = (File::open(&path).unwrap(), Dir::read_only(&*scratch).unwrap());
        for way in WAYS {
            let mut written = 0;
            assert!(!survives(&SB, || assert_eq!(of_file(&file, way, &mut written), 2)), "{way:?}");
            assert_eq!(written, 1);
            assert!(!survives(&SB, || assert_eq!(of_dir(&dir, way), 3)), "{way:?} in a Dir");
        }
        fs::remove_file(path).unwrap();
        for way in WAYS {
            assert!(!survives(&SB, || _ = of_file(&file, way, &mut 0)), "{way:?} with no name");
        }
    }

    #[test]
    fn a_file_is_found_after_the_host_has_moved_it_out_of_the_dir() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn create(dir: &Dir, created: Callback<'_, (), ()>) {
            forget(File::create(dir.path().join("new")).unwrap());
            created.call(());
        }
        let (scratch, other) = (Scratch::new(), Scratch::new());
        let mut move_out = |()| fs::rename(scratch.join("new"), other.join("new")).unwrap();
        let dir = Dir::writable(&*scratch).unwrap();
        assert!(!survives(&SB, || create(&dir, Callback::new(&mut move_out))));
    }

    #[test]
    fn a_watch_does_not_outlast_the_loan() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn with_epoll(pipe: BorrowedFd<'_>, is_removed: bool) {
            let epoll = system_call(libc::SYS_epoll_create1, &[0]).unwrap();
            let event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
            let control = |what| {
                system_call(
                    libc::SYS_epoll_ctl,
                    &[epoll, what as usize, number(&pipe), &raw const event as usize],
                )
                .unwrap()
            };
            control(libc::EPOLL_CTL_ADD);
            if is_removed {
                control(libc::EPOLL_CTL_DEL);
            }
        }
        #[sandboxed(in = SB)]
        fn with_inotify(dir: &Dir) {
            let (inotify, path) =
                (system_call(libc::SYS_inotify_init1, &[0]).unwrap(), c_path(dir.path()));
            let args = [inotify, path.as_ptr() as usize, libc::IN_CREATE as usize];
            system_call(libc::SYS_inotify_add_watch, &args).unwrap();
        }
        let ((reader, _writer), scratch) = (io::pipe().unwrap(), Scratch::new());
        assert!(survives(&SB, || with_epoll(reader.as_fd(), true)));
        assert!(!survives(&SB, || with_epoll(reader.as_fd(), false)));
        assert!(!survives(&SB, || with_inotify(&Dir::read_only(&*scratch).unwrap())));
    }

    #[test]
    fn a_thread_that_waits_in_a_read_gets_nothing_after_the_call() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn leave_a_reader(pipe: BorrowedFd<'_>) {
            static HAS_STARTED: AtomicUsize = AtomicUsize::new(0);
            let pipe = number(&pipe);
            thread::spawn(move || {
                let mut byte = 0u8;
                HAS_STARTED.store(1, SeqCst);
                system_call(libc::SYS_read, &[pipe, &raw mut byte as usize, 1])
            });
            wait_until("the thread runs", || HAS_STARTED.load(SeqCst) == 1);
            thread::sleep(Duration::from_millis(50));
        }
        let (reader, mut writer) = io::pipe().unwrap();
        leave_a_reader(reader.as_fd());
        writer.write_all(b"later").unwrap();
        drop(writer);
        thread::sleep(Duration::from_millis(50));
        assert_eq!(io::read_to_string(reader).unwrap(), "later");
    }

    #[test]
    fn a_descriptor_cannot_hide_in_the_guests_own_socket() {
        sandboxes!(SB.allow_network());
        #[sandboxed(in = SB)]
        fn hide(file: &File) -> bool {
            let pair = UnixStream::pair().unwrap();
            let is_sent = send_descriptor(&pair.0, file).is_ok();
            forget(pair);
            is_sent
        }
        let ((_scratch, path), mut is_sent) = (scratch_with_file(), false);
        let has_survived = survives(&SB, || is_sent = hide(&File::open(path).unwrap()));
        assert_eq!((is_sent, has_survived), (BACKEND == Backend::Process, !is_sent));
    }

    #[test]
    fn a_lent_pipe_ends_when_the_host_closes_it() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn write(mut pipe: &File, ending: u8) -> Result<(), Fault> {
            pipe.write_all(b"x").unwrap();
            if ending > 0 {
                forget(pipe.try_clone());
            }
            assert!(ending < 2);
            Ok(())
        }
        // Another test's fork would hold a copy for a moment, so this may have to wait.
        for ending in 0..3 {
            let (reader, writer) = io::pipe().unwrap();
            assert_eq!(write(&OwnedFd::from(writer).into(), ending).is_ok(), ending < 2);
            assert_eq!(io::read_to_string(reader).unwrap(), "x");
        }
    }

    #[test]
    fn a_guest_with_threads_files_and_handles_of_its_own_keeps_them() {
        sandboxes!(SB.temp_dir(1 << 20));
        #[sandboxed(in = SB)]
        fn start() -> Handle<File> {
            let (reader, writer) = io::pipe().unwrap();
            thread::spawn(move || (io::read_to_string(reader), ()));
            forget(writer);
            thread::spawn(|| {
                loop {
                    fs::metadata("/dev/null").unwrap();
                }
            });
            let file = File::create_new("/tmp/own").unwrap();
            map_file(&file, libc::PROT_READ, libc::MAP_SHARED).unwrap();
            Handle::new(file)
        }
        #[sandboxed(in = SB)]
        fn append(own: &Handle<File>, _lent: &File, dir: &Dir) -> io::Result<u64> {
            let mut from = File::open(dir.path().join("file"))?;
            own.with(|own| io::copy(&mut from, own).and_then(|_| Ok(own.metadata()?.len())))
        }
        let (own, (scratch, path)) = (start(), scratch_with_file());
        let dir = Dir::read_only(&*scratch).unwrap();
        let lent = [File::open(path).unwrap(), File::open("/dev/null").unwrap()];
        for round in 1..=scaled(100).max(2) {
            assert_eq!(append(&own, &lent[round % 2], &dir).unwrap(), 10 * round as u64);
        }
    }

    #[test]
    fn what_a_guest_holds_by_right_is_no_leftover() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn give(file: OwnedFd) -> Handle<OwnedFd> {
            Handle::new(file)
        }
        #[sandboxed(in = SB)]
        fn close(file: Handle<OwnedFd>) {
            drop(file.into_inner());
        }
        #[sandboxed(in = SB)]
        fn lend(file: BorrowedFd<'_>, is_kept: bool) {
            if is_kept {
                forget(file.try_clone_to_owned());
            }
        }
        let ((_scratch, path), (reader, writer)) = (scratch_with_file(), io::pipe().unwrap());
        let given = [give(File::open(&path).unwrap().into()), give(reader.into())];
        assert!(survives(&SB, || lend(File::open(&path).unwrap().as_fd(), false)));
        assert!(survives(&SB, || lend(writer.as_fd(), false)));
        given.into_iter().for_each(close);
        assert!(!survives(&SB, || lend(File::open(&path).unwrap().as_fd(), true)));
        let _given = give(File::open(&path).unwrap().into());
        assert!(!survives(&SB, || lend(open_for_both(&path).as_fd(), true)));
    }

    #[test]
    fn one_event_descriptor_gives_no_right_to_keep_another() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn give(events: OwnedFd) {
            forget(events);
        }
        #[sandboxed(in = SB)]
        fn lend(events: BorrowedFd<'_>) {
            forget(events.try_clone_to_owned());
        }
        let [given, lent] = [(); 2].map(|()| {
            let number = system_call(libc::SYS_eventfd2, &[0, libc::EFD_CLOEXEC as usize]).unwrap();
            // SAFETY: the descriptor is new.
            unsafe { OwnedFd::from_raw_fd(number as RawFd) }
        });
        give(given);
        assert!(!survives(&SB, || lend(lent.as_fd())));
    }

    #[test]
    fn lending_what_the_guest_runs_from_does_not_discard_it() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn look(_file: &File, dir: &Dir, name: &Path) {
            let file = File::open(dir.path().join(name)).unwrap();
            let mapped = map_file(&file, libc::PROT_READ, libc::MAP_PRIVATE).unwrap();
            system_call(libc::SYS_munmap, &[mapped, PAGE]).unwrap();
        }
        let path = std::env::current_exe().unwrap();
        let (file, dir) = (File::open(&path).unwrap(), Dir::read_only(path.parent().unwrap()));
        assert!(survives(&SB, || look(&file, &dir.unwrap(), path.file_name().unwrap().as_ref())));
    }

    #[test]
    fn a_mapping_is_found_whatever_its_file_is_called() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn map(dir: &Dir, name: &str, decoy: &str, is_removed: bool) {
            let path = dir.path().join(name);
            let file =
                File::options().read(true).write(true).create(true).truncate(true).open(&path);
            keep(&file.unwrap(), Way::MappedShared);
            fs::create_dir(dir.path().join(decoy)).unwrap();
            is_removed.then(|| fs::remove_file(path).unwrap());
        }
        // The kernel's list shows each name like its decoy.
        for (name, decoy, is_removed) in
            [("a\n", "a\\012", false), ("a (deleted)", "a", false), ("a", "a (deleted)", true)]
        {
            let scratch = Scratch::new();
            let dir = Dir::writable(&*scratch).unwrap();
            assert!(!survives(&SB, || map(&dir, name, decoy, is_removed)), "{name:?}");
        }
    }

    #[test]
    fn a_handle_to_a_guest_that_must_go_is_a_fault() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn open(mut file: &File, is_kept: bool) -> Result<Handle<Option<File>>, Fault> {
            file.read_exact(&mut [0]).unwrap();
            Ok(Handle::new(is_kept.then(|| file.try_clone().unwrap())))
        }
        let (_scratch, path) = scratch_with_file();
        let file = File::open(path).unwrap();
        assert!(survives(&SB, || drop(open(&file, false).unwrap())));
        let fault = open(&file, true).unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Denied);
        assert_mentions(fault, "has kept a descriptor");
    }

    #[test]
    fn an_unprivileged_host_can_tell_too() {
        alone!();
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn lend(file: &File, is_kept: bool) {
            is_kept.then(|| keep(file, Way::Copy));
        }
        let (scratch, path) = scratch_with_file();
        let file = File::open(path).unwrap();
        drop(scratch);
        assert_works(&SB);
        become_user(NOBODY);
        SB.reset();
        assert!(survives(&SB, || lend(&file, false)));
        assert!(!survives(&SB, || lend(&file, true)));
    }
);
