//! `allow_links`: symbolic links, hard links and FIFOs, none of which leads out of a grant.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use libc::{EACCES, ELOOP, EPERM};

use super::errno;
use super::tree::*;
use crate::harness::*;
use crate::probes::*;

fn make_fifo(path: &Path) -> Result<(), i32> {
    at(libc::SYS_mknodat, path, &[libc::S_IFIFO as usize | 0o600]).map(drop)
}

fn make_each(top: PathBuf) -> [Result<(), i32>; 3] {
    [
        errno(symlink("file", top.join("soft"))),
        errno(fs::hard_link(top.join("file"), top.join("hard"))),
        make_fifo(&top.join("fifo")),
    ]
}

both_backends!(
    #[test]
    fn links_need_their_setting() {
        tree!(tree, sandbox);
        assert_eq!(sandbox.call(make_each, tree.join("writable")).unwrap(), [Err(EPERM); 3]);
        assert_mentions(&sandbox.refusals()[0], "allow_links");
        tree.assert_untouched("writable");
    }

    #[test]
    fn links_are_made_only_in_writable_places() {
        tree!(tree, sandbox.allow_links());
        assert_eq!(sandbox.call(make_each, tree.join("readable")).unwrap(), [Err(EACCES); 3]);
        assert_eq!(sandbox.call(make_each, tree.join("writable")).unwrap(), [Ok(()); 3]);
        for name in ["writable/soft", "writable/hard"] {
            assert_eq!(sandbox.call(read, tree.join(name)).unwrap().unwrap(), "writable");
        }
        tree.assert_untouched("readable");
    }

    #[test]
    fn a_guests_links_do_not_lead_out() {
        tree!(tree, sandbox.allow_links());
        let attempt = |(top, other): (PathBuf, String)| {
            let (soft, hard) = (top.join(&other), top.join("hard"));
            symlink(format!("../{other}/file"), &soft).unwrap();
            let name = c_path(&hard);
            let follow = [CWD, name.as_ptr() as usize, libc::AT_SYMLINK_FOLLOW as usize];
            [
                write(soft.clone()),
                errno(fs::set_permissions(&soft, Permissions::from_mode(0o777))),
                at(libc::SYS_utimensat, &soft, &[[0i64; 4].as_ptr() as usize]).map(drop),
                errno(fs::hard_link(top.join(format!("../{other}/file")), &hard)),
                at(libc::SYS_linkat, &soft, &follow).map(drop),
            ]
        };
        for other in ["readable", "secret"] {
            let results = sandbox.call(attempt, (tree.join("writable"), other.into())).unwrap();
            assert_eq!(results, [Err(EACCES); 5], "{other}");
            tree.assert_untouched(other);
        }
        assert_eq!(sandbox.call(read, tree.join("writable/secret")).unwrap(), Err(EACCES));
    }

    #[test]
    fn a_loop_of_links_ends() {
        tree!(tree, sandbox);
        symlink("round/round", tree.join("writable/round")).unwrap();
        assert_eq!(sandbox.call(read, tree.join("writable/round")).unwrap(), Err(ELOOP));
    }

    #[test]
    fn two_threads_meet_at_a_fifo() {
        tree!(tree, sandbox.allow_links());
        let meet = |path: PathBuf| {
            make_fifo(&path).unwrap();
            let writer = std::thread::spawn({
                let path = path.clone();
                || write(path)
            });
            (read(path), writer.join().unwrap())
        };
        let (text, written) = sandbox.call(meet, tree.join("writable/fifo")).unwrap();
        assert_eq!((text.as_deref(), written), (Ok("changed"), Ok(())));
    }

    #[test]
    fn waiting_at_a_fifo_does_not_hold_off_a_timeout() {
        tree!(tree, sandbox.timeout(Duration::from_secs(2)));
        make_fifo(&tree.join("readable/fifo")).unwrap();
        assert_eq!(kind_of(sandbox.call(read, tree.join("readable/fifo"))), FaultKind::Timeout);
        assert_works(sandbox);
    }

    #[test]
    fn an_unnamed_file_can_be_given_a_name() {
        tree!(tree, sandbox.allow_links());
        let publish = |top: PathBuf| {
            use std::os::unix::fs::OpenOptionsExt;
            let file = errno(File::options().write(true).custom_flags(libc::O_TMPFILE).open(&top))?;
            let link = format!("/proc/self/fd/{}", file.as_raw_fd());
            let name = c_path(&top.join("named"));
            let follow = [CWD, name.as_ptr() as usize, libc::AT_SYMLINK_FOLLOW as usize];
            at(libc::SYS_linkat, link.as_ref(), &follow).map(|_| top.join("named").exists())
        };
        let inside = sandbox.call(publish, tree.join("writable")).unwrap();
        assert_eq!(inside, publish(tree.join("secret")));
    }

    #[test]
    fn an_interrupted_open_of_a_fifo_leaves_no_reader_behind() {
        extern "C" fn do_nothing(_: i32) {}
        tree!(tree, sandbox);
        let give_up_often = |path: PathBuf| {
            // SAFETY: all zeros are a valid action, and the handler does nothing.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                action.sa_sigaction = do_nothing as *const () as usize;
                libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut());
            }
            let tick_every = |micros: i64| {
                let timer = [0, micros, 0, micros];
                system_call(libc::SYS_setitimer, &[0, timer.as_ptr() as usize]).unwrap();
            };
            tick_every(5000);
            let mut opens = (0..100).map(|_| at(libc::SYS_openat, &path, &[]));
            let other = opens.find(|result| *result != Err(libc::EINTR));
            tick_every(0);
            (other, at(libc::SYS_openat, &path, &[(libc::O_WRONLY | libc::O_NONBLOCK) as usize]))
        };
        make_fifo(&tree.join("writable/fifo")).unwrap();
        let results = sandbox.call(give_up_often, tree.join("writable/fifo")).unwrap();
        assert_eq!(results, (None, Err(libc::ENXIO)));
    }

    #[test]
    fn a_loop_of_long_links_ends_long_before_a_timeout() {
        tree!(tree, sandbox.timeout(Duration::from_secs(30)));
        let round = tree.join("writable/round");
        symlink(format!("round{}", "/a".repeat(2040)), &round).unwrap();
        let read_often = |path: PathBuf| (0..20).all(|_| read(path.clone()) == Err(ELOOP));
        assert!(sandbox.call(read_often, round).unwrap());
    }

    #[test]
    fn what_another_user_has_left_in_a_shared_directory_is_used_as_outside() {
        tree!(tree, sandbox);
        let top = tree.join("writable");
        fs::set_permissions(&top, Permissions::from_mode(0o1777)).unwrap();
        fs::set_permissions(top.join("file"), Permissions::from_mode(0o666)).unwrap();
        symlink("file", top.join("link")).unwrap();
        for name in ["file", "link"] {
            // Only root can give them away.
            let _ = std::os::unix::fs::lchown(top.join(name), Some(54321), None);
        }
        let attempt = |top: PathBuf| (write(top.join("file")), read(top.join("link")));
        assert_eq!(sandbox.call(attempt, top.clone()).unwrap(), attempt(top));
    }
);
