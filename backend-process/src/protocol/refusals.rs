//! Carries a worker's refusals to its host, as a stream of bytes through a small ring.
//!
//! A record is the text `\0NUMBER ERRNO REMEDY LENGTH PATH`. The zero lets the host find the next
//! record after one that was given up. Nothing in the worker allocates, or waits without a bound.

use std::io::Write;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};

use sandgate_core::host::GuestRefusals;
use sandgate_core::policy::Switches;
use sandgate_core::policy::refusal::{RefusedCall, Remedy};

const RING_SIZE: u32 = 1024;
const LONGEST_PATH: usize = 4096;
const LONGEST_HEADER: usize = 64;
/// How many pauses a record may take.
const PATIENCE: usize = 20_000;

/// It lies in the mailbox.
#[repr(C)]
pub struct RefusalQueue {
    /// Not 0 if the host has something to take. It is all that a call without refusals reads.
    has_news: AtomicU32,
    is_being_written: AtomicU32,
    written: AtomicU32,
    taken: AtomicU32,
    lost: AtomicU32,
    ring: [AtomicU8; RING_SIZE as usize],
}

impl RefusalQueue {
    /// In the worker. `pause` waits a moment, and returns whether the host is listening.
    pub fn send(&self, refused: RefusedCall<'_>, pause: impl Fn() -> bool) {
        let mut pauses = 0..PATIENCE;
        // After a loss that the host has not even noticed, waiting for it again would be in vain.
        let mut wait = || self.lost.load(Relaxed) == 0 && pauses.next().is_some() && pause();
        let path = &refused.path[..refused.path.len().min(LONGEST_PATH)];
        let (number, errno, remedy) = (refused.number, refused.errno, code_of(refused.remedy));
        let mut header = [0; LONGEST_HEADER];
        let mut unused = &mut header[..];
        let _ = write!(unused, "\0{number} {errno} {remedy} {} ", path.len());
        let len = LONGEST_HEADER - unused.len();

        let is_sent = self.lock(&mut wait) && {
            let is_whole = header[..len].iter().chain(path).all(|byte| self.push(*byte, &mut wait));
            self.is_being_written.store(0, Release);
            is_whole
        };
        if !is_sent {
            self.lost.fetch_add(1, Relaxed);
        }
        self.has_news.store(1, Release);
    }

    fn lock(&self, wait: &mut impl FnMut() -> bool) -> bool {
        while self.is_being_written.swap(1, Acquire) != 0 {
            if !wait() {
                return false;
            }
        }
        true
    }

    fn push(&self, byte: u8, wait: &mut impl FnMut() -> bool) -> bool {
        let written = self.written.load(Relaxed);
        while written.wrapping_sub(self.taken.load(Acquire)) >= RING_SIZE {
            self.has_news.store(1, Release);
            if !wait() {
                return false;
            }
        }
        self.ring[(written % RING_SIZE) as usize].store(byte, Relaxed);
        self.written.store(written.wrapping_add(1), Release);
        true
    }
}

/// The host's end. It takes all that it reads as hostile.
#[derive(Default)]
pub struct RefusalReader {
    taken: u32,
    /// The start of a record whose rest is still to come.
    partial: Vec<u8>,
}

impl RefusalReader {
    /// Passes on what has arrived since the last time.
    #[inline]
    pub fn receive(&mut self, queue: &RefusalQueue, to: &GuestRefusals) {
        if queue.has_news.load(Relaxed) != 0 {
            self.take_news(queue, to);
        }
    }

    #[cold]
    fn take_news(&mut self, queue: &RefusalQueue, to: &GuestRefusals) {
        queue.has_news.swap(0, Acquire);
        let count = queue.written.load(Acquire).wrapping_sub(self.taken).min(RING_SIZE);
        let byte_at =
            |index| queue.ring[(self.taken.wrapping_add(index) % RING_SIZE) as usize].load(Relaxed);
        let bytes: Vec<u8> = (0..count).map(byte_at).collect();
        self.taken = self.taken.wrapping_add(count);
        queue.taken.store(self.taken, Release);
        for (index, piece) in bytes.split(|byte| *byte == 0).enumerate() {
            if index != 0 || self.partial.len() + piece.len() > LONGEST_HEADER + LONGEST_PATH {
                self.partial.clear();
            }
            self.partial.extend(piece);
            if let Some(refused) = parse(&self.partial) {
                to.record(refused);
                self.partial.clear();
            }
        }
        if let lost @ 1.. = queue.lost.swap(0, Relaxed) {
            to.record_lost(lost);
        }
    }
}

fn parse(record: &[u8]) -> Option<RefusedCall<'_>> {
    let mut fields = record.splitn(5, |byte| *byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok()?.parse::<i64>().ok();
    let (number, errno, remedy, len) = (next()?, next()?, next()?, next()?);
    let path =
        fields.next().filter(|path| path.len() as i64 == len && path.len() <= LONGEST_PATH)?;
    Some(RefusedCall { number, errno: errno.try_into().ok()?, path, remedy: remedy_of(remedy)? })
}

pub(super) fn code_of(remedy: Remedy) -> i16 {
    match remedy {
        Remedy::None => -1,
        Remedy::Read => -2,
        Remedy::Write => -3,
        Remedy::TempDir => -4,
        Remedy::WriteParent => -5,
        Remedy::Switch(switch) => switch.bits().into(),
    }
}

pub(super) fn remedy_of(code: i64) -> Option<Remedy> {
    Some(match code {
        -1 => Remedy::None,
        -2 => Remedy::Read,
        -3 => Remedy::Write,
        -4 => Remedy::TempDir,
        -5 => Remedy::WriteParent,
        _ => Remedy::Switch(Switches::from_bits(code.try_into().ok()?)?),
    })
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use sandgate_core::host::RefusalLog;
    use sandgate_core::os::mapping::SharedAtomics;

    use super::*;
    use crate::protocol::WorkerStatus;

    fn reading(path: &[u8]) -> RefusedCall<'_> {
        RefusedCall { number: libc::SYS_openat, errno: libc::EACCES, path, remedy: Remedy::Read }
    }

    #[test]
    fn a_long_record_crosses_in_pieces_and_one_that_is_given_up_is_counted() {
        let (status, log) =
            (SharedAtomics::<WorkerStatus>::new().unwrap(), RefusalLog::new("", false));
        let (reader, guest) = (RefCell::new(RefusalReader::default()), GuestRefusals::new(&log));
        let listen = || {
            reader.borrow_mut().receive(&status.refusals, &guest);
            true
        };
        status.refusals.send(reading(&[b'a'; LONGEST_PATH]), || false);
        listen();
        status.refusals.send(reading(&[b' '; LONGEST_PATH]), listen);
        listen();
        let [whole, cut] = &log.list()[..] else { panic!("{:?}", log.list()) };
        assert_eq!(whole.path().unwrap().as_os_str().as_encoded_bytes(), [b' '; LONGEST_PATH]);
        assert!(cut.is_overflow() && cut.count() == 1);
    }

    #[test]
    fn a_forged_count_reads_no_more_than_the_ring() {
        let (status, log) =
            (SharedAtomics::<WorkerStatus>::new().unwrap(), RefusalLog::new("", false));
        let (mut reader, guest) = (RefusalReader::default(), GuestRefusals::new(&log));
        status.refusals.ring.iter().for_each(|byte| byte.store(b'1', Relaxed));
        status.refusals.written.store(u32::MAX, Relaxed);
        (0..100).for_each(|_| reader.take_news(&status.refusals, &guest));
        assert!(reader.partial.len() <= LONGEST_HEADER + LONGEST_PATH && log.list().is_empty());
    }
}
