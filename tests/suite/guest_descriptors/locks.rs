//! File locks belong to the guest, as they would to a process.

use std::{fs, thread};

use libc::*;

use super::*;

/// A lock's kind, start and length.
type Range = (i32, i64, i64);

const ALL: Range = (F_WRLCK, 0, 0);

fn request(
    file: usize,
    command: i32,
    whence: i32,
    (kind, start, len): Range,
) -> Result<Range, i32> {
    let (l_type, l_whence) = (kind as i16, whence as i16);
    let mut lock = flock { l_type, l_whence, l_start: start, l_len: len, l_pid: 0 };
    sys!(SYS_fcntl, file, command, &raw mut lock)?;
    Ok((lock.l_type.into(), lock.l_start, lock.l_len))
}

fn set((file, range): (usize, Range)) -> Result<(), i32> {
    request(file, F_SETLK, SEEK_SET, range).map(drop)
}

/// A lock in `range` that belongs to anything but this open file, the caller's process included.
fn seen(file: usize, range: Range) -> Option<Range> {
    Some(request(file, F_OFD_GETLK, SEEK_SET, range).unwrap()).filter(|lock| lock.0 != F_UNLCK)
}

fn open_both_ways(path: PathBuf) -> usize {
    open_file(&path, O_CREAT | O_RDWR | O_CLOEXEC)
}

fn close(file: usize) {
    sys!(SYS_close, file).unwrap();
}

both_backends!(
    #[test]
    fn within_a_guest_locks_merge_and_go_at_any_close() {
        assert_as_outside!(|folder: PathBuf| {
            let path = folder.join("file");
            fs::write(&path, [0; 100]).unwrap();
            let [reader, writer, both, watcher] =
                [O_RDONLY, O_WRONLY, O_RDWR, O_RDONLY].map(|mode| open_file(&path, mode));
            let mut log = Vec::new();
            let mut note = |result: Result<(), i32>| {
                log.push((result, [0, 12, 25, 45, 95].map(|at| seen(watcher, (F_WRLCK, at, 1)))));
            };
            note(set((reader, (F_RDLCK, 0, 20))));
            note(set((both, (F_RDLCK, 20, 10))));
            note(set((writer, (F_WRLCK, 10, 5))));
            note(set((reader, (F_UNLCK, 0, 11))));
            note(set((reader, ALL)));
            note(set((writer, (F_RDLCK, 0, 0))));
            note(set((both, (F_WRLCK, -1, 1))));
            note(set((both, (77, 0, 1))));
            sys!(SYS_lseek, both, 40, SEEK_SET).unwrap();
            note(request(both, F_SETLKW, SEEK_CUR, (F_WRLCK, 2, 8)).map(drop));
            note(request(both, F_SETLK, SEEK_END, (F_WRLCK, 0, -10)).map(drop));
            note(request(both, F_OFD_SETLK, SEEK_SET, ALL).map(drop));
            let own = request(both, F_GETLK, SEEK_CUR, (F_WRLCK, 1, 2));
            note(sys!(SYS_close, open_file(&path, O_PATH)).map(drop));
            note(sys!(SYS_close, open_file(&path, O_RDONLY)).map(drop));
            note(set((both, ALL)));
            note(sys!(SYS_dup3, new_pipe()[0], reader, 0).map(drop));
            (log, own)
        });
    }

    #[test]
    fn guests_and_their_host_exclude_each_other() {
        let scratch = Scratch::new();
        let [first, second] = [(); 2].map(|()| writing_in(&scratch, BACKEND));
        lease!(*first, *second);
        let path = scratch.join("file");
        let [in_first, in_second] =
            [first, second].map(|guest| guest.call(open_both_ways, path.clone()).unwrap());
        let in_host = open_both_ways(path);
        assert_eq!(first.call(set, (in_first, (F_WRLCK, 0, 10))).unwrap(), Ok(()));
        assert_eq!(set((in_host, (F_WRLCK, 10, 10))), Ok(()));
        assert_eq!(set((in_host, ALL)), Err(EAGAIN));
        for start in [0, 10] {
            assert_eq!(second.call(set, (in_second, (F_RDLCK, start, 1))).unwrap(), Err(EAGAIN));
            let ask = |(file, start)| request(file, F_GETLK, SEEK_SET, (F_RDLCK, start, 1));
            assert_eq!(second.call(ask, (in_second, start)).unwrap(), Ok((F_WRLCK, start, 10)));
        }
        thread::scope(|scope| {
            let wait = |file| request(file, F_SETLKW, SEEK_SET, (F_WRLCK, 0, 5));
            let waiter = scope.spawn(move || second.call(wait, in_second).unwrap());
            crash(first);
            waiter.join().unwrap().unwrap();
        });
        assert_eq!(seen(in_host, (F_WRLCK, 0, 10)), Some((F_WRLCK, 0, 5)));
        second.shutdown();
        wait_until("the lock has gone", || seen(in_host, (F_WRLCK, 0, 10)).is_none());
    }

    #[test]
    fn a_wait_for_a_lock_times_out() {
        let scratch = Scratch::new();
        let sandbox = Sandbox::named("waiter").backend(BACKEND).allow_write(granted(&scratch));
        let sandbox = leaked(sandbox.timeout(std::time::Duration::from_millis(500)));
        lease!(*sandbox);
        set((open_both_ways(scratch.join("file")), ALL)).unwrap();
        let wait = |path| request(open_both_ways(path), F_SETLKW, SEEK_SET, ALL);
        assert_eq!(kind_of(sandbox.call(wait, scratch.join("file"))), FaultKind::Timeout);
    }

    #[test]
    fn a_guests_close_leaves_the_hosts_lock() {
        alone!();
        let scratch = Scratch::new();
        let sandbox = writing_in(&scratch, BACKEND);
        lease!(*sandbox);
        let path = scratch.join("file");
        let [file, other] = [(); 2].map(|()| open_both_ways(path.clone()));
        let visit = |path| {
            let file = open_both_ways(path);
            set((file, (F_WRLCK, 50, 1))).unwrap();
            request(file, F_OFD_SETLK, SEEK_SET, (F_WRLCK, 60, 1)).unwrap();
            sys!(SYS_flock, file, LOCK_EX | LOCK_NB).unwrap();
            let copy = sys!(SYS_dup, file).unwrap();
            close(file);
            copy
        };
        assert_works(sandbox);
        let before = Usage::now().descriptors;
        // The kernel names another owner's lock first: one beside the host's, or one that covers it.
        for earlier in [(F_WRLCK, 0, 5), (F_RDLCK, 0, 30)] {
            request(other, F_OFD_SETLK, SEEK_SET, earlier).unwrap();
            set((file, (F_RDLCK, 10, 10))).unwrap();
            let copy = sandbox.call(visit, path.clone()).unwrap();
            assert_eq!(sys!(SYS_flock, file, LOCK_EX | LOCK_NB), Err(EAGAIN));
            sandbox.call(close, copy).unwrap();
            assert_eq!(seen(other, (F_WRLCK, 50, 0)), None);
            sandbox.call(visit, path.clone()).unwrap();
            crash(sandbox);
            assert_works(sandbox);
            assert_eq!(seen(other, (F_WRLCK, 0, 50)), Some((F_RDLCK, 10, 10)));
            wait_until("the guest's locks have gone", || seen(other, (F_WRLCK, 50, 0)).is_none());
            set((file, (F_UNLCK, 0, 0))).unwrap();
            request(other, F_OFD_SETLK, SEEK_SET, (F_UNLCK, 0, 0)).unwrap();
        }
        crash(sandbox);
        assert_works(sandbox);
        assert_eq!(Usage::now().descriptors, before);
    }

    #[test]
    fn a_locked_file_does_not_let_a_guest_use_up_the_hosts_descriptors() {
        alone!();
        let scratch = Scratch::new();
        let sandbox = writing_in(&scratch, BACKEND);
        lease!(*sandbox);
        set((open_both_ways(scratch.join("file")), ALL)).unwrap();
        assert_works(sandbox);
        let before = Usage::now().descriptors;
        let reopen = |path: PathBuf| (0..500).for_each(|_| close(open_file(&path, O_RDONLY)));
        sandbox.call(reopen, scratch.join("file")).unwrap();
        assert!(Usage::now().descriptors <= before + 128);
    }

    #[test]
    fn a_descriptor_for_reading_takes_no_write_lock() {
        let scratch = Scratch::new();
        let sandbox = Sandbox::named("reader").backend(BACKEND).allow_read(granted(&scratch));
        let sandbox = leaked(sandbox);
        lease!(*sandbox);
        let in_host = open_both_ways(scratch.join("file"));
        let attempts = |path: PathBuf| {
            let file = open_file(&path, O_RDONLY);
            [set((file, (F_RDLCK, 0, 1))), set((file, ALL))]
        };
        assert_eq!(sandbox.call(attempts, scratch.join("file")).unwrap(), [Ok(()), Err(EBADF)]);
        assert_eq!(seen(in_host, ALL), Some((F_RDLCK, 0, 1)));
    }
);
