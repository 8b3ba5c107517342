//! Writes arrive whole and in order, or their error is seen.

use std::io::BufWriter;

use super::*;

/// 10 bytes for each.
fn write_lines(output: &mut dyn Write, count: usize) -> io::Result<()> {
    (0..count).try_for_each(|line| output.write_all(format!("{line:9}\n").as_bytes()))
}

fn lines(count: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_lines(&mut bytes, count).unwrap();
    bytes
}

/// Takes `room` bytes, and then fails as a full disk does.
fn disk(mut room: usize) -> impl Write {
    writer(move |bytes| {
        let count = bytes.len().min(room);
        room -= count;
        if count == 0 { Err(io::Error::from_raw_os_error(libc::ENOSPC)) } else { Ok(count) }
    })
}

both_backends!(
    #[test]
    fn small_writes_are_gathered_and_keep_their_place_among_large_ones() {
        sandboxes!(SB);
        fn body(output: &mut dyn Write) -> io::Result<()> {
            write_lines(output, 20_000)?;
            output.write_all(&pattern(500_000))?;
            write_lines(output, 3)
        }
        #[sandboxed(in = SB)]
        fn inside(output: &mut dyn Write) -> io::Result<()> {
            body(output)
        }
        let (mut ours, mut theirs, mut writes) = (Vec::new(), Vec::new(), 0);
        inside(&mut writer(|bytes| {
            writes += 1;
            ours.write(bytes)
        }))
        .unwrap();
        body(&mut theirs).unwrap();
        assert!(ours == theirs);
        assert!(writes < 30, "{writes} writes");
    }

    #[test]
    fn writes_arrive_before_a_read_a_callback_and_another_streams_writes() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn talk(
            out: &mut dyn Write,
            err: &mut dyn Write,
            input: &mut dyn Read,
            callback: Callback<'_, (), ()>,
        ) -> io::Result<()> {
            for _ in 0..20 {
                out.write_all(b"1")?;
                input.read_exact(&mut [0])?;
                out.write_all(b"3")?;
                callback.call(());
                err.write_all(b"5")?;
                out.write_all(b"6")?;
                err.write_all(b"7")?;
            }
            Ok(())
        }
        let log = RefCell::new(Vec::new());
        let note = |bytes: &[u8]| log.borrow_mut().write(bytes);
        let mut callback = |()| _ = note(b"4");
        let input = &mut reader(|_| note(b"2"));
        talk(&mut writer(note), &mut writer(note), input, Callback::new(&mut callback)).unwrap();
        assert_eq!(String::from_utf8(log.take()).unwrap(), "1234567".repeat(20));
    }

    #[test]
    fn only_flush_flushes_the_callers_writer() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn flush_between(output: &mut dyn Write) -> io::Result<()> {
            write_lines(output, 30)?;
            output.flush()?;
            write_lines(output, 20)
        }
        let mut output = BufWriter::new(Vec::new());
        flush_between(&mut output).unwrap();
        assert_eq!((output.get_ref(), output.buffer()), (&lines(30), &lines(20)[..]));

        let mut failing = BufWriter::new(disk(5));
        assert_eq!(flush_between(&mut failing).unwrap_err().raw_os_error(), Some(libc::ENOSPC));
    }

    #[test]
    fn an_error_after_the_body_has_returned_is_the_result_or_a_fault() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn with_io_result(output: &mut dyn Write) -> io::Result<()> {
            write_lines(output, 100)
        }
        #[sandboxed(in = SB)]
        fn with_box(output: &mut dyn Write) -> Result<(), Box<dyn std::error::Error>> {
            Ok(write_lines(output, 100)?)
        }
        #[sandboxed(in = SB)]
        fn with_no_place(output: &mut dyn Write, then: Callback<'_, (), ()>) -> Result<(), Fault> {
            write_lines(output, 100).unwrap();
            then.call(());
            Ok(())
        }
        with_io_result(&mut disk(1000)).unwrap();
        assert_eq!(with_io_result(&mut disk(999)).unwrap_err().raw_os_error(), Some(libc::ENOSPC));
        assert_eq!(
            describe(with_io_result(&mut &mut [0; 999][..])),
            describe(write_lines(&mut &mut [0; 999][..], 100))
        );
        let boxed = with_box(&mut disk(999)).unwrap_err();
        assert_eq!(boxed.downcast_ref::<io::Error>().unwrap().kind(), ErrorKind::StorageFull);
        assert_eq!(SB.stats().restarts, 0);

        let fault = with_no_place(&mut disk(999), Callback::new(&mut |()| ())).unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Stream);
        assert_mentions(fault, "No space left");
    }

    #[test]
    fn a_body_that_ignores_only_its_flush_does_not_succeed_without_its_writes() {
        sandboxes!(SB);
        fn body(output: &mut dyn Write, how: u8) -> io::Result<()> {
            write_lines(output, 100)?;
            match how {
                0 => _ = output.flush(),
                1 => output.flush().map_err(|_| io::Error::other("its own words"))?,
                _ => _ = (output.write_all(&pattern(100_000)), output.flush()),
            }
            Ok(())
        }
        #[sandboxed(in = SB)]
        fn inside(output: &mut dyn Write, how: u8) -> io::Result<()> {
            body(output, how)
        }
        assert_eq!(describe(inside(&mut disk(999), 0)), describe(body(&mut disk(999), 0)));
        assert_eq!(inside(&mut disk(999), 1).unwrap_err().to_string(), "its own words");
        // It has seen a write fail, and has decided that this does not matter.
        inside(&mut disk(999), 2).unwrap();
        // The flush itself fails, and no write is lost.
        inside(&mut BufWriter::new(disk(999)), 0).unwrap();
    }

    #[test]
    fn an_error_of_gathered_writes_goes_to_that_writers_next_use() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn carry_on(output: &mut dyn Write, input: &mut dyn Read) -> [String; 3] {
            let written = describe(write_lines(output, 100));
            [written, describe(input.read(&mut [0])), describe(output.write(b"more"))]
        }
        let full = describe(disk(0).write(b"more"));
        assert_eq!(carry_on(&mut disk(999), &mut io::repeat(0)), ["()", "1", &full]);
    }

    #[test]
    fn each_result_of_an_unsteady_writer_is_the_one_outside() {
        sandboxes!(SB);
        fn body(output: &mut dyn Write) -> Vec<String> {
            (0..60).map(|turn| describe(output.write(&b"abcdefg"[..turn % 8]))).collect()
        }
        #[sandboxed(in = SB)]
        fn inside(output: &mut dyn Write) -> Vec<String> {
            body(output)
        }
        let run = |body: fn(&mut dyn Write) -> Vec<String>| {
            let mut offered = Vec::new();
            let results = body(&mut writer(|bytes| {
                offered.push(bytes.to_vec());
                match offered.len() {
                    4 | 30 => Ok(bytes.len() / 2),
                    5 | 31 => Err(ErrorKind::Interrupted.into()),
                    6 | 40 => Err(ErrorKind::WouldBlock.into()),
                    7 | 50 => Ok(0),
                    _ => Ok(bytes.len()),
                }
            }));
            (results, offered)
        };
        assert_eq!(run(inside), run(body));
    }

    #[test]
    fn gathered_writes_survive_a_writer_that_turns_unsteady() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn persist(output: &mut dyn Write) -> io::Result<()> {
            write_lines(output, 100)?;
            while output.flush().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {}
            Ok(())
        }
        let (mut taken, mut turn) = (Vec::new(), 0);
        persist(&mut writer(|bytes| {
            turn += 1;
            match (turn > 8, turn % 3) {
                (true, 0) => Err(ErrorKind::WouldBlock.into()),
                (true, 1) => Err(ErrorKind::Interrupted.into()),
                _ => taken.write(&bytes[..bytes.len().min(77)]),
            }
        }))
        .unwrap();
        assert_eq!(taken, lines(100));
    }

    #[test]
    fn what_was_written_before_a_panic_arrives() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn give_up(output: &mut dyn Write) -> Result<(), Fault> {
            write_lines(output, 100).unwrap();
            panic!("that is all")
        }
        let mut output = Vec::new();
        assert_mentions(give_up(&mut output).unwrap_err(), "that is all");
        assert_eq!(output, lines(100));
    }
);
