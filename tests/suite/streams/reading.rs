//! Readers give what they give outside, and lose nothing.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};

use serde::{Deserialize, Serialize};

use super::*;

/// Counts its reads, and seeks only as `may_seek` allows.
struct Picky {
    bytes: Cursor<Vec<u8>>,
    reads: usize,
    may_seek: fn(from: u64, to: u64) -> bool,
}

impl Picky {
    fn new(len: usize, may_seek: fn(u64, u64) -> bool) -> Self {
        Self { bytes: Cursor::new(pattern(len)), reads: 0, may_seek }
    }
}

impl Read for Picky {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reads += 1;
        self.bytes.read(buffer)
    }
}

impl Seek for Picky {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let from = self.bytes.position();
        let to = self.bytes.seek(to)?;
        if !(self.may_seek)(from, to) {
            self.bytes.set_position(from);
            return Err(io::Error::new(ErrorKind::Unsupported, "not that way"));
        }
        Ok(to)
    }
}

fn read_in_tens(input: &mut dyn Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 10 * count];
    bytes.chunks_mut(10).try_for_each(|ten| input.read_exact(ten))?;
    Ok(bytes)
}

#[derive(Serialize, Deserialize)]
enum Step {
    Read(usize),
    Start(u64),
    End(i64),
    Current(i64),
}

fn take_steps(input: &mut dyn ReadSeek, steps: &[Step]) -> Vec<String> {
    let take = |step: &Step| match *step {
        Step::Read(len) => {
            let mut bytes = vec![0; len];
            describe(input.read(&mut bytes).map(|count| (count, bytes.first(), bytes.last())))
        }
        Step::Start(to) => describe(input.seek(SeekFrom::Start(to))),
        Step::End(by) => describe(input.seek(SeekFrom::End(by))),
        Step::Current(by) => describe(input.seek(SeekFrom::Current(by))),
    };
    steps.iter().map(take).collect()
}

both_backends!(
    #[test]
    fn a_plain_reader_is_asked_for_just_what_the_body_asks_for() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn start_of(input: &mut dyn Read) -> io::Result<Vec<u8>> {
            read_in_tens(input, 50)
        }
        let (all, mut asked) = (pattern(5000), Vec::new());
        let mut rest = &all[..];
        let start = start_of(&mut reader(|buffer| {
            asked.push(buffer.len());
            rest.read(buffer)
        }));
        assert_eq!((&start.unwrap()[..], rest), all.split_at(500));
        assert_eq!(asked, [10; 50]);
    }

    #[test]
    fn each_result_of_a_read_is_the_one_outside() {
        sandboxes!(SB);
        fn body(input: &mut dyn Read) -> Vec<String> {
            let read = |len| {
                let mut bytes = vec![9; len];
                describe(input.read(&mut bytes).map(|count| (count, bytes)))
            };
            [4, 4, 4, 4, 4, 0, 4, 4, 4].map(read).into()
        }
        #[sandboxed(in = SB)]
        fn inside(input: &mut dyn Read) -> Vec<String> {
            body(input)
        }
        let moody = || {
            let mut turn = 0;
            reader(move |buffer| {
                turn += 1;
                match turn {
                    1 => b"ab".as_slice().read(buffer),
                    2 => Err(ErrorKind::Interrupted.into()),
                    3 => Err(ErrorKind::WouldBlock.into()),
                    4 => Ok(0),
                    6 => Err(io::Error::other(format!("asked for {}", buffer.len()))),
                    7 => Err(io::Error::from_raw_os_error(libc::ECONNRESET)),
                    8 => Err(io::Error::new(ErrorKind::InvalidData, "a bad block")),
                    _ => b"after the end".as_slice().read(buffer),
                }
            })
        };
        assert_eq!(inside(&mut moody()), body(&mut moody()));
    }

    #[test]
    fn what_is_read_ahead_is_given_back_before_a_callback_and_at_the_end() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn two_parts(
            input: &mut dyn ReadSeek,
            between: Callback<'_, (), ()>,
        ) -> io::Result<Vec<u8>> {
            let first = read_in_tens(input, 1000)?;
            between.call(());
            Ok([first, read_in_tens(input, 1000)?].concat())
        }
        let mut input = Picky::new(100_000, |_, _| true);
        assert!(two_parts(&mut input, Callback::new(&mut |()| ())).unwrap() == pattern(20_000));
        assert_eq!(input.bytes.position(), 20_000);
        assert!(input.reads < 50, "{} reads", input.reads);

        let scratch = Scratch::new();
        std::fs::write(scratch.join("input"), pattern(100_000)).unwrap();
        let (file, mut seen) = (File::open(scratch.join("input")).unwrap(), 0);
        let mut look = |()| seen = (&file).stream_position().unwrap();
        two_parts(&mut &file, Callback::new(&mut look)).unwrap();
        assert_eq!(seen, 10_000);
    }

    #[test]
    fn nothing_is_read_ahead_of_a_stream_that_cannot_seek_back() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn start_of(input: &mut dyn ReadSeek) -> io::Result<Vec<u8>> {
            read_in_tens(input, 50)
        }
        let mut forwards = Picky::new(2000, |from, to| to >= from);
        assert_eq!(start_of(&mut forwards).unwrap(), pattern(500));
        assert_eq!(forwards.bytes.position(), 500);

        let (pipe, mut other_end) = io::pipe().unwrap();
        other_end.write_all(&pattern(2000)).unwrap();
        let (mut pipe, mut next) = (File::from(OwnedFd::from(pipe)), [0]);
        assert_eq!(start_of(&mut pipe).unwrap(), pattern(500));
        pipe.read_exact(&mut next).unwrap();
        assert_eq!(next[0], pattern(501)[500]);

        // It passes the trial, and then does not take back what it has given.
        let error = start_of(&mut Picky::new(2000, |from, to| to + 1 >= from)).unwrap_err();
        assert_eq!(
            (error.kind(), error.to_string()),
            (ErrorKind::Unsupported, "not that way".into())
        );
        // The trial itself leaves this one a byte short, which a body must not read past.
        let error = start_of(&mut Picky::new(2000, |from, to| to <= from)).unwrap_err();
        assert_eq!(error.downcast::<Fault>().unwrap().kind(), FaultKind::Stream);
    }

    #[test]
    fn random_reads_and_seeks_match_those_outside() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn inside(input: &mut dyn ReadSeek, steps: &[Step]) -> Vec<String> {
            take_steps(input, steps)
        }
        for seed in 0..scaled(40) as u64 {
            let mut random = fastrand::Rng::with_seed(seed);
            let step = |_| match random.u8(..100) {
                0 => Step::Start(random.u64(..12_000)),
                1 => Step::End(random.i64(-12_000..100)),
                2 => Step::Current(random.i64(-3000..3000)),
                3 => Step::Current([0, i64::MIN][random.usize(..2)]),
                4 => Step::Read(random.usize(..3000)),
                _ => Step::Read(random.usize(..40)),
            };
            let steps: Vec<_> = (0..300).map(step).collect();
            let [mut ours, mut theirs] = [(); 2].map(|()| Cursor::new(pattern(10_000)));
            assert_eq!(inside(&mut ours, &steps), take_steps(&mut theirs, &steps), "seed {seed}");
            assert_eq!(ours.position(), theirs.position(), "seed {seed}");
        }
    }

    #[test]
    fn a_panic_in_the_stream_goes_on_in_the_caller() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn drain(input: &mut dyn Read) -> io::Result<u64> {
            io::copy(input, &mut io::sink())
        }
        assert_eq!(count(&SB), 1);
        let call = || drain(&mut reader(|_| panic_any(7u32)));
        assert_eq!(catch_unwind(AssertUnwindSafe(call)).unwrap_err().downcast_ref(), Some(&7u32));
        assert_eq!((count(&SB), drain(&mut &b"abc"[..]).unwrap()), (1, 3));
    }

    #[test]
    fn a_stream_may_be_longer_than_the_memory_limit() {
        sandboxes!(SB.memory_limit(32 << 20));
        #[sandboxed(in = SB)]
        fn drain(input: &mut dyn Read) -> io::Result<u64> {
            io::copy(&mut io::BufReader::with_capacity(1 << 20, input), &mut io::sink())
        }
        let len = 48 << 20;
        assert_eq!(drain(&mut reader(|buffer| Ok(buffer.len())).take(len)).unwrap(), len);
    }

    #[test]
    fn time_in_a_stream_does_not_count_towards_the_timeout() {
        sandboxes!(SB.timeout(TIMEOUT));
        #[sandboxed(in = SB)]
        fn read_once(input: &mut dyn Read) -> io::Result<usize> {
            input.read(&mut [0])
        }
        let mut slow = reader(|_| {
            std::thread::sleep(TIMEOUT * 3 / 2);
            Ok(1)
        });
        assert_eq!(read_once(&mut slow).unwrap(), 1);
    }
);
