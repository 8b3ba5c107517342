//! A worker's way to its host, and its entry into core's call loop.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU32;
use std::time::Instant;

use nix::sys::socket::MsgFlags;
use sandgate_core::guest::{self, HostLink, SharedExchange};
use sandgate_core::os::coverage;
use sandgate_core::os::mapping::{Mapping, page_size};
use sandgate_core::protocol::{Mailbox, ToGuest, ToHost};

use super::hidden::Hidden;
use super::state::WORKER;
use super::{descriptors, output, template};
use crate::coverage::hand_in;
use crate::sys;
use crate::transport::ipc::IpcChannel;
use crate::transport::turn;
use crate::transport::waiting::Waiting;

thread_local! {
    /// The mailbox that came from the host. Only `start` sets it.
    pub(super) static MAILBOX: Cell<Option<&'static Mailbox>> = const { Cell::new(None) };
    pub(super) static CHANNEL: Cell<Option<&'static IpcChannel>> = const { Cell::new(None) };
    /// How the host has said to wait after this turn, and when the turn began if it wants to know.
    static THIS_TURN: Cell<(Waiting, Option<Instant>)> = const { Cell::new((Waiting::Sleep, None)) };
}

pub(super) fn serve_calls() -> ! {
    let mailbox = MAILBOX.get().expect("the mailbox is mapped first");
    // What it has inherited was counted elsewhere.
    coverage::clear();
    // SAFETY: the mailbox came from the host, through a server that has checked that both run the
    // same image.
    unsafe {
        match coverage::is_on() {
            true => guest::run_call_loop::<WorkerLink<true>>(mailbox),
            false => guest::run_call_loop::<WorkerLink<false>>(mailbox),
        }
    }
}

struct WorkerLink<const IS_INSTRUMENTED: bool>;

impl<const IS_INSTRUMENTED: bool> HostLink for WorkerLink<IS_INSTRUMENTED> {
    #[inline]
    fn exchange(mailbox: &Mailbox) {
        output::flush_copies();
        if IS_INSTRUMENTED {
            hand_in();
        }
        loop {
            match CHANNEL.get() {
                Some(channel) => exchange_through(channel, mailbox).unwrap_or_else(|| Self::quit()),
                None => exchange_turns(mailbox.turn()),
            }
            let answer = match mailbox.message_from_host() {
                Some(ToGuest::Map { size, writable }) => {
                    ToHost::Mapped(map(with_guard(size), writable))
                }
                Some(ToGuest::Unmap { address, size }) => {
                    // SAFETY: the host names a mapping that `map` leaked, between calls.
                    drop(unsafe { Mapping::own(address, with_guard(size)) });
                    ToHost::Mapped(None)
                }
                Some(ToGuest::TakeDescriptor) => ToHost::Descriptor(descriptors::take()),
                Some(ToGuest::OfferDescriptor(it)) => ToHost::Descriptor(descriptors::offer(it)),
                Some(ToGuest::Expose(it)) => ToHost::Descriptor(descriptors::expose(it)),
                Some(ToGuest::Keep) => {
                    // SAFETY: the host asks for this between calls.
                    unsafe { mailbox.narrow() };
                    template::serve_forks(MAILBOX.get().expect("the mailbox is mapped first"));
                    coverage::clear();
                    continue;
                }
                _ => return,
            };
            mailbox.post(answer);
        }
    }

    fn share_exchange() -> SharedExchange {
        let channel = CHANNEL.get();
        Box::new(move |mailbox| {
            CHANNEL.set(channel);
            Self::exchange(mailbox);
        })
    }
}

/// The note to the host is how many microseconds this turn took.
#[inline]
fn exchange_turns(word: &AtomicU32) {
    let (waiting, start) = THIS_TURN.get();
    let micros = start.map_or(0, |start| start.elapsed().as_micros());
    turn::pass_with_note(word, turn::HOST, micros.try_into().unwrap_or(u32::MAX));
    if !waiting.stay_awake(word, turn::WORKER) {
        while !turn::sleep(word, turn::WORKER, None) {}
    }
    let waiting = Waiting::from_note(turn::note(word));
    THIS_TURN.set((waiting, (waiting != Waiting::Spin).then(Instant::now)));
}

fn exchange_through(channel: &IpcChannel, mailbox: &Mailbox) -> Option<()> {
    // The channel does not go on with a call that a handler of the guest's has interrupted.
    sys::signals::postponing(|| {
        // The host has no channel until it has seen the worker ready.
        match mailbox.frame().to_host() {
            Some(ToHost::Ready) => turn::pass(mailbox.turn(), turn::HOST),
            _ => channel.send(mailbox)?,
        }
        channel.receive(mailbox)
    })
}

/// A page past the end of a buffer's file faults, so an overflow cannot run into the next mapping.
fn with_guard(size: usize) -> usize {
    size + page_size()
}

#[cold]
fn map(size: usize, writable: bool) -> Option<usize> {
    let socket = WORKER.get()?.config.descriptors.number(Hidden::Link);
    let (_, files) = sys::socket::receive(socket, &mut [0], MsgFlags::empty()).ok()?;
    let buffer = Mapping::shared(files.first()?.as_fd(), size, writable).ok()?;
    Some(ManuallyDrop::new(buffer).start() as usize)
}
