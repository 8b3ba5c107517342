//! Modes, owners, times and attributes: a guest changes them only where it may write.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, fchown};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use libc::{EACCES, EPERM, O_CREAT, O_WRONLY};

use super::errno;
use super::tree::*;
use crate::harness::*;
use crate::probes::*;

fn chmod((path, mode): (PathBuf, u32)) -> Result<(), i32> {
    errno(fs::set_permissions(path, Permissions::from_mode(mode)))
}

fn set_attribute(file: &File, name: &std::ffi::CStr) -> Answer {
    let args = [file.as_raw_fd() as usize, name.as_ptr() as usize, b"text".as_ptr() as usize, 4];
    system_call(libc::SYS_fsetxattr, &args)
}

both_backends!(
    #[test]
    fn a_copy_keeps_its_mode_and_can_be_given_times() {
        tree!(tree, sandbox);
        chmod((tree.join("readable/file"), 0o751)).unwrap();
        let copy = |top: PathBuf| {
            fs::copy(top.join("readable/file"), top.join("writable/file")).unwrap();
            let file = File::open(top.join("writable/file")).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::new(1000, 7)).unwrap();
            let facts = |it: fs::Metadata| (it.ino(), it.len(), it.mode(), it.mtime_nsec());
            (facts(file.metadata().unwrap()), facts(top.join("writable/file").metadata().unwrap()))
        };
        let (by_descriptor, by_path) = sandbox.call(copy, tree.to_path_buf()).unwrap();
        let status = tree.join("writable/file").metadata().unwrap();
        assert_eq!((status.mtime(), status.mode() & 0o7777), (1000, 0o751));
        assert_eq!([by_descriptor, by_path], [(status.ino(), 8, status.mode(), 7); 2]);
    }

    #[test]
    fn a_guest_has_a_umask_of_its_own() {
        alone!();
        system_call(libc::SYS_umask, &[0o027]).unwrap();
        tree!(tree, sandbox);
        let make = |(top, mask): (PathBuf, usize)| {
            let old = system_call(libc::SYS_umask, &[mask]).unwrap();
            fs::create_dir(top.join(format!("directory-{mask}"))).unwrap();
            File::create(top.join(format!("file-{mask}"))).unwrap();
            old as u32
        };
        let (top, mut previous) = (tree.join("writable"), 0o027);
        for mask in [0, 0o077, 0o002] {
            assert_eq!(sandbox.call(make, (top.clone(), mask as usize)).unwrap(), previous);
            assert_eq!(mode_of(&top.join(format!("directory-{mask}"))), 0o777 & !mask);
            assert_eq!(mode_of(&top.join(format!("file-{mask}"))), 0o666 & !mask);
            previous = mask;
        }
        crash(sandbox);
        assert_eq!(call_in(sandbox, libc::SYS_umask, &[0]).unwrap(), Ok(0o027));
        assert_eq!(system_call(libc::SYS_umask, &[0o022]), Ok(0o027));
    }

    #[test]
    fn a_descriptor_for_reading_changes_nothing_about_its_file() {
        tree!(tree, sandbox.allow_links());
        let change = |top: PathBuf| {
            let file = File::open(top.join("readable/file")).unwrap();
            let link = PathBuf::from(format!("/dev/fd/{}", file.as_raw_fd()));
            let new = c_path(&top.join("writable/new"));
            let follow = [CWD, new.as_ptr() as usize, libc::AT_SYMLINK_FOLLOW as usize];
            let truncate = |path| system_call(libc::SYS_truncate, &[c_path(path).as_ptr() as _]);
            [
                errno(file.set_permissions(Permissions::from_mode(0o777))),
                errno(file.set_modified(SystemTime::UNIX_EPOCH)),
                errno(fchown(&file, None, None)),
                set_attribute(&file, c"user.mark").map(drop),
                chmod((link.clone(), 0o777)),
                write(link.clone()),
                truncate(&link).map(drop),
                at(libc::SYS_linkat, &link, &follow).map(drop),
            ]
        };
        assert_eq!(sandbox.call(change, tree.to_path_buf()).unwrap(), [Err(EACCES); 8]);
        tree.assert_untouched("readable");
    }

    #[test]
    fn nothing_gets_a_set_id_bit() {
        tree!(tree, sandbox);
        let make = |(top, mode): (PathBuf, usize)| {
            let create = (O_CREAT | O_WRONLY) as usize;
            at(libc::SYS_openat, &top.join("opened"), &[create, mode]).unwrap();
            at(libc::SYS_mknodat, &top.join("node"), &[mode]).unwrap();
            at(libc::SYS_mkdirat, &top.join("made"), &[mode]).unwrap();
            chmod((top.join("file"), mode as u32)).unwrap();
            chmod((top, mode as u32)).unwrap();
        };
        sandbox.call(make, (tree.join("writable"), 0o7700)).unwrap();
        for name in ["opened", "node", "made", "file", "."] {
            assert_eq!(mode_of(&tree.join("writable").join(name)), 0o1700, "{name}");
        }
        assert!(sandbox.refusals().iter().any(|refusal| refusal.call().contains("chmod")));
    }

    #[test]
    fn a_set_id_file_loses_its_bits_when_it_is_opened_for_writing() {
        tree!(tree, sandbox);
        chmod((tree.join("writable/file"), 0o6755)).unwrap();
        let open = |path: PathBuf| errno(File::options().write(true).open(path)).map(drop);
        assert_eq!(sandbox.call(open, tree.join("writable/file")).unwrap(), Ok(()));
        assert_eq!(mode_of(&tree.join("writable/file")), 0o755);
    }

    #[test]
    fn a_guest_has_none_of_roots_powers_over_files() {
        tree!(tree, sandbox.allow_links());
        let attempt = |top: PathBuf| {
            let path = top.join("file");
            let (status, file) = (path.metadata().unwrap(), File::open(&path).unwrap());
            assert_eq!(errno(chown(&path, Some(status.uid()), Some(status.gid()))), Ok(()));
            let new = c_path(&top.join("new"));
            let whiteout = [CWD, new.as_ptr() as usize, libc::RENAME_WHITEOUT as usize];
            let null = [libc::S_IFCHR as usize | 0o600, libc::makedev(1, 3) as usize];
            [
                errno(chown(&path, Some(status.uid() + 1), None)),
                errno(chown(&path, None, Some(54321))),
                set_attribute(&file, c"security.capability").map(drop),
                set_attribute(&file, c"trusted.overlay.opaque").map(drop),
                at(libc::SYS_mknodat, &top.join("new"), &null).map(drop),
                at(libc::SYS_renameat2, &path, &whiteout).map(drop),
                chmod(("/dev/null".into(), 0o666)),
            ]
        };
        assert_eq!(sandbox.call(attempt, tree.join("writable")).unwrap(), [Err(EPERM); 7]);
        tree.assert_untouched("writable");
    }

    #[test]
    fn the_users_attributes_work_as_outside() {
        tree!(tree, sandbox);
        let work = |path: PathBuf| {
            let set = set_attribute(&File::open(&path).unwrap(), c"user.mark");
            let (path, name, mut room) = (c_path(&path), c"user.mark".as_ptr() as usize, [0u8; 16]);
            let (path, at) = (path.as_ptr() as usize, room.as_mut_ptr() as usize);
            let get = |len| system_call(libc::SYS_getxattr, &[path, name, at, len]);
            let read = [get(0), get(2), get(16)];
            (set, read, system_call(libc::SYS_removexattr, &[path, name]), get(16), room)
        };
        let inside = sandbox.call(work, tree.join("writable/file")).unwrap();
        assert_eq!(inside, work(tree.join("secret/file")));
    }

    #[test]
    fn access_mode_3_needs_the_right_to_write() {
        tree!(tree, sandbox);
        let open = |path: PathBuf| {
            at(libc::SYS_openat, &path, &[sandgate_core::os::numbers::O_ACCMODE as usize])
        };
        assert_eq!(sandbox.call(open, tree.join("readable/file")).unwrap(), Err(EACCES));
        assert!(sandbox.call(open, tree.join("writable/file")).unwrap().is_ok());
    }

    #[test]
    fn a_file_loses_its_capabilities_when_it_is_opened_for_writing() {
        tree!(tree, sandbox);
        chmod((tree.join("writable/file"), 0o755)).unwrap();
        let path = c_path(&tree.join("writable/file"));
        let attribute = [path.as_ptr() as usize, c"security.capability".as_ptr() as usize, 0, 0];
        let record = [0x0200_0000u32, 1 << 13, 0, 0, 0];
        let set = [attribute[0], attribute[1], record.as_ptr() as usize, size_of_val(&record)];
        // Only root can give it any.
        if system_call(libc::SYS_setxattr, &set).is_ok() {
            let open = |path: PathBuf| errno(File::options().write(true).open(path)).map(drop);
            assert_eq!(sandbox.call(open, tree.join("writable/file")).unwrap(), Ok(()));
            assert_eq!(system_call(libc::SYS_getxattr, &attribute), Err(libc::ENODATA));
        }
    }

    #[test]
    fn an_acl_does_not_open_a_set_id_file_to_others() {
        tree!(tree, sandbox);
        chmod((tree.join("writable/file"), 0o4700)).unwrap();
        let open_to_all = |path: PathBuf| {
            // A version, and then all rights for the owner, the group and the others.
            let acl = [2u32, 0x7_0001, !0, 0x7_0004, !0, 0x7_0020, !0];
            let (path, name) = (c_path(&path), c"system.posix_acl_access".as_ptr() as usize);
            let args = [path.as_ptr() as usize, name, acl.as_ptr() as usize, size_of_val(&acl)];
            system_call(libc::SYS_setxattr, &args)
        };
        let result = sandbox.call(open_to_all, tree.join("writable/file")).unwrap();
        assert_eq!(result, open_to_all(tree.join("secret/file")));
        assert_eq!(mode_of(&tree.join("writable/file")) & libc::S_ISUID, 0);
    }
);
