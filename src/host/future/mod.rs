//! Sandboxed `async fn`s. The call itself runs on a pool of threads, so that no executor blocks.
//!
//! The future encodes the request and decodes the reply itself. So the pool's thread holds nothing
//! that the future borrows, and the future may be dropped at any time.

mod progress;
pub mod loans;
mod scratch;
mod threads;

use std::sync::Arc;
use std::time::Instant;

use async_task::Task;
use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::host::HeldFile;
use sandgate_core::protocol::cursor::{Reader, Writer};
use sandgate_core::protocol::{CallFlags, Mailbox, Payload};
use serde_fast::{Sink, Source};

use self::loans::BufferLoan;
use self::progress::{DoneOnDrop, Progress, StopOnDrop};
pub use self::threads::{ThreadPool, run_aside};
use super::call::{acquire, open_reply, write_request};
use super::capabilities::wanted_slot;
use super::forward::{Forwarder, HeldCapability, RemoteCaller, UnreadReply};
use super::{Function, Runtime};
use crate::pool::Ticket;
use crate::settings::environment::codec_flag;
use crate::values::{Caller, Capability, Grant};

/// A call on its way. Dropping it stops the call.
pub struct PendingCall {
    task: Task<Outcome<()>>,
    flags: CallFlags,
    stop: StopOnDrop,
}

/// A reply that the future has yet to decode.
pub struct EncodedReply {
    bytes: Vec<u8>,
    unread: UnreadReply,
    flags: CallFlags,
}

/// Encodes the request, and hands the call to another thread.
pub fn start(
    runtime: &Runtime,
    function: Function,
    caller: &mut impl Caller,
) -> Outcome<PendingCall> {
    let ticket = Ticket::issue(runtime)?;
    runtime.pool.refuse_reentry(wanted_slot(runtime, &function, caller)?)?;
    let flags = codec_flag(&runtime.settings)?;
    let call = detach(runtime, flags, caller)?;

    let stop = StopOnDrop(Arc::default());
    let loans = lend_buffers(caller, &stop.0)?;
    let (progress, queued) = (DoneOnDrop(Arc::clone(&stop.0)), Instant::now());
    let task = threads::run(runtime, |must_wait| {
        let ticket = if must_wait { progress.0.join_backlog(runtime, ticket)? } else { ticket };
        Ok(move |runtime: &Runtime| {
            progress.0.leave_backlog();
            runtime.counters.add_time_queued(queued.elapsed());
            let done = run_detached(call, runtime, ticket, &function, &progress.0);
            drop((progress, loans));
            done
        })
    })?;
    Ok(PendingCall { task, flags, stop })
}

impl PendingCall {
    pub async fn reply(self) -> Outcome<EncodedReply> {
        let Self { task, flags, stop } = self;
        task.await?;
        stop.0.take_reply().map(|(bytes, unread)| EncodedReply { bytes, unread, flags })
    }
}

impl EncodedReply {
    pub fn deliver<K: Caller>(self, runtime: &Runtime, caller: &mut K) -> Outcome<K::Output> {
        let Self { bytes, mut unread, flags } = self;
        scratch::with_mailbox(&runtime.settings, |mailbox| {
            let len = bytes.len();
            mailbox.writer(0).write(&bytes)?;
            drop(bytes);
            let mut receiver = open_reply(mailbox, len, flags)?;
            receiver.handles = Some(&mut unread.handles);
            receiver.descriptors = Some(&mut unread.descriptors);
            let output = caller.read(&mut receiver).inspect_err(|_| unread.reject())?;
            Ok((output, len))
        })
    }
}

/// A future's request, without its grants.
struct EncodedRequest(Vec<u8>);

impl RemoteCaller for EncodedRequest {
    type Reply = Vec<u8>;

    fn copy_request(&mut self, to: &mut Writer<'_>) -> Outcome<()> {
        Ok(to.write(&std::mem::take(&mut self.0))?)
    }

    fn copy_reply(&mut self, from: &mut Reader<'_>) -> Outcome<Vec<u8>> {
        Ok(from.to_vec(from.remaining())?)
    }

    fn run_callback(&self, _: usize, _: &Mailbox, _: Payload) -> Outcome<usize> {
        Err(no_callbacks())
    }
}

fn no_callbacks() -> Box<Cause> {
    Cause::new(FaultKind::Encode, "an async function cannot take a callback")
}

/// Makes a call that owns all that it needs.
fn detach(
    runtime: &Runtime,
    flags: CallFlags,
    caller: &mut impl Caller,
) -> Outcome<Forwarder<EncodedRequest>> {
    let mut capabilities = Vec::new();
    caller.capabilities(&mut |capability| {
        capabilities.push(match capability {
            Capability::Handle { location, is_moved } => {
                HeldCapability::Handle { location: location.clone(), is_moved }
            }
            Capability::Shared { buffer, is_written } => {
                HeldCapability::Shared { buffer: buffer.alias(), is_written }
            }
            Capability::Callback(_) => return Err(no_callbacks()),
            Capability::Descriptor { file, is_given } => {
                HeldCapability::Descriptor { file: HeldFile::copy_of(file)?, is_given }
            }
            Capability::Dir(location) => HeldCapability::Dir(location.clone()),
            Capability::Absent => HeldCapability::Absent,
        });
        Ok(())
    })?;
    let request = scratch::with_mailbox(&runtime.settings, |mailbox| {
        let request = write_request(mailbox, flags, capabilities.len(), caller)?;
        let mut reader = mailbox.reader(request.payload())?;
        reader.skip(capabilities.len() * Grant::SIZE)?;
        Ok((reader.to_vec(reader.remaining())?, request.len))
    })?;
    caller.close_given()?;
    Ok(Forwarder { remote: EncodedRequest(request), capabilities })
}

fn run_detached(
    mut call: Forwarder<EncodedRequest>,
    runtime: &Runtime,
    ticket: Ticket,
    function: &Function,
    progress: &Progress,
) -> Outcome<()> {
    ticket.check_in_queue(runtime)?;
    let mut lease = acquire(runtime, ticket, function, &call, Some(&progress.watch))?;
    ticket.check_in_queue(runtime)?;
    progress.begin()?;
    call.call_on(&mut lease, function, Some(&progress.watch)).map(|it| progress.leave_reply(it))
}

/// Records which buffers the call borrows.
fn lend_buffers(caller: &impl Caller, call: &Arc<Progress>) -> Outcome<Vec<BufferLoan>> {
    let mut loans = Vec::new();
    caller.capabilities(&mut |capability| {
        if let Capability::Shared { buffer, is_written } = capability {
            loans.push(BufferLoan::new(buffer, is_written, call));
        }
        Ok(())
    })?;
    Ok(loans)
}
