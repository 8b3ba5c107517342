//! Each cursor stays inside its payload. These use nothing that Miri lacks, so it checks every access.

use std::cell::Cell;

use super::*;
use crate::os::mapping::Mapping;
use crate::protocol::mailbox::FIRST_VIEW;

const LIMIT: usize = 20 << 10;

/// One that cannot grow, since that takes shared memory.
fn mailbox() -> Mailbox {
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the kernel picks unused addresses, which only the `Mapping` will unmap.
    let view = unsafe {
        let start = libc::mmap(std::ptr::null_mut(), FIRST_VIEW, access, kind, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        Mapping::own(start as usize, FIRST_VIEW)
    };
    Mailbox::new(view, FIRST_VIEW, LIMIT)
}

fn open<'a>(mailbox: &'a Mailbox, writer: &Writer<'_>) -> Reader<'a> {
    mailbox.reader(writer.payload()).unwrap()
}

fn kind_of<T>(result: Result<T, Error>) -> ErrorKind {
    result.map(drop).unwrap_err().kind()
}

#[test]
fn values_cross_at_every_alignment() {
    type Value = (u8, u32, u64, Vec<u16>, Option<String>, [u32; 3], Vec<(bool, char)>);
    let value: Value = (1, 2, 3, vec![4, 5], Some("é".into()), [6; 3], vec![(true, 'x')]);
    let mailbox = mailbox();
    for shift in 0..8 {
        let mut writer = mailbox.writer(64 * shift);
        writer.write(&[9; 8][..shift]).unwrap();
        serde_fast::encode(&value, &mut writer).unwrap();
        writer.align(64).unwrap();
        writer.word(shift).unwrap();

        let mut reader = open(&mailbox, &writer);
        assert_eq!(reader.to_vec(shift).unwrap(), [9; 8][..shift]);
        let mut budget = reader.budget();
        assert_eq!(serde_fast::decode::<Value, _>(&mut reader, &mut budget).unwrap(), value);
        reader.align(64).unwrap();
        assert_eq!(kind_of(reader.end()), ErrorKind::Invalid);
        assert_eq!(reader.word().unwrap(), shift);
        reader.end().unwrap();
    }
}

#[test]
fn a_reader_stops_at_the_end_of_its_payload() {
    let mailbox = mailbox();
    let mut writer = mailbox.writer(0);
    writer.write(&[1; 7]).unwrap();
    let mut reader = open(&mailbox, &writer);
    assert_eq!(kind_of(reader.word()), ErrorKind::Invalid);
    assert_eq!(kind_of(reader.read_into(&mut [MaybeUninit::uninit(); 8])), ErrorKind::Invalid);
    for count in [8, 1 << 40, usize::MAX] {
        assert_eq!(kind_of(reader.skip(count)), ErrorKind::Invalid);
        assert_eq!(kind_of(reader.to_vec(count)), ErrorKind::Invalid);
    }
    assert_eq!(reader.read_array().unwrap(), [1; 4]);
    assert!(reader.consumed(1, 3).is_some());
    for (position, count) in [(1, 4), (5, 0), (1, usize::MAX)] {
        assert!(reader.consumed(position, count).is_none());
    }
}

#[test]
fn a_payload_must_lie_in_the_mailbox() {
    let mailbox = mailbox();
    let payload = |offset, len| Payload { offset, len };
    for (offset, len) in [(0, LIMIT + 1), (1, 1), (FIRST_VIEW, 1), (usize::MAX - 63, 64)] {
        assert_eq!(kind_of(mailbox.reader(payload(offset, len))), ErrorKind::Invalid);
    }
    let (offset, len) = (mailbox.reached() / 64 * 64, mailbox.reached() % 64);
    assert_eq!(mailbox.reader(payload(offset, len)).unwrap().to_vec(len).unwrap(), vec![0; len]);
    assert_eq!(kind_of(mailbox.reader(payload(offset, len + 1))), ErrorKind::Invalid);

    let mut writer = mailbox.writer(offset);
    writer.write(&vec![1; len]).unwrap();
    assert_eq!(kind_of(writer.write(&[1])), ErrorKind::TooLarge);
}

#[test]
fn runs_that_travel_apart_count_towards_the_limit() {
    let mailbox = mailbox();
    let mut writer = mailbox.writer(0);
    writer.send_runs_with(|run| assert!(matches!(run, ToHost::Run { len: 16384, align: 1, .. })));
    assert!(!writer.offer_run(&[0; 4096], 1).unwrap());
    assert!(writer.offer_run(&[0; 16 << 10], 1).unwrap());
    assert_eq!(kind_of(writer.claim(usize::MAX)), ErrorKind::TooLarge);
    writer.claim(4 << 10).unwrap();
    assert_eq!(kind_of(writer.write(&[0])), ErrorKind::TooLarge);
    assert_eq!(kind_of(writer.charge(1)), ErrorKind::TooLarge);
}

#[test]
fn long_rows_take_one_message_and_are_not_copied() {
    thread_local! { static SENT: Cell<Vec<ToHost>> = const { Cell::new(Vec::new()) } }
    let mailbox = mailbox();
    let write = |rows: &[Vec<u16>]| {
        let mut writer = mailbox.writer(0);
        writer.send_runs_with(|message| SENT.set([SENT.take(), vec![message]].concat()));
        serde_fast::encode(rows, &mut writer).map(|()| (writer.payload().len, SENT.take()))
    };
    let mut rows = vec![vec![7; 512]; 17];
    rows[3].pop();
    let (len, sent) = write(&rows).unwrap();
    assert_eq!(len, 8 + 17 * 8 + 1022);
    assert!(matches!(sent[..], [ToHost::RunTable { count: 16, align: 2, .. }]), "{sent:?}");
    assert_eq!(write(&rows[..3]).unwrap(), (8 + 3 * (8 + 1024), Vec::new()));
    assert_eq!(kind_of(write(&vec![vec![7; 512]; 20])), ErrorKind::TooLarge);
}

#[test]
fn an_appender_stops_at_the_limit_and_hands_back_what_it_wrote() {
    let mailbox = mailbox();
    let mut writer = mailbox.writer(64);
    writer.write(&[1]).unwrap();
    let mut appender = writer.appender();
    appender.write(&vec![2; LIMIT - 2]).unwrap();
    assert_eq!(kind_of(appender.write(&[3; 2])), ErrorKind::TooLarge);
    appender.write(&[4]).unwrap();
    drop(appender);
    let mut reader = open(&mailbox, &writer);
    assert_eq!(reader.with_copy(2, |_, few| Ok(few.to_vec())).unwrap(), [1, 2]);
    assert_eq!(reader.with_copy(LIMIT - 2, |_, many| Ok(many[LIMIT - 3])).unwrap(), 4);
    assert_eq!(kind_of(reader.with_copy(1, |_, _| Ok(()))), ErrorKind::Invalid);
}

#[test]
fn a_payload_may_be_relayed_over_itself() {
    let mailbox = mailbox();
    let bytes: Vec<u8> = (0..200).collect();
    let mut first = mailbox.writer(0);
    first.write(&bytes).unwrap();
    let mut second = mailbox.writer(64);
    second.relay(&mut open(&mailbox, &first)).unwrap();
    second.patch(199, &[7]);
    assert_eq!(open(&mailbox, &second).to_vec(200).unwrap(), [&bytes[..199], &[7]].concat());
}

#[test]
#[should_panic = "assertion failed"]
fn a_patch_stays_inside_what_was_written() {
    let mailbox = mailbox();
    let mut writer = mailbox.writer(0);
    writer.word(0).unwrap();
    writer.patch(1, &[0; 8]);
}
