//! Each guest's own `/tmp`, on a tmpfs and in the sampled directory that stands in for one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, mem, process, thread};

use sandgate_core::os::tmpfs;

use crate::harness::*;
use crate::probes::{granted, leaked, system_call};

const SIZE: usize = 1 << 20;
/// What Docker's default profile refuses, of what a tmpfs takes.
const MOUNTING: [i64; 3] = [libc::SYS_unshare, libc::SYS_setns, libc::SYS_fsopen];

/// Runs the rest of the test twice, the second time where nothing can be mounted.
macro_rules! on_each_storage {
    () => {
        needs_backend!();
        match child_case().as_deref() {
            None => {
                return for case in ["usual", "sampled"] {
                    Child::this_test().case(case).run().assert_passed();
                };
            }
            Some("sampled") => refuse(&MOUNTING, libc::EPERM),
            Some(_) => {}
        }
    };
}

fn listing(sandbox: &'static Sandbox) -> Vec<PathBuf> {
    let list = |()| fs::read_dir("/tmp").unwrap().map(|entry| entry.unwrap().path()).collect();
    sandbox.call(list, ()).unwrap()
}

fn write_in(sandbox: &'static Sandbox, path: impl AsRef<Path>) {
    sandbox.call(|path| fs::write(path, "guest").unwrap(), path.as_ref().to_owned()).unwrap();
}

fn is_sampled(sandbox: &'static Sandbox) -> bool {
    sandbox.report().to_string().contains("its size is sampled")
}

/// A name that no other test's guest uses.
fn unique_name() -> String {
    format!("sandgate-marker-{}", process::id())
}

/// The private directory in which the host finds a guest's file of this name.
fn storage_holding(name: &str) -> Option<PathBuf> {
    let entries = fs::read_dir("/tmp").unwrap().map(|entry| entry.unwrap().path());
    entries.into_iter().find(|path| path.join("tmp").join(name).exists())
}

/// Makes a file of a quarter of the bound, and keeps it in one of the ways that there are.
fn keep_a_file(way: u8, index: usize) -> io::Result<()> {
    let path = format!("/tmp/{index}");
    let mut options = File::options();
    let mut file = match way {
        b't' => options.write(true).custom_flags(libc::O_TMPFILE).open("/tmp")?,
        _ => options.write(true).create(true).open(&path)?,
    };
    file.write_all(&[1; SIZE / 4])?;
    match way {
        b'n' => {}
        b't' => mem::forget(file),
        b'u' => fs::remove_file(&path).map(|()| mem::forget(file))?,
        b'r' => {
            mem::forget(File::open(&path)?);
            File::create("/tmp/empty").and_then(|_| fs::rename("/tmp/empty", &path))?;
        }
        _ => {
            let (file, flags) = (File::open(&path)?, libc::MAP_PRIVATE as usize);
            let args = [0, 1, libc::PROT_READ as usize, flags, file.as_raw_fd() as usize];
            system_call(libc::SYS_mmap, &args).unwrap();
            fs::remove_file(&path)?;
        }
    }
    Ok(())
}

both_backends!(
    #[test]
    fn tmpfile_mkstemp_and_tmpdir_reach_it() {
        on_each_storage!();
        sandboxes!(SB.temp_dir(SIZE));
        assert_eq!(listing(&SB), [""; 0].map(PathBuf::from));
        let body = |()| {
            let mut template = *b"/tmp/file-XXXXXX\0";
            // SAFETY: the template is writable and ends in a zero. Each result is checked, and is
            // then used by nothing else.
            unsafe {
                let stream = libc::tmpfile();
                assert!(!stream.is_null() && libc::fputs(c"a".as_ptr(), stream) >= 0);
                assert_eq!(libc::fclose(stream), 0);
                let number = libc::mkstemp(template.as_mut_ptr().cast());
                assert!(number >= 0);
                File::from_raw_fd(number).write_all(b"b").unwrap();
            }
            let made = Path::new(str::from_utf8(&template[..16]).unwrap());
            let renamed = Path::new(&env::var("TMPDIR").unwrap()).join("a/b");
            fs::create_dir("/tmp/a").and_then(|()| fs::rename(made, &renamed)).unwrap();
            (fs::canonicalize(&renamed).unwrap(), fs::read(renamed).unwrap())
        };
        assert_eq!(SB.call(body, ()).unwrap(), ("/tmp/a/b".into(), b"b".to_vec()));
        assert_eq!(SB.refusals(), []);
        let can_mount = tmpfs::user_namespace()
            .is_ok_and(|namespace| tmpfs::detached(1, 1, Some(namespace.as_fd())).is_ok());
        assert!(!(can_mount && is_sampled(&SB)));
        assert!(is_sampled(&SB) || child_case().unwrap() != "sampled");
    }

    #[test]
    fn its_bytes_are_bounded_however_the_files_are_kept() {
        on_each_storage!();
        sandboxes!(SB.temp_dir(SIZE).timeout(Duration::from_secs(60)));
        // Named, made by O_TMPFILE, unlinked, replaced by a rename, and only mapped.
        for way in *b"nturm" {
            let fill = |way| match (0..8).try_for_each(|index| keep_a_file(way, index)) {
                Err(error) => error.raw_os_error(),
                Ok(()) => loop {
                    thread::sleep(Duration::from_secs(1));
                },
            };
            match SB.call(fill, way) {
                Ok(errno) => assert_eq!((errno, is_sampled(&SB)), (Some(libc::ENOSPC), false)),
                Err(fault) => {
                    assert_eq!(fault.kind(), FaultKind::OutOfMemory, "{}: {fault}", way as char);
                    assert!(is_sampled(&SB));
                    assert_mentions(fault, "temp_dir");
                }
            }
            SB.reset();
        }
    }

    #[test]
    fn room_comes_back_when_files_go() {
        on_each_storage!();
        sandboxes!(SB.temp_dir(SIZE));
        let churn = |()| {
            for _ in 0..600 {
                let mut file = File::create("/tmp/a").unwrap();
                fs::remove_file("/tmp/a").and_then(|()| file.write_all(&[1; SIZE / 2])).unwrap();
            }
        };
        SB.call(churn, ()).unwrap();
    }

    #[test]
    fn its_number_of_files_is_bounded() {
        on_each_storage!();
        sandboxes!(SB.temp_dir(SIZE));
        let fill = |()| {
            let make = |index: usize| match index % 2 {
                0 => fs::create_dir(format!("/tmp/{index}")),
                _ => fs::write(format!("/tmp/{index}"), ""),
            };
            (0..1000).find_map(|index| Some((index, make(index).err()?.raw_os_error()?)))
        };
        assert_eq!(SB.call(fill, ()).unwrap(), Some((256, libc::ENOSPC)));
    }

    #[test]
    fn no_other_guest_sees_it() {
        on_each_storage!();
        sandboxes!(SB.temp_dir(SIZE), OTHER.temp_dir(SIZE), REAL.allow_write(&["/tmp"]));
        let name = unique_name();
        let path = Path::new("/tmp").join(&name);
        write_in(&SB, &path);
        assert!(listing(&OTHER).is_empty() && !path.exists());
        assert!(!listing(&REAL).contains(&path));
        if let Some(storage) = storage_holding(&name) {
            let reach = |(storage, name): (PathBuf, String)| {
                fs::read(storage.join("tmp").join(name)).is_ok()
                    || fs::read_dir(&storage).is_ok()
                    || fs::rename(&storage, storage.with_file_name("sandgate-stolen")).is_ok()
            };
            assert!(!REAL.call(reach, (storage, name)).unwrap());
        }
    }

    #[test]
    fn its_parent_is_the_real_root() {
        on_each_storage!();
        sandboxes!(SB.temp_dir(SIZE));
        let climb = |()| {
            assert!(fs::write("/tmp/../escaped", "").is_err());
            assert!(fs::read("/tmp/../etc/passwd").is_err());
            fs::write("/tmp/../tmp/a", "").unwrap();
            fs::metadata("/tmp/../usr/lib").unwrap().is_dir()
        };
        assert!(SB.call(climb, ()).unwrap());
        assert_eq!(listing(&SB), [Path::new("/tmp/a")]);
    }

    #[test]
    fn it_goes_with_the_guest() {
        on_each_storage!();
        sandboxes!(SB.temp_dir(SIZE));
        let name = unique_name();
        let use_and = |end: &dyn Fn()| {
            write_in(&SB, Path::new("/tmp").join(&name));
            assert_eq!(listing(&SB).len(), 1);
            assert_eq!(storage_holding(&name).is_some(), is_sampled(&SB));
            end();
            wait_until("the storage is gone", || storage_holding(&name).is_none());
            assert!(listing(&SB).is_empty());
        };
        use_and(&|| crash(&SB));
        use_and(&|| SB.reset());
        use_and(&|| SB.shutdown());
    }

    #[test]
    fn it_goes_when_the_host_is_killed() {
        needs_backend!();
        let Some(name) = child_case() else {
            let name = format!("{}-{BACKEND}", unique_name());
            let child = Child::this_test().case(&name).spawn();
            child.wait_for_stdout("written");
            let storage = storage_holding(&name).unwrap();
            drop(child);
            return wait_until("the storage is gone", || !storage.exists());
        };
        refuse(&MOUNTING, libc::EPERM);
        sandboxes!(SB.temp_dir(SIZE));
        write_in(&SB, Path::new("/tmp").join(name));
        println!("written");
        thread::sleep(Duration::from_secs(240));
    }

    #[test]
    fn a_filter_that_kills_for_mounting_spares_the_host() {
        alone!();
        punish(&MOUNTING);
        sandboxes!(SB.temp_dir(SIZE));
        write_in(&SB, "/tmp/a");
        assert!(is_sampled(&SB));
    }

    #[test]
    fn a_path_that_is_granted_by_name_stays_the_real_one() {
        alone!("TMPDIR" = "/tmp");
        let (scratch, hidden) = (Scratch::new(), Scratch::new());
        let sandbox = Sandbox::named("both").backend(BACKEND).temp_dir(SIZE);
        let sandbox = leaked(sandbox.allow_write(granted(&scratch)));
        lease!(*sandbox);
        write_in(sandbox, scratch.join("a"));
        assert_eq!(fs::read(scratch.join("a")).unwrap(), b"guest");
        assert!(!sandbox.call(|path| path.exists(), hidden.to_owned()).unwrap());
    }

    #[test]
    fn a_granted_path_that_is_missing_is_made_in_the_real_one() {
        let path = Path::new("/tmp").join(format!("{}-{BACKEND}-granted", unique_name()));
        let sandbox = Sandbox::named("missing").backend(BACKEND).temp_dir(SIZE);
        let sandbox = leaked(sandbox.allow_write(granted(&path)));
        lease!(*sandbox);
        write_in(sandbox, &path);
        let written = fs::read(&path);
        fs::remove_file(&path).unwrap();
        assert_eq!(written.unwrap(), b"guest");
        assert!(listing(sandbox).is_empty());
    }

    #[test]
    fn no_hard_link_leads_in_or_out() {
        on_each_storage!();
        let scratch = Scratch::new();
        let sandbox = Sandbox::named("links").backend(BACKEND).temp_dir(SIZE).allow_links();
        let sandbox = leaked(sandbox.allow_write(granted(&scratch)));
        lease!(*sandbox);
        let link = |real: PathBuf| {
            [(&*real, Path::new("/tmp")), (Path::new("/tmp"), &*real)].map(|(from, to)| {
                fs::write(from.join("file"), "").unwrap();
                fs::hard_link(from.join("file"), to.join("link")).map_err(|it| it.raw_os_error())
            })
        };
        assert_eq!(sandbox.call(link, scratch.to_owned()).unwrap(), [Err(Some(libc::EXDEV)); 2]);
    }
);
