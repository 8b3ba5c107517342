//! The side that makes a call: the host, or a guest that calls another sandbox.

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};
use std::sync::Arc;
use std::{ptr, slice};

use arrayvec::ArrayVec;
use sandgate::__private::by_address::{
    Caller, Capability, Receiver, Sender, SharedBuffer, Visitor,
};
use sandgate_core::fault::{self, Cause, FaultKind};
use sandgate_core::os::read_once::copy_once;
use serde_fast::{Sink, Source};

use super::callee::Args;
use super::{ALIGN, NO_BLOCK};
use crate::arg::*;
use crate::boundary::{Block, null};
use crate::handles::Object;
use crate::shared::Shared;
use crate::status::{Failure, Outcome};

/// The arguments that C has passed.
///
/// # Safety
/// `args` must be null, or point to `count` of them.
#[inline(always)]
pub(super) unsafe fn checked<'a>(
    args: *const sandgate_arg,
    count: usize,
) -> Outcome<&'a [sandgate_arg]> {
    match count {
        0 => Ok(&[]),
        _ if args.is_null() => Err(null("args")),
        // SAFETY: the caller vouches for them.
        1..=SANDGATE_MAX_ARGS => Ok(unsafe { slice::from_raw_parts(args, count) }),
        _ => Err(Failure::invalid(format!("{count} arguments are more than {SANDGATE_MAX_ARGS}"))),
    }
}

/// Refuses a buffer that cannot be one.
#[inline]
pub(super) fn check_buffer(arg: &sandgate_arg) -> Outcome {
    match arg.size {
        1.. if arg.data.is_null() => Err(null("data")),
        size if size.cast_signed() < 0 => Err(Failure::invalid("size is negative")),
        _ => Ok(()),
    }
}

/// Invariant: each argument's buffer and descriptor are as the header asks of its kind.
pub(super) struct ArgList {
    /// A copy, because C's own may lie in an output, where a guest would choose the pointers.
    args: Args,
    /// Invariant: as many of C's own are writable here.
    originals: *mut sandgate_arg,
    /// For each shared buffer among them, in order.
    shared: ArrayVec<Arc<SharedBuffer>, SANDGATE_MAX_ARGS>,
    /// Where each output and inout lies in the request, in order.
    positions: ArrayVec<usize, SANDGATE_MAX_ARGS>,
    /// The end of the last of those.
    kept: usize,
}

/// What has come back for one argument.
enum Update {
    Bytes { from: *const u8, count: usize },
    Block { block: Block, size: usize },
    File(OwnedFd),
    Nothing,
}

impl ArgList {
    /// It is filled in where it lies, being too large to move.
    #[inline(always)]
    pub fn new() -> Self {
        let (args, shared, positions) = (ArrayVec::new(), ArrayVec::new(), ArrayVec::new());
        Self { args, originals: ptr::null_mut(), shared, positions, kept: 0 }
    }

    /// Empties what the call is to return, so that C may free all of it after any failure.
    ///
    /// # Safety
    /// `args` must be null, or point to `count` arguments that keep the invariants.
    #[inline(always)]
    pub unsafe fn take(&mut self, args: *mut sandgate_arg, count: usize) -> Outcome {
        // SAFETY: the caller vouches for them.
        for arg in unsafe { checked(args, count) }? {
            self.args.push(match arg.kind {
                SANDGATE_ARG_ALLOCATED | SANDGATE_ARG_RETURNED_FD => sandgate_arg::of(arg.kind),
                SANDGATE_ARG_OUTPUT | SANDGATE_ARG_INOUT => sandgate_arg { used: 0, ..*arg },
                _ => *arg,
            });
        }
        self.originals = args;
        self.publish();
        Ok(())
    }

    #[inline(always)]
    fn publish(&self) {
        for (index, arg) in self.args.iter().enumerate() {
            // SAFETY: by the invariant it is writable.
            unsafe { self.originals.add(index).write(*arg) };
        }
    }

    /// Checks the arguments and finds their shared buffers. Returns how many are capabilities.
    #[inline(always)]
    pub fn gather(&mut self) -> Outcome<u8> {
        let mut capabilities = 0;
        for (index, arg) in self.args.iter().enumerate() {
            let checked = match arg.kind {
                SANDGATE_ARG_NUMBER | SANDGATE_ARG_ALLOCATED | SANDGATE_ARG_RETURNED_FD => Ok(0),
                SANDGATE_ARG_INPUT | SANDGATE_ARG_OUTPUT | SANDGATE_ARG_INOUT => {
                    check_buffer(arg).and(Ok(0))
                }
                SANDGATE_ARG_SHARED | SANDGATE_ARG_WRITABLE_SHARED => {
                    buffer_of(arg).map(|it| self.shared.push(it)).and(Ok(1))
                }
                SANDGATE_ARG_FD | SANDGATE_ARG_KEPT_FD => check_open(arg.fd).and(Ok(1)),
                kind => Err(Failure::invalid(format!("{kind} is no sandgate_arg_kind"))),
            };
            capabilities += checked.map_err(|it| it.within(format_args!("args[{index}]")))?;
        }
        Ok(capabilities)
    }

    /// Validates the rest of a reply, and changes nothing of the caller's.
    #[inline(never)]
    fn read_updates(
        &self,
        receiver: &mut Receiver<'_>,
        updates: &mut ArrayVec<Update, SANDGATE_MAX_ARGS>,
    ) -> fault::Outcome<()> {
        let mut positions = self.positions.iter();
        for arg in self.args.iter() {
            let reader = receiver.reader();
            updates.push(match arg.kind {
                SANDGATE_ARG_OUTPUT | SANDGATE_ARG_INOUT => {
                    let count =
                        if arg.kind == SANDGATE_ARG_OUTPUT { reader.word()? } else { arg.size };
                    let position = positions.next().filter(|_| count <= arg.size);
                    let from = position.and_then(|position| reader.consumed(*position, count));
                    let text = || format!("an output has used {count} of {} bytes", arg.size);
                    Update::Bytes { from: from.ok_or_else(|| Cause::bad_reply(text()))?, count }
                }
                SANDGATE_ARG_ALLOCATED => match reader.word()? {
                    NO_BLOCK => Update::Nothing,
                    // Skipped first, so that nothing is allocated for bytes that have not come.
                    size => Update::Block { block: copy_out(reader.skip(size)?, size)?, size },
                },
                SANDGATE_ARG_RETURNED_FD if reader.word()? != 0 => {
                    Update::File(receiver.returned_file()?)
                }
                _ => Update::Nothing,
            });
        }
        Ok(receiver.finish()?)
    }

    #[inline(never)]
    fn take_updates(&mut self, receiver: &mut Receiver<'_>) -> fault::Outcome<()> {
        let mut updates = ArrayVec::new();
        self.read_updates(receiver, &mut updates)?;
        for (arg, update) in self.args.iter_mut().zip(updates.drain(..)) {
            match update {
                Update::Bytes { from, count } => {
                    if count != 0 {
                        // SAFETY: the reader vouches for the source, and the invariant for `size`
                        // bytes, which are no fewer. Whatever bytes a guest races in are valid.
                        unsafe { copy_once(from, arg.data.cast(), count) };
                    }
                    arg.used = count;
                }
                Update::Block { block, size } => (arg.data, arg.size) = (block.hand_over(), size),
                Update::File(file) => arg.fd = file.into_raw_fd(),
                Update::Nothing => {}
            }
        }
        self.publish();
        Ok(())
    }
}

fn buffer_of(arg: &sandgate_arg) -> Outcome<Arc<SharedBuffer>> {
    if sandgate::in_guest() && !arg.shared.is_null() {
        // There the handle is the buffer's address.
        return Ok(Arc::new(SharedBuffer::at(arg.shared.addr())));
    }
    Ok(Shared::of(arg.shared)?.load_full())
}

fn check_open(fd: c_int) -> Outcome {
    // SAFETY: it takes any number, and changes nothing.
    let is_open = unsafe { libc::fcntl(fd, libc::F_GETFD) } != -1;
    is_open.then_some(()).ok_or_else(|| Failure::invalid(format!("descriptor {fd} is not open")))
}

/// Copies what a reader has just skipped.
fn copy_out(from: *const u8, size: usize) -> fault::Outcome<Block> {
    let text = || format!("the caller cannot allocate {size} bytes for an output");
    let block = Block::new(size).ok_or_else(|| Cause::new(FaultKind::TooLarge, text()))?;
    // SAFETY: the reader vouches for the source, and the block is new and as large.
    unsafe { copy_once(from, block.as_ptr().cast(), size) };
    Ok(block)
}

impl Caller for ArgList {
    type Output = c_int;
    const IS_DIRECT: bool = true;

    #[inline]
    fn capabilities(&self, visit: Visitor<'_>) -> fault::Outcome<()> {
        let mut shared = self.shared.iter();
        self.args.iter().try_for_each(|arg| match arg.kind {
            SANDGATE_ARG_SHARED | SANDGATE_ARG_WRITABLE_SHARED => visit(Capability::Shared {
                buffer: shared.next().expect("`gather` has found each"),
                is_written: arg.kind == SANDGATE_ARG_WRITABLE_SHARED,
            }),
            SANDGATE_ARG_FD | SANDGATE_ARG_KEPT_FD => visit(Capability::Descriptor {
                // SAFETY: `gather` has found it open, and by the invariant it stays so.
                file: unsafe { BorrowedFd::borrow_raw(arg.fd) },
                is_given: arg.kind == SANDGATE_ARG_KEPT_FD,
            }),
            _ => Ok(()),
        })
    }

    #[inline(always)]
    fn write(&mut self, sender: &mut Sender<'_>) -> fault::Outcome<()> {
        for arg in self.args.iter() {
            let writer = sender.writer();
            writer.align(ALIGN)?;
            writer.word(arg.kind as usize)?;
            match arg.kind {
                SANDGATE_ARG_NUMBER => writer.write(&arg.number.to_ne_bytes())?,
                // SAFETY: by the invariant they are readable.
                SANDGATE_ARG_INPUT => sender.lend_bytes(unsafe { arg.bytes() })?,
                SANDGATE_ARG_OUTPUT | SANDGATE_ARG_INOUT => {
                    writer.word(arg.size)?;
                    self.positions.push(writer.position());
                    if arg.kind == SANDGATE_ARG_INOUT {
                        // SAFETY: by the invariant they are readable.
                        writer.write(unsafe { arg.bytes() })?;
                    } else {
                        // SAFETY: `claim` vouches for the bytes.
                        unsafe { ptr::write_bytes(writer.claim(arg.size)?, 0, arg.size) };
                    }
                    self.kept = writer.position();
                }
                _ => {}
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn read(&mut self, receiver: &mut Receiver<'_>) -> fault::Outcome<c_int> {
        receiver.reader().skip(self.kept)?;
        let result = c_int::from_ne_bytes(receiver.reader().read_array()?);
        self.take_updates(receiver).and(Ok(result))
    }
}

/// Spares a call without arguments all of the above.
pub(super) struct NoArgs;

impl Caller for NoArgs {
    type Output = c_int;
    const IS_DIRECT: bool = true;

    #[inline(always)]
    fn capabilities(&self, _: Visitor<'_>) -> fault::Outcome<()> {
        Ok(())
    }

    #[inline(always)]
    fn write(&mut self, _: &mut Sender<'_>) -> fault::Outcome<()> {
        Ok(())
    }

    #[inline(always)]
    fn read(&mut self, receiver: &mut Receiver<'_>) -> fault::Outcome<c_int> {
        let result = c_int::from_ne_bytes(receiver.reader().read_array()?);
        receiver.finish()?;
        Ok(result)
    }
}
