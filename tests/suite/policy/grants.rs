//! A grant names a path, whatever is there now.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use libc::{EACCES, ENOENT, EPERM};

use super::errno;
use super::tree::*;
use crate::harness::*;
use crate::probes::*;

both_backends!(
    #[test]
    fn what_the_host_replaces_stays_granted() {
        tree!(tree, sandbox.allow_write(granted(&tree.join("secret/file"))));
        assert_works(sandbox);
        fs::write(tree.join("draft"), "saved").unwrap();
        fs::rename(tree.join("draft"), tree.join("secret/file")).unwrap();
        fs::remove_dir_all(tree.join("readable")).unwrap();
        fs::create_dir(tree.join("readable")).unwrap();
        fs::write(tree.join("readable/file"), "saved").unwrap();
        for name in ["secret/file", "readable/file"] {
            assert_eq!(sandbox.call(read, tree.join(name)).unwrap().unwrap(), "saved");
        }
    }

    #[test]
    fn a_path_that_is_missing_at_the_start_is_granted_too() {
        tree!(
            tree,
            sandbox.allow_read(granted(&tree.join("in"))).allow_write(granted(&tree.join("out")))
        );
        assert_eq!(sandbox.call(read, tree.join("in")).unwrap(), Err(ENOENT));
        fs::write(tree.join("in"), "late").unwrap();
        assert_eq!(sandbox.call(read, tree.join("in")).unwrap().unwrap(), "late");
        let make = |path: PathBuf| errno(fs::create_dir_all(path));
        assert_eq!(sandbox.call(make, tree.join("out/a")).unwrap(), Ok(()));
        assert_eq!(sandbox.call(make, tree.join("other")).unwrap(), Err(EACCES));
        let remove = |path: PathBuf| errno(fs::remove_dir_all(path));
        assert_eq!(sandbox.call(remove, tree.join("out")).unwrap(), Err(EACCES));
    }

    #[test]
    fn a_grant_follows_a_link_that_the_host_changes() {
        tree!(tree, sandbox.allow_read(granted(&tree.join("current"))));
        symlink("readable", tree.join("current")).unwrap();
        assert_eq!(sandbox.call(read, tree.join("current/file")).unwrap().unwrap(), "readable");
        fs::remove_file(tree.join("current")).unwrap();
        symlink("secret", tree.join("current")).unwrap();
        assert_eq!(sandbox.call(read, tree.join("current/file")).unwrap().unwrap(), "secret");
        assert_eq!(sandbox.call(read, tree.join("readable/file")).unwrap(), Err(EACCES));
    }

    #[test]
    fn a_grant_does_not_follow_a_link_that_a_guest_has_made() {
        tree!(tree, sandbox.allow_read(granted(&tree.join("writable/in"))).allow_links());
        let plant = |path: PathBuf| errno(symlink("../secret", path));
        assert_eq!(sandbox.call(plant, tree.join("writable/in")).unwrap(), Ok(()));
        for _ in 0..2 {
            assert_eq!(sandbox.call(read, tree.join("writable/in/file")).unwrap(), Err(EACCES));
            sandbox.shutdown();
        }
    }

    #[test]
    fn a_guest_cannot_move_a_link_onto_a_grants_path() {
        tree!(tree, sandbox.allow_read(granted(&tree.join("writable/a/in"))));
        for (name, target) in [("a", "../../secret"), ("b", "../..")] {
            fs::create_dir(tree.join("writable").join(name)).unwrap();
            symlink(target, tree.join("writable").join(name).join("in")).unwrap();
        }
        let divert = |top: PathBuf| {
            let rename = |from, to| errno(fs::rename(top.join(from), top.join(to)));
            [rename("b/in", "a/in"), rename("a", "old"), rename("b", "a"), rename("b", "c")]
        };
        let results = sandbox.call(divert, tree.join("writable")).unwrap();
        assert_eq!(results, [Err(EPERM), Ok(()), Err(EPERM), Ok(())]);
        // The host's link was there at the start.
        assert_eq!(sandbox.call(read, tree.join("secret/file")).unwrap().unwrap(), "secret");
        assert_eq!(sandbox.call(read, tree.join("readable/file")).unwrap(), Err(EACCES));
    }
);
