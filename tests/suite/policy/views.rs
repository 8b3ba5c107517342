//! What a guest sees of itself: its working directory, and its part of `/proc`.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::{env, io, thread};

use libc::{EACCES, ENOENT};

use super::errno;
use super::tree::*;
use crate::harness::*;
use crate::probes::*;

fn enter(path: PathBuf) -> Result<PathBuf, i32> {
    errno(env::set_current_dir(path).and_then(|()| env::current_dir()))
}

both_backends!(
    #[test]
    fn a_guest_has_a_working_directory_of_its_own() {
        tree!(tree, sandbox);
        let (start, top) = (env::current_dir().unwrap(), tree.canonicalize().unwrap());
        assert_eq!(sandbox.call(enter, top.join("readable")).unwrap(), Ok(top.join("readable")));
        assert_eq!(sandbox.call(read, "file".into()).unwrap().unwrap(), "readable");
        assert_eq!(sandbox.call(enter, "../secret".into()).unwrap(), Err(EACCES));
        assert_eq!(sandbox.call(enter, "..".into()).unwrap(), Ok(top));
        assert_eq!(sandbox.call(read, "secret/file".into()).unwrap(), Err(EACCES));
        assert_eq!(sandbox.call(write, "new".into()).unwrap(), Err(EACCES));
        assert_eq!(env::current_dir().unwrap(), start);
        crash(sandbox);
        assert_eq!(sandbox.call(enter, ".".into()).unwrap(), Ok(start));
    }

    #[test]
    fn a_directory_that_is_moved_out_of_a_grant_is_out_of_it() {
        tree!(tree, sandbox);
        sandbox.call(enter, tree.join("writable")).unwrap().unwrap();
        fs::rename(tree.join("writable"), tree.join("taken")).unwrap();
        assert_eq!(sandbox.call(read, "file".into()).unwrap(), Err(EACCES));
    }

    #[test]
    fn its_descriptors_have_links() {
        sandboxes!(SB);
        let through_links = |()| {
            let (reader, writer) = io::pipe().unwrap();
            write(format!("/dev/fd/{}", writer.as_raw_fd()).into()).unwrap();
            drop(writer);
            let zero = File::open("/dev/zero").unwrap();
            (
                io::read_to_string(reader).unwrap(),
                fs::read_link(format!("/proc/self/fd/{}", zero.as_raw_fd())).unwrap(),
                errno(fs::write("/dev/stderr", "")),
                read("/dev/stderr".into()),
                read("/dev/fd/200".into()),
            )
        };
        let expected = ("changed".into(), "/dev/zero".into(), Ok(()), Err(EACCES), Err(ENOENT));
        assert_eq!(SB.call(through_links, ()).unwrap(), expected);
    }

    #[test]
    fn its_mappings_are_listed_without_the_hosts() {
        sandboxes!(SB);
        let list = |()| (map(PAGE, 0).unwrap(), read("/proc/self/maps".into()).unwrap());
        let hosts = map(PAGE, 0).unwrap();
        let (own, text) = SB.call(list, ()).unwrap();
        let has = |address: usize| {
            text.lines().any(|line| {
                let mut ends = line.split(['-', ' ']).map(|it| usize::from_str_radix(it, 16));
                (ends.next().unwrap().unwrap()..ends.next().unwrap().unwrap()).contains(&address)
            })
        };
        assert!(has(own) && !has(hosts), "{own:x} {hosts:x}\n{text}");
        assert_eq!(SB.call(read, "/proc/self/environ".into()).unwrap(), Err(ENOENT));
        assert_eq!(SB.refusals()[0].path(), Some("/proc/self/environ".as_ref()));
    }

    #[test]
    fn it_counts_processors_and_finds_its_program_as_outside() {
        sandboxes!(SB);
        let facts = |()| (thread::available_parallelism().unwrap(), env::current_exe().unwrap());
        assert_eq!(SB.call(facts, ()).unwrap(), facts(()));
        assert!(SB.refusals().is_empty(), "{:?}", SB.refusals());
    }

    #[test]
    fn the_link_to_a_deleted_file_says_so() {
        tree!(tree, sandbox);
        let link_after_removal = |path: PathBuf| {
            let file = File::create(&path).unwrap();
            fs::remove_file(path).unwrap();
            fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap()
        };
        let path = tree.join("writable/new");
        assert_eq!(
            sandbox.call(link_after_removal, path.clone()).unwrap(),
            link_after_removal(path)
        );
    }

    #[test]
    fn the_lists_of_mappings_that_it_keeps_open_are_bounded() {
        sandboxes!(SB);
        let hoard = |()| {
            for index in 0..3600 {
                map(PAGE, [libc::PROT_NONE, libc::PROT_READ][index % 2]).unwrap();
            }
            let mut kept = Vec::new();
            let open = || errno(File::open("/proc/self/maps"));
            let error = (0..128).find_map(|_| open().map(|list| kept.push(list)).err());
            drop(kept);
            (error, open().map(drop))
        };
        assert_eq!(SB.call(hoard, ()).unwrap(), (Some(libc::ENOMEM), Ok(())));
    }
);
