//! Descriptors that a guest returns.

use std::io::{Read, Seek, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use sandgate::{Dir, Handle};
use sandgate_core::guest::Guest;
use sandgate_core::protocol::ToHost;

use super::*;

fn memory_file(text: &str) -> File {
    let number = system_call(libc::SYS_memfd_create, &[c"made".as_ptr() as usize, 0]).unwrap();
    // SAFETY: the descriptor is new.
    let mut file = unsafe { File::from_raw_fd(number as RawFd) };
    file.write_all(text.as_bytes()).and_then(|()| file.rewind()).unwrap();
    file
}

fn export(number: RawFd) {
    Guest::current().unwrap().ask(ToHost::ExportDescriptor(number));
}

both_backends!(
    #[test]
    fn descriptors_come_back_inside_options_results_and_tuples() {
        sandboxes!(SB);
        type Made = (u8, File, Option<OwnedFd>, Handle<UnixStream>, Option<File>);
        #[sandboxed(in = SB)]
        fn make(text: &str) -> io::Result<Made> {
            let (mut kept, returned) = UnixStream::pair()?;
            kept.write_all(b"x")?;
            Ok((7, memory_file(text), Some(returned.into()), Handle::new(kept), None))
        }
        let (seven, file, socket, _kept, none) = make(TEXT).unwrap();
        assert_eq!((seven, none.is_none()), (7, true));
        let flags = system_call(libc::SYS_fcntl, &[number(&file), libc::F_GETFD as usize]);
        assert_eq!(flags, Ok(libc::FD_CLOEXEC as usize));
        assert_eq!(io::read_to_string(file).unwrap(), TEXT);
        assert_eq!(UnixStream::from(socket.unwrap()).read(&mut [0; 2]).unwrap(), 1);
        assert_eq!(open_numbers(&SB).len(), 1);
    }

    #[test]
    fn what_was_passed_can_be_returned() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn back(socket: OwnedFd, lent: &File, dir: &Dir) -> io::Result<(OwnedFd, File, File)> {
            Ok((socket, lent.try_clone()?, File::open(dir.path().join("file"))?))
        }
        let ((scratch, path), (ours, theirs)) = (scratch_with_file(), UnixStream::pair().unwrap());
        let (file, dir) = (File::open(path).unwrap(), Dir::read_only(&*scratch).unwrap());
        assert!(survives(&SB, || {
            let (socket, copy, opened) = back(theirs.into(), &file, &dir).unwrap();
            UnixStream::from(socket).write_all(TEXT.as_bytes()).unwrap();
            let texts =
                [io::read_to_string(ours), io::read_to_string(copy), io::read_to_string(opened)];
            assert_eq!(texts.map(Result::unwrap), [TEXT; 3]);
        }));
    }

    #[test]
    fn only_the_guests_own_descriptors_come_back() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn claim(number: RawFd) -> Result<File, Fault> {
            export(number);
            forge(vec![1])
        }
        let (_scratch, path) = scratch_with_file();
        let hosts = File::open(path).unwrap();
        for number in [hosts.as_raw_fd(), -1, 1, 2, 255, 256, 257, 258, 259, i32::MAX] {
            assert_mentions(claim(number).unwrap_err(), "not one that the guest may hand out");
        }
    }

    #[test]
    fn a_bad_reply_leaves_no_descriptor_in_the_host() {
        alone!();
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn reply(exported: usize, payload: Option<Vec<u8>>) -> Result<(File, bool), Fault> {
            let file = ManuallyDrop::new(memory_file(TEXT));
            (0..exported).for_each(|_| export(file.as_raw_fd()));
            forge(payload.expect("it crashes"))
        }
        let round = || {
            assert_eq!(kind_of(reply(3, None)), FaultKind::Panic);
            assert_eq!(kind_of(reply(usize::MAX, None)), FaultKind::TooLarge);
            assert_mentions(reply(0, Some(vec![1, 1])).unwrap_err(), "a descriptor is missing");
            assert_mentions(reply(2, Some(vec![1, 1])).unwrap_err(), "the reply does not hold");
            assert_eq!(kind_of(reply(1, Some(vec![1, 9]))), FaultKind::BadReply);
            SB.shutdown();
        };
        round();
        let before = Usage::now();
        round();
        before.assert_no_growth();
    }
);
