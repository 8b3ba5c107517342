//! The guest's side of a call.

use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;

use arrayvec::ArrayVec;
use sandgate::__private::by_address::{Convention, LentFile, Receiver, Reply, Sender};
use sandgate_core::fault::{Cause, Outcome};
use serde_fast::{Sink, Source};

use super::{ALIGN, NO_BLOCK, outermost};
use crate::arg::*;

pub(super) type Args = ArrayVec<sandgate_arg, SANDGATE_MAX_ARGS>;

/// The convention of a `sandgate_function`.
pub(super) struct CFunction;

impl Convention for CFunction {
    #[inline(always)]
    unsafe fn serve_without_arguments(address: usize, reply: Reply<'_>) -> Outcome<()> {
        // SAFETY: the caller vouches for the function.
        let result = unsafe { outermost::run(address, &mut []) };
        let mut sender = reply.start(0)?;
        sender.writer().write(&result.to_ne_bytes())?;
        reply.finish(&sender);
        Ok(())
    }

    #[inline(always)]
    unsafe fn serve(address: usize, request: &mut Receiver<'_>, reply: Reply<'_>) -> Outcome<()> {
        let mut received = Received::default();
        while request.reader().remaining() != 0 {
            received.add(request)?;
        }
        request.finish_grants()?;
        // SAFETY: the caller vouches for the function.
        let result = unsafe { outermost::run(address, &mut received.args) };

        let mut sender = reply.start(received.kept)?;
        sender.writer().write(&result.to_ne_bytes())?;
        for (kind, arg) in received.kinds.iter().zip(&received.args) {
            send_back(*kind, arg, &mut sender)?;
        }
        received.lent.clear();
        reply.finish(&sender);
        Ok(())
    }
}

#[derive(Default)]
struct Received {
    args: Args,
    /// As they came, since the function can change `args`.
    kinds: ArrayVec<sandgate_arg_kind, SANDGATE_MAX_ARGS>,
    lent: ArrayVec<LentFile, SANDGATE_MAX_ARGS>,
    /// The end of the last output or inout in the request.
    kept: usize,
}

impl Received {
    fn add(&mut self, request: &mut Receiver<'_>) -> Outcome<()> {
        if self.args.is_full() {
            return Err(Cause::bad_reply("a call has too many arguments"));
        }
        let reader = request.reader();
        reader.align(ALIGN)?;
        let kind = reader.word()? as sandgate_arg_kind;
        self.args.push(match kind {
            SANDGATE_ARG_NUMBER => sandgate_arg_number(i64::from_ne_bytes(reader.read_array()?)),
            SANDGATE_ARG_INPUT => sandgate_arg::buffer(kind, request.lent_bytes()?),
            SANDGATE_ARG_OUTPUT | SANDGATE_ARG_INOUT => {
                let size = reader.word()?;
                let bytes = ptr::slice_from_raw_parts(reader.skip(size)?, size);
                self.kept = reader.position();
                sandgate_arg { used: size, ..sandgate_arg::buffer(kind, bytes) }
            }
            SANDGATE_ARG_SHARED | SANDGATE_ARG_WRITABLE_SHARED => {
                let bytes = request.shared_bytes(kind == SANDGATE_ARG_WRITABLE_SHARED)?;
                sandgate_arg { shared: bytes.cast(), ..sandgate_arg::buffer(kind, bytes) }
            }
            SANDGATE_ARG_FD => {
                self.lent.push(request.lent_file()?);
                sandgate_arg_fd(self.lent[self.lent.len() - 1].number)
            }
            SANDGATE_ARG_KEPT_FD => sandgate_arg_kept_fd(request.given_file()?),
            SANDGATE_ARG_ALLOCATED | SANDGATE_ARG_RETURNED_FD => sandgate_arg::of(kind),
            _ => return Err(Cause::bad_reply("an argument of no known kind")),
        });
        self.kinds.push(kind);
        Ok(())
    }
}

/// It trusts what the function has left in `arg`. If that is wrong, only the guest suffers.
fn send_back(kind: sandgate_arg_kind, arg: &sandgate_arg, sender: &mut Sender<'_>) -> Outcome<()> {
    let writer = sender.writer();
    match kind {
        SANDGATE_ARG_OUTPUT => writer.word(arg.used)?,
        SANDGATE_ARG_ALLOCATED if arg.data.is_null() => writer.word(NO_BLOCK)?,
        SANDGATE_ARG_ALLOCATED => {
            writer.word(arg.size)?;
            let to = writer.claim(arg.size)?;
            // SAFETY: `claim` vouches for the destination, and the function for a block of `size`
            // bytes from `malloc`, which it has given up.
            unsafe {
                ptr::copy(arg.data.cast(), to, arg.size);
                libc::free(arg.data);
            }
        }
        SANDGATE_ARG_RETURNED_FD => {
            writer.word((arg.fd >= 0).into())?;
            if arg.fd >= 0 {
                // SAFETY: the function has given the descriptor up. It is closed without the check
                // of a debug build, so that a wrong number fails alike in every build.
                unsafe {
                    sender.return_file(&ManuallyDrop::new(OwnedFd::from_raw_fd(arg.fd)))?;
                    libc::close(arg.fd);
                }
            }
        }
        _ => {}
    }
    Ok(())
}
