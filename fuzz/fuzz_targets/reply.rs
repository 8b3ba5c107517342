//! Reads a mailbox that a guest has filled with arbitrary bytes, in the ways that a host does.
#![no_main]

use std::os::fd::AsFd;

use libfuzzer_sys::arbitrary::{self, Unstructured};
use sandgate_backend_process::{RefusalReader, WorkerStatus};
use sandgate_core::fault::{Location, Termination};
use sandgate_core::host::{GuestRefusals, RefusalLog, diagnose};
use sandgate_core::os::mapping::{Atomics, Mapping};
use sandgate_core::os::memfd;
use sandgate_core::protocol::cursor::Reader;
use sandgate_core::protocol::frame::Frame;
use sandgate_core::protocol::mailbox::{self, FIRST_VIEW, Mailbox};
use sandgate_core::protocol::{Payload, ToHost};
use serde_fast::{Sink, Source};

/// Larger than the first view, so that a frame can make the host map more.
const LIMIT: usize = 2 * FIRST_VIEW;
const LONGEST_FAULT: usize = 12 << 10;

type Reply = (bool, char, Option<String>, Result<Vec<u32>, Vec<Vec<u8>>>);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let size = mailbox::size_for(LIMIT);
    let file = memfd::sealed_file(size).unwrap();
    let mailbox =
        Mailbox::new(Mapping::shared(file.as_fd(), FIRST_VIEW, true).unwrap(), size, LIMIT);
    let _ = read_messages(&mailbox, size, &mut Unstructured::new(input));
});

/// A number of any magnitude: uniform ones would never lie in the mailbox.
fn number(input: &mut Unstructured<'_>) -> arbitrary::Result<usize> {
    Ok(input.arbitrary::<usize>()? >> (input.arbitrary::<u8>()? % 64))
}

fn read_messages(
    mailbox: &Mailbox,
    size: usize,
    input: &mut Unstructured<'_>,
) -> arbitrary::Result<()> {
    for _ in 0..input.int_in_range(0..=3)? {
        let (kind, flags, word): (u8, u16, usize) = input.arbitrary()?;
        let kind = u16::from(kind % 32);
        mailbox.post(Frame { kind, flags, word, offset: number(input)?, len: number(input)? });
        let frame = mailbox.frame();
        assert!(frame.kind().is_none_or(|known| known as u16 == kind));
        match mailbox.message_from_guest() {
            Ok(ToHost::Reply { len }) => {
                if let Ok(mut reply) = mailbox.reader(Payload { offset: 0, len }) {
                    assert!(reply.remaining() <= LIMIT);
                    read(&mut reply, input)?;
                }
            }
            Ok(ToHost::Nested { request, .. }) => assert!(request.offset + request.len <= size),
            Ok(ToHost::Locate { answer_at, .. }) => assert!(answer_at <= size),
            Ok(ToHost::Run { len, align, .. }) => assert!(len <= LIMIT && align.is_power_of_two()),
            Ok(ToHost::RunTable { count, align, .. }) => {
                assert!(count <= LIMIT && align.is_power_of_two())
            }
            _ => {}
        }
        let frame = Payload { offset: frame.offset, len: frame.len };
        let Ok(mut payload) = mailbox.reader(frame) else { continue };
        assert!(frame.len <= LIMIT && frame.offset + frame.len <= size);

        let bytes: &[u8] = input.arbitrary()?;
        let start = payload.skip(frame.len).unwrap();
        // SAFETY: `skip` vouches for `frame.len` bytes, which is what is being tested.
        unsafe { start.copy_from(bytes.as_ptr(), bytes.len().min(frame.len)) };
        read(&mut mailbox.reader(frame).unwrap(), input)?;

        // The answer to a callback goes behind its request.
        let mut answer = mailbox.writer(frame.next_offset());
        if answer.write(bytes).and_then(|()| answer.relay(&mut mailbox.reader(frame)?)).is_ok() {
            assert!(answer.payload().len <= LIMIT);
        }
    }
    scribble(mailbox.crash_log(), input)?;
    scribble(WorkerStatus::of(mailbox), input)?;
    explain(mailbox);
    Ok(())
}

fn read(reader: &mut Reader<'_>, input: &mut Unstructured<'_>) -> arbitrary::Result<()> {
    let len = reader.remaining();
    for _ in 0..input.int_in_range(0..=6)? {
        let _ = match input.int_in_range(0..=4)? {
            0 => reader.word().and_then(|count| reader.to_vec(count)).map(drop),
            1 => reader.word().and_then(|count| reader.skip(count)).map(drop),
            2 => reader.align(1 << input.int_in_range(0..=6)?),
            3 => serde_fast::decode::<Reply, _>(reader, &mut reader.budget()).map(drop),
            _ => reader.end(),
        };
        assert_eq!(reader.position() + reader.remaining(), len);
    }
    Ok(())
}

/// Writes a few pieces anywhere in a record, so that short inputs reach every field.
fn scribble<T: Atomics>(record: &T, input: &mut Unstructured<'_>) -> arbitrary::Result<()> {
    for _ in 0..input.int_in_range(0..=12)? {
        let at = 8 * input.int_in_range(0..=size_of::<T>() / 8 - 1)?;
        let bytes: &[u8] = input.arbitrary()?;
        let count = bytes.len().min(size_of::<T>() - at);
        // SAFETY: the range lies in `record`, whose fields are all atomic integers.
        unsafe {
            std::ptr::from_ref(record)
                .cast::<u8>()
                .cast_mut()
                .add(at)
                .copy_from(bytes.as_ptr(), count);
        }
    }
    Ok(())
}

fn explain(mailbox: &Mailbox) {
    let status = WorkerStatus::of(mailbox);
    let refusals = GuestRefusals::new(&RefusalLog::new("fuzz", false));
    RefusalReader::default().receive(&status.refusals, &refusals);
    let termination = status.termination().unwrap_or(Termination::Stopped);
    let mut cause = diagnose(termination, mailbox.crash_log(), &status.stderr, Location::Unknown);
    cause.refusals = refusals.take_lines();
    let fault = cause.at("fuzz", None);
    let text = fault.to_string();
    assert!(text.len() <= LONGEST_FAULT, "{text}");
    assert!(text.chars().all(|character| character == '\n' || !character.is_control()), "{text:?}");
}
