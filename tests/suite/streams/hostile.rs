//! A guest gets no more from a stream than it was lent.

use std::cell::Cell;
use std::{mem, thread};

use sandgate_core::guest::Guest;
use sandgate_core::protocol::{ToGuest, ToHost};
use serde_fast::Sink;

use super::*;

const READ: usize = 0;
const WRITE: usize = 1;
const SEEK: usize = 3;
/// The most room that a request can claim to have for its answer.
const ENDLESS: usize = usize::MAX << 8;

/// Sends `words` and `len` more bytes to the stream that is the call's first capability. Returns the answer.
fn forge(words: &[usize], len: usize) -> Vec<u8> {
    let guest = Guest::current().unwrap();
    let grant = sandgate_core::protocol::Payload { offset: 0, len: 8 };
    let number = guest.mailbox.reader(grant).unwrap().word().unwrap();
    let mut writer = guest.mailbox.writer(guest.free_offset.get());
    words.iter().for_each(|word| writer.word(*word).unwrap());
    writer.write(&vec![1; len]).unwrap();
    let request = ToHost::Callback { number, arguments: writer.payload() };
    let Some(ToGuest::CallbackReturned(answer)) = guest.ask(request) else { panic!("no answer") };
    guest.mailbox.reader(answer).unwrap().to_vec(answer.len).unwrap()
}

both_backends!(
    #[test]
    fn a_forged_request_never_reaches_the_stream() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn to_reader(_: &mut dyn Read, words: &[usize], len: usize) -> Result<Vec<u8>, Fault> {
            Ok(forge(words, len))
        }
        #[sandboxed(in = SB)]
        fn to_writer(_: &mut dyn Write, words: &[usize], len: usize) -> Result<Vec<u8>, Fault> {
            Ok(forge(words, len))
        }
        let (mut input, mut output) = (Cursor::new(pattern(100)), Vec::new());
        assert_eq!(to_reader(&mut input, &[ENDLESS | READ, 3], 0).unwrap()[16..], [0, 1, 2]);
        to_writer(&mut output, &[ENDLESS | WRITE, 0], 2).unwrap();
        for (words, len) in [
            (&[][..], 0),
            (&[ENDLESS | READ], 0),
            (&[ENDLESS | READ, 1 << 20], 0),
            (&[ENDLESS | READ, usize::MAX], 0),
            (&[ENDLESS | READ, 1], 1),
            (&[READ, 1], 0),
            (&[ENDLESS | WRITE, 0], 1),
            (&[ENDLESS | SEEK, 0], 0),
            (&[ENDLESS | 99, 0], 0),
        ] {
            assert_eq!(
                kind_of(to_reader(&mut input, words, len)),
                FaultKind::BadReply,
                "{words:?}"
            );
        }
        for (words, len) in [([ENDLESS | READ, 1], 0), ([ENDLESS | WRITE, 0], 1 << 20)] {
            assert_eq!(kind_of(to_writer(&mut output, &words, len)), FaultKind::BadReply);
        }
        assert_eq!((input.position(), output), (3, vec![1, 1]));
    }

    #[test]
    fn a_reader_that_fills_nothing_in_gives_away_no_other_bytes() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn read(input: &mut dyn Read) -> Vec<u8> {
            let mut bytes = vec![1; 5000];
            input.read_exact(&mut bytes).unwrap();
            bytes
        }
        assert!(read(&mut io::repeat(7)) == [7; 5000]);
        assert!(read(&mut reader(|buffer| Ok(buffer.len()))) == [0; 5000]);
    }

    #[test]
    fn the_bytes_that_a_writer_is_given_do_not_change_under_it() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn scribble(output: &mut dyn Write) {
            let guest = Guest::current().unwrap();
            // Where `forge` will put the bytes.
            let bytes =
                guest.mailbox.writer(guest.free_offset.get()).claim(80).unwrap() as usize + 16;
            let is_done = std::sync::atomic::AtomicBool::new(false);
            thread::scope(|scope| {
                scope.spawn(|| {
                    let running = |_: &u64| !is_done.load(std::sync::atomic::Ordering::SeqCst);
                    for turn in (0..).take_while(running) {
                        // SAFETY: the mailbox is mapped there, and only the host reads it.
                        unsafe { (bytes as *mut u64).write_volatile(turn) };
                        thread::sleep(Duration::from_millis(1));
                    }
                });
                forge(&[ENDLESS | WRITE, 0], 64);
                is_done.store(true, std::sync::atomic::Ordering::SeqCst);
            });
            output.flush().unwrap();
        }
        let mut looks = Vec::new();
        scribble(&mut writer(|bytes| {
            looks.push(bytes.to_vec());
            thread::sleep(Duration::from_millis(100));
            looks.push(std::hint::black_box(bytes).to_vec());
            Ok(bytes.len())
        }));
        assert_eq!(looks[0], looks[1]);
    }

    #[test]
    fn a_stream_is_refused_after_its_call_and_on_a_thread_that_it_is_not_for() {
        sandboxes!(SB);
        type Kept = &'static mut (dyn Read + Send);
        thread_local!(static KEPT: Cell<Option<Kept>> = Cell::default());
        fn keep(input: &mut dyn Read) -> Kept {
            // SAFETY: in a guest a stream is a number, and borrows nothing.
            unsafe { mem::transmute(input) }
        }
        #[sandboxed(in = SB)]
        fn use_the_last_one(input: &mut (dyn Read + Send)) -> Result<(), Fault> {
            KEPT.replace(Some(keep(input))).map(|earlier| earlier.read(&mut [0]));
            Ok(())
        }
        #[sandboxed(in = SB)]
        fn smuggle(input: &mut dyn Read) -> Result<(), Fault> {
            let input = keep(input);
            let _ = thread::spawn(|| input.read(&mut [0])).join();
            Ok(())
        }
        let never = &mut reader(|_| panic!("a kept stream was read"));
        use_the_last_one(never).unwrap();
        assert_eq!(kind_of(use_the_last_one(never)), FaultKind::StaleHandle);
        use_the_last_one(never).unwrap();
        let later = SB.call(|()| KEPT.take().unwrap().read(&mut [0]).is_ok(), ());
        assert_eq!(kind_of(later), FaultKind::StaleHandle);
        assert_mentions(smuggle(never).unwrap_err(), "without `+ Send`");
    }
);
