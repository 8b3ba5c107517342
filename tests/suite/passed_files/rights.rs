//! What a guest can and cannot do with a descriptor that it is passed.

use std::io::{Read, Seek, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::Mutex;
use std::time::SystemTime;

use sandgate::Dir;

use sandgate_core::os::opening::open_name;

use super::*;

both_backends!(
    #[test]
    fn ordinary_code_works_on_a_lent_file_and_shares_its_offset() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn exercise(mut file: &File) -> io::Result<String> {
            let mut seen = [0; 8];
            file.read_exact(&mut seen[..2])?;
            file.read_exact_at(&mut seen[2..4], 8)?;
            file.try_clone()?.read_exact(&mut seen[4..6])?;
            let mapped = map_file(file, libc::PROT_READ, libc::MAP_SHARED).unwrap();
            // SAFETY: the page has just been mapped, and the file has a first byte.
            seen[6] = unsafe { *(mapped as *const u8) };
            system_call(libc::SYS_munmap, &[mapped, PAGE]).unwrap();
            seen[7] = fs::read(format!("/dev/fd/{}", number(file)))?[1];
            let mut polled =
                libc::pollfd { fd: file.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: there is one record.
            assert_eq!(unsafe { libc::poll(&mut polled, 1, 0) }, 1);
            assert_eq!((file.metadata()?.len(), file.stream_position()?), (10, 5));
            Ok(String::from_utf8_lossy(&seen).into())
        }
        let (_scratch, path) = scratch_with_file();
        let mut file = File::open(path).unwrap();
        file.read_exact(&mut [0]).unwrap();
        assert!(survives(&SB, || assert_eq!(exercise(&file).unwrap(), "12893401")));
        assert_eq!(io::read_to_string(file).unwrap(), "56789");
        assert_eq!(open_numbers(&SB), []);
    }

    #[test]
    fn c_may_close_a_lent_descriptor_and_use_its_number_again() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn first_byte(file: BorrowedFd<'_>) -> (i32, RawFd) {
            // SAFETY: the stream is used only until it is closed, and the descriptor not after that.
            let byte = unsafe {
                let stream = libc::fdopen(file.as_raw_fd(), c"r".as_ptr());
                (libc::fgetc(stream), libc::fclose(stream)).0
            };
            (byte, std::os::fd::IntoRawFd::into_raw_fd(File::open("/dev/zero").unwrap()))
        }
        let (_scratch, path) = scratch_with_file();
        assert_eq!(first_byte(File::open(path).unwrap().as_fd()), (b'0'.into(), 3));
        assert_eq!(open_numbers(&SB), [3]);
    }

    #[test]
    fn a_file_that_is_lent_for_reading_cannot_be_changed() {
        sandboxes!(SB.allow_links());
        #[sandboxed(in = SB)]
        fn attempts(mut file: &File, into: &Dir) -> Vec<Option<i32>> {
            let links = ["/proc/self/fd", "/dev/fd"].map(|it| format!("{it}/{}", number(file)));
            let (from, to) = (c_path(links[0].as_ref()), c_path(&into.path().join("link")));
            let (cwd, follow) = (libc::AT_FDCWD as usize, libc::AT_SYMLINK_FOLLOW as usize);
            let link = [cwd, from.as_ptr() as usize, cwd, to.as_ptr() as usize, follow];
            vec![
                errno(file.write(b"x")),
                errno(file.set_len(0)),
                errno(file.set_permissions(fs::Permissions::from_mode(0o777))),
                errno(file.set_modified(SystemTime::UNIX_EPOCH)),
                errno(File::options().write(true).open(&links[0])),
                errno(File::options().read(true).custom_flags(libc::O_TRUNC).open(&links[1])),
                errno(File::open(fs::read_link(&links[0]).unwrap())),
                map_file(file, libc::PROT_WRITE, libc::MAP_SHARED).err(),
                system_call(libc::SYS_linkat, &link).err(),
            ]
        }
        let ((_scratch, path), other) = (scratch_with_file(), Scratch::new());
        let facts = || path.metadata().map(|it| (it.mode(), it.mtime(), it.nlink())).unwrap();
        let before = facts();
        let found = attempts(&File::open(&path).unwrap(), &Dir::writable(&*other).unwrap());
        assert_eq!(found[..2], [Some(libc::EBADF), Some(libc::EINVAL)]);
        assert_eq!(found[2..], [Some(libc::EACCES); 7]);
        assert_eq!((facts(), fs::read_to_string(&path).unwrap()), (before, TEXT.into()));
    }

    #[test]
    fn a_file_that_is_lent_for_writing_cannot_be_read() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn attempts(file: &mut File) -> [Option<i32>; 3] {
            let reopened = File::open(format!("/dev/fd/{}", number(file)));
            [errno(file.write_all(b"ab")), errno(file.read(&mut [0])), errno(reopened)]
        }
        let (_scratch, path) = scratch_with_file();
        let mut file = File::options().write(true).open(&path).unwrap();
        assert_eq!(attempts(&mut file), [None, Some(libc::EBADF), Some(libc::EACCES)]);
        assert_eq!(fs::read_to_string(path).unwrap(), "ab23456789");
    }

    #[test]
    fn a_directorys_descriptor_leads_to_no_file() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn attempts(directory: &File) -> [Option<i32>; 5] {
            let link = format!("/proc/self/fd/{}", number(directory));
            system_call(libc::SYS_fchdir, &[number(directory)]).unwrap();
            [
                open_at(directory, "file", libc::O_RDONLY).err(),
                open_at(directory, "new", libc::O_CREAT | libc::O_WRONLY).err(),
                open_at(directory, "file", libc::O_PATH).err(),
                errno(File::open(format!("{link}/file"))),
                errno(File::open("file")),
            ]
        }
        #[sandboxed(in = SB)]
        fn reopen(file: &File) -> Option<i32> {
            errno(File::open(format!("/dev/fd/{}", number(file))))
        }
        let (scratch, path) = scratch_with_file();
        let name = |path: &Path| File::from(open_name(path, 0).unwrap());
        for directory in [File::open(&*scratch).unwrap(), name(&scratch)] {
            assert_eq!(attempts(&directory), [Some(libc::EACCES); 5]);
        }
        assert_eq!(reopen(&name(&path)), Some(libc::EACCES));
    }

    #[test]
    fn a_socket_works_without_the_network_and_reaches_only_its_peer() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn shout(socket: BorrowedFd<'_>) -> io::Result<()> {
            let mut socket = TcpStream::from(socket.try_clone_to_owned()?);
            let text = io::read_to_string(&socket)?;
            socket.write_all(text.to_uppercase().as_bytes())?;
            socket.shutdown(Shutdown::Write)
        }
        #[sandboxed(in = SB)]
        fn reach(socket: OwnedFd, port: u16) -> [Option<i32>; 2] {
            let (socket, to) = (UdpSocket::from(socket), (Ipv4Addr::LOCALHOST, port));
            [errno(socket.send_to(b"x", to)), errno(socket.connect(to))]
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, _) = listener.accept().unwrap();
        client.write_all(b"hello").and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
        assert!(survives(&SB, || shout(server.as_fd()).unwrap()));
        assert_eq!(io::read_to_string(client).unwrap(), "HELLO");

        let [passed, other] = [(); 2].map(|()| UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let port = other.local_addr().unwrap().port();
        assert_eq!(reach(passed.into(), port), [Some(libc::EACCES); 2]);
    }

    #[test]
    fn a_sandbox_with_the_network_is_refused_a_local_datagram_socket() {
        sandboxes!(SB.allow_network());
        #[sandboxed(in = SB)]
        fn take(_socket: BorrowedFd<'_>) -> Result<(), Fault> {
            Ok(())
        }
        let (datagrams, stream) = (UnixDatagram::pair().unwrap(), UnixStream::pair().unwrap());
        assert!(survives(&SB, || {
            assert_mentions(take(datagrams.0.as_fd()).unwrap_err(), "datagram socket");
            take(stream.0.as_fd()).unwrap();
        }));
    }

    #[test]
    fn a_descriptor_that_arrives_on_a_lent_socket_is_not_left_in_the_host() {
        alone!();
        sandboxes!(SB);
        #[sandboxed(in = SB, on_fault = panic)]
        fn receive(socket: BorrowedFd<'_>) -> Answer {
            let (mut byte, mut control) = (0u8, [0usize; 8]);
            let part = [&raw mut byte as usize, 1];
            let mut header =
                [0, 0, part.as_ptr() as usize, 1, control.as_mut_ptr() as usize, 64, 0];
            system_call(libc::SYS_recvmsg, &[number(&socket), header.as_mut_ptr() as usize, 0])
        }
        let ((ours, theirs), (reader, writer)) =
            (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
        send_descriptor(&ours, &writer).unwrap();
        drop(writer);
        assert_eq!(receive(theirs.as_fd()), Ok(1));
        SB.shutdown();
        reader.set_nonblocking(true).unwrap();
        assert_eq!((&reader).read(&mut [0]).unwrap(), 0);
    }

    #[test]
    fn an_owned_file_is_the_guests_to_keep() {
        sandboxes!(SB);
        static KEPT: Mutex<Option<File>> = Mutex::new(None);
        #[sandboxed(in = SB)]
        fn keep(file: File) {
            *KEPT.lock().unwrap() = Some(file);
        }
        #[sandboxed(in = SB)]
        fn append(mut from: &File) -> io::Result<u64> {
            io::copy(&mut from, KEPT.lock().unwrap().as_mut().unwrap())
        }
        let (reader, writer) = io::pipe().unwrap();
        keep(OwnedFd::from(writer).into());
        let (_scratch, path) = scratch_with_file();
        for _ in 0..2 {
            assert_eq!(append(&File::open(&path).unwrap()).unwrap(), 10);
        }
        SB.shutdown();
        assert_eq!(io::read_to_string(reader).unwrap(), TEXT.repeat(2));
    }

    #[test]
    fn lending_a_file_keeps_the_hosts_locks_on_it() {
        alone!();
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn size(file: &File) -> io::Result<u64> {
            Ok(file.try_clone()?.metadata()?.len())
        }
        #[cfg(feature = "async")]
        #[sandboxed(in = SB)]
        async fn size_later(file: &File) -> io::Result<u64> {
            Ok(file.metadata()?.len())
        }
        for command in [libc::F_SETLK, libc::F_OFD_SETLK] {
            let (_scratch, path) = scratch_with_file();
            let (file, rival) = (open_for_both(&path), open_for_both(&path));
            set_lock(&file, command, libc::F_WRLCK).unwrap();
            assert_eq!(size(&file).unwrap(), 10);
            #[cfg(feature = "async")]
            assert_eq!(routes::run(size_later(&file)).unwrap(), 10);
            SB.shutdown();
            assert_eq!(set_lock(&rival, libc::F_OFD_SETLK, libc::F_WRLCK), Err(libc::EAGAIN));
        }
    }

    #[test]
    fn a_guest_with_no_free_number_says_so() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn take(_file: &File) -> Result<(), Fault> {
            Ok(())
        }
        SB.call(|()| while system_call(libc::SYS_dup, &[0]).is_ok() {}, ()).unwrap();
        let (_scratch, path) = scratch_with_file();
        let file = File::open(path).unwrap();
        assert_mentions(take(&file).unwrap_err(), "too many open");
        take(&file).unwrap();
    }
);

#[test]
fn under_mpk_a_file_that_was_passed_for_writing_never_becomes_code() {
    const BACKEND: Backend = Backend::Mpk;
    sandboxes!(SB);
    fn as_code(file: &File) -> Option<i32> {
        map_file(file, libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE).err()
    }
    #[sandboxed(in = SB)]
    fn of_file(file: &File) -> Option<i32> {
        as_code(file)
    }
    #[sandboxed(in = SB)]
    fn of_dir(dir: &Dir) -> Option<i32> {
        as_code(&File::open(dir.path().join("file")).unwrap())
    }
    let (scratch, path) = scratch_with_file();
    assert_eq!(of_file(&open_for_both(&path)), Some(libc::EACCES));
    assert_eq!(of_dir(&Dir::writable(&*scratch).unwrap()), Some(libc::EACCES));
    assert_eq!(of_dir(&Dir::read_only(&*scratch).unwrap()), None);
}

/// Its `sendmsg` could connect one, with `MSG_FASTOPEN`.
#[cfg(feature = "ipc-channel")]
#[test]
fn a_sandbox_with_ipc_channel_is_refused_a_tcp_socket_without_a_peer() {
    const BACKEND: Backend = Backend::Process;
    sandboxes!(SB.transport(sandgate::Transport::IpcChannel));
    #[sandboxed(in = SB)]
    fn take(_socket: BorrowedFd<'_>) -> Result<(), Fault> {
        Ok(())
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    take(TcpStream::connect(listener.local_addr().unwrap()).unwrap().as_fd()).unwrap();
    assert_mentions(take(listener.as_fd()).unwrap_err(), "not connected");
}
