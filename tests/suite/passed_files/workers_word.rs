//! A worker that gets round its supervisor gains nothing: the host and the broker check for themselves.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use sandgate::Handle;
use sandgate_core::guest::Guest;
use sandgate_core::os::syscall::MARK;
use sandgate_core::protocol::ToHost;

use super::*;

const BACKEND: Backend = Backend::Process;

/// Where a worker has its socket to the broker, if it has inherited no descriptor.
const BROKER: usize = 258;

/// Passes the turn as the worker's own loop would, but leaves the host's answer unserved.
fn post_by_hand(message: ToHost) {
    const HOSTS_TURN: u32 = 0;
    let mailbox = Guest::current().unwrap().mailbox;
    mailbox.post(message);
    mailbox.turn().store(HOSTS_TURN, SeqCst);
    let word = mailbox.turn().as_ptr() as usize;
    system_call(libc::SYS_futex, &[word, libc::FUTEX_WAKE as usize, 1]).unwrap();
    wait_until("the host answers", || mailbox.turn().load(SeqCst) & 1 != HOSTS_TURN);
}

/// Sends `request` with the descriptor at `enclosed`. Returns once there is an answer, unread.
fn send_to_broker(enclosed: usize, request: &[u8]) {
    let message =
        [[enclosed | 1 << 32, 0].map(usize::to_ne_bytes).as_flattened(), request].concat();
    let control = [20, (libc::SCM_RIGHTS as usize) << 32 | libc::SOL_SOCKET as usize, enclosed];
    let part = [message.as_ptr() as usize, message.len()];
    let mut header = [0, 0, part.as_ptr() as usize, 1, control.as_ptr() as usize, 24, 0];
    let marked = |number, header: &mut [usize; 7], flags: i32| {
        let args = [BROKER, header.as_mut_ptr() as usize, flags as usize, 0, 0, MARK as usize];
        system_call(number, &args).unwrap()
    };
    marked(libc::SYS_sendmsg, &mut header, 0);
    marked(libc::SYS_recvmsg, &mut [0; 7], libc::MSG_PEEK);
}

#[test]
fn a_worker_that_only_says_that_it_can_be_examined_is_discarded() {
    sandboxes!(SB);
    #[sandboxed(in = SB)]
    fn refuse(_file: &File) -> Result<Handle<()>, Fault> {
        post_by_hand(ToHost::ExportObject(0));
        post_by_hand(ToHost::Reply { len: 0 });
        loop {
            post_by_hand(ToHost::Descriptor(Some(0)));
        }
    }
    let (_scratch, path) = scratch_with_file();
    let fault = refuse(&File::open(path).unwrap()).unwrap_err();
    assert_mentions(fault, "cannot examine the worker: Permission denied");
}

#[test]
fn a_failed_look_before_a_loan_ends_the_call() {
    sandboxes!(SB);
    #[sandboxed(in = SB)]
    fn give(_file: File) {
        post_by_hand(ToHost::Reply { len: 0 });
        loop {
            post_by_hand(ToHost::Descriptor(Some(0)));
        }
    }
    #[sandboxed(in = SB)]
    fn lend(_file: &File) -> Result<(), Fault> {
        Ok(())
    }
    let (_scratch, path) = scratch_with_file();
    give(File::open(&path).unwrap());
    assert_mentions(lend(&File::open(path).unwrap()).unwrap_err(), "cannot examine the worker");
}

#[test]
fn a_lent_file_cannot_wait_in_the_brokers_answer() {
    sandboxes!(SB);
    #[sandboxed(in = SB)]
    fn park(file: &File) -> Result<Handle<()>, Fault> {
        let open = [libc::SYS_openat as usize, libc::AT_FDCWD as usize, 1, 0, 0, 0];
        let path = format!("/dev/fd/{}\0", number(file));
        let request = [open.map(usize::to_ne_bytes).as_flattened(), path.as_bytes()].concat();
        send_to_broker(number(file), &request);
        Ok(Handle::new(()))
    }
    let (_scratch, path) = scratch_with_file();
    assert_mentions(park(&File::open(path).unwrap()).unwrap_err(), "may still hold");
}

#[test]
fn a_hidden_descriptor_does_not_reach_the_host() {
    sandboxes!(SB);
    #[sandboxed(in = SB)]
    fn offer(offered: usize) -> Result<File, Fault> {
        post_by_hand(ToHost::ExportDescriptor(0));
        send_to_broker(offered, &[]);
        post_by_hand(ToHost::Descriptor(Some(0)));
        panic!("the host has taken it")
    }
    assert_mentions(offer(0).unwrap_err(), "the host has taken it");
    // Also in the workers of a template, whose sockets the host makes.
    for hidden in (BROKER - 2..BROKER + 2).cycle().take(12) {
        assert_mentions(offer(hidden).unwrap_err(), "not one that the guest may hand out");
    }
}

#[test]
fn a_worker_cannot_be_dumped_once_it_has_been_examined() {
    sandboxes!(SB);
    #[sandboxed(in = SB)]
    fn id(_file: &File) -> u32 {
        std::process::id()
    }
    let (_scratch, path) = scratch_with_file();
    let link = format!("/proc/{}/fd/0", id(&File::open(path).unwrap()));
    // The kernel then asks for a capability, which this thread gives up.
    let read = thread::spawn(move || {
        let header = [0x2008_0522u32, 0];
        system_call(libc::SYS_capset, &[header.as_ptr() as usize, [0u32; 6].as_ptr() as usize])
            .unwrap();
        errno(fs::read_link(link))
    });
    assert_eq!(read.join().unwrap(), Some(libc::EACCES));
}
