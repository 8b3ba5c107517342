//! A corrupted guest cannot hand the host an invalid value, and nothing crosses that should not.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::thread;

use sandgate_core::guest::Guest;
use sandgate_core::protocol::ToHost;
use sandgate_core::protocol::frame::{Frame, Kind};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_fast::Sink;

use crate::harness::*;
use crate::probes::*;

#[derive(Serialize, Deserialize, Debug, PartialEq)]
enum Colour {
    Red,
    Green,
}

/// Checks that `bad` is refused, and that `good` would have passed in its place.
#[track_caller]
fn assert_validated<T>(sandbox: &'static Sandbox, good: T, bad: &[u8])
where
    T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug,
{
    let fault = sandbox.call(forge::<T>, bad.to_vec()).map(drop).unwrap_err();
    assert_eq!(fault.kind(), FaultKind::BadReply, "{fault}");
    assert_eq!(sandbox.call(forge::<T>, serde_fast::to_vec(&good).unwrap()).unwrap(), good);
    sandbox.reset();
}

fn send((kind, flags, word, offset, len): (u16, u16, usize, usize, usize)) -> u8 {
    Guest::current().unwrap().ask(Frame { kind, flags, word, offset, len });
    0
}

/// The request that the guest is serving.
fn request() -> Vec<u8> {
    let mailbox = Guest::current().unwrap().mailbox;
    let frame = mailbox.frame();
    mailbox.reader(frame.payload()).unwrap().to_vec(frame.len).unwrap()
}

/// The word at `address`, if the guest can read it.
fn peek(address: usize) -> Option<u64> {
    let (mut pipe, mut word) = ([0i32; 2], 0u64);
    system_call(libc::SYS_pipe2, &[pipe.as_mut_ptr() as usize]).unwrap();
    system_call(libc::SYS_write, &[pipe[1] as usize, address, 8]).ok()?;
    system_call(libc::SYS_read, &[pipe[0] as usize, &raw mut word as usize, 8]).unwrap();
    Some(word)
}

both_backends!(
    #[test]
    fn invalid_values_are_refused() {
        sandboxes!(SB);
        assert_validated(&SB, true, &[2]);
        assert_validated(&SB, 'x', &0xd800u32.to_ne_bytes());
        assert_validated(&SB, 'x', &0x11_0000u32.to_ne_bytes());
        assert_validated(&SB, Some(1u8), &[2, 1]);
        assert_validated(&SB, Colour::Green, &[0xfc; 4]);
        assert_validated(&SB, String::from("ab"), &counted(2, b"a\xff"));
        assert_validated(&SB, vec![true; 2], &counted(2, &[1, 2]));
        assert_validated(&SB, std::num::NonZeroU8::MIN, &[0]);
    }

    #[test]
    fn forged_lengths_are_refused() {
        sandboxes!(SB);
        for count in [1, 3, 1 << 20] {
            assert_validated(&SB, vec![1u8, 2], &counted(count, &[1, 2]));
        }
        assert_validated(&SB, 7u32, &[7]);
        for count in [1 << 40, usize::MAX / 8 + 1, usize::MAX] {
            let kind = kind_of(SB.call(forge::<Vec<u64>>, counted(count, &[0; 8])));
            assert_eq!(kind, FaultKind::BadReply, "{count}");
        }
    }

    #[test]
    fn forged_frames_are_refused() {
        sandboxes!(SB);
        let reply = Kind::Reply as u16;
        for (kind, offset, len) in [
            (reply, 0, usize::MAX),
            (reply, 0, 1 << 40),
            (reply, 0, 1 << 20),
            (reply, usize::MAX - 63, 64),
            (0, 0, 1),
            (Kind::Call as u16, 0, 1),
            (Kind::Ready as u16, 0, 1),
            (Kind::Map as u16, 0, 1),
            (u16::MAX, 0, 1),
        ] {
            let result = SB.call(send, (kind, 0, 0, offset, len));
            assert_eq!(kind_of(result), FaultKind::BadReply, "{kind}, {offset}, {len}");
        }
        assert_eq!(
            kind_of(SB.call(send, (Kind::Callback as u16, 0, 0, 0, 0))),
            FaultKind::StaleHandle
        );
        SB.call(send, (Kind::Nested as u16, 0, usize::MAX, 0, 0)).unwrap_err();
        let about_no_function = SB.call(send, (Kind::Locate as u16, 0, usize::MAX, 0, 0));
        assert_mentions(about_no_function.unwrap_err(), "no #[sandboxed] function");
        assert_works(&SB);
    }

    #[test]
    fn a_destructor_cannot_export_handles() {
        struct Exports;
        impl Drop for Exports {
            fn drop(&mut self) {
                send((Kind::ExportObject as u16, 0, 1 << 28, 0, 0));
            }
        }
        #[sandboxed(in = SB)]
        fn make() -> Result<sandgate::Handle<Exports>, Fault> {
            Ok(sandgate::Handle::new(Exports))
        }
        sandboxes!(SB);
        drop(make().unwrap());
        assert_eq!(kind_of(SB.call(drop, ())), FaultKind::BadReply);
        assert_works(&SB);
    }

    #[test]
    fn pointers_outside_the_guest_or_into_a_hole_are_refused() {
        const LEN: usize = 2 * PAGE;
        /// Replies with a vector whose bytes the host is to fetch from `address`.
        fn point_at(address: usize) -> Vec<u8> {
            const OUT_OF_BAND: usize = 0xb10c << 48;
            send((Kind::Run as u16, 1, address, 0, LEN));
            forge(counted(OUT_OF_BAND | LEN, &[]))
        }
        sandboxes!(SB);
        let secret = vec![7u8; LEN];
        for address in [secret.as_ptr() as usize, 0, usize::MAX - PAGE] {
            assert_eq!(kind_of(SB.call(point_at, address).map(drop)), FaultKind::BadReply);
        }
        let own = |has_hole| {
            let start = map(LEN, libc::PROT_READ).unwrap();
            if has_hole {
                system_call(libc::SYS_munmap, &[start + PAGE, PAGE]).unwrap();
            }
            point_at(start)
        };
        assert_eq!(kind_of(SB.call(own, true).map(drop)), FaultKind::BadReply);
        // A worker may send no pointer at all.
        assert_eq!(SB.call(own, false).ok(), (BACKEND == Backend::Mpk).then(|| vec![0; LEN]));
    }

    #[test]
    fn rows_of_any_length_arrive_in_order() {
        fn rows(count: usize) -> (Vec<u8>, Vec<Vec<u32>>, Vec<u8>) {
            let row = |index: usize| vec![index as u32; [255, 256, 0, 5000, 300][index % 5]];
            (vec![1; 20_000], (0..count).map(row).collect(), vec![2; 30_000])
        }
        sandboxes!(SB);
        for count in [0, 3, 4, 107, 300] {
            assert!(SB.call(rows, count).unwrap() == rows(count), "{count}");
        }
    }

    #[test]
    fn forged_tables_of_rows_are_refused() {
        const LEN: usize = 1024;
        static ROW: [u8; LEN] = [3; LEN];
        /// Replies with one row. Each `None` stands for the honest address.
        fn table(
            (table, count, align, row, len): (Option<usize>, usize, u16, Option<usize>, usize),
        ) -> Vec<Vec<u8>> {
            let own = ROW.to_vec();
            let places = [[row.unwrap_or(own.as_ptr() as usize), len]; 2];
            send((
                Kind::RunTable as u16,
                align,
                table.unwrap_or(places.as_ptr() as usize),
                0,
                count,
            ));
            forge(counted(1, &counted(0xb10c << 48 | len, &[])))
        }
        sandboxes!(SB);
        let secret = ROW.to_vec();
        let hosts_table = [secret.as_ptr() as usize, LEN];
        for forged in [
            (Some(hosts_table.as_ptr() as usize), 1, 1, None, LEN),
            (None, 1, 1, Some(hosts_table[0]), LEN),
            (None, 0, 1, None, LEN),
            (None, 2, 1, None, LEN),
            (None, usize::MAX, 1, None, LEN),
            (None, 1, 3, None, LEN),
            (None, 1, 1, None, LEN - 1),
            (None, 1, 1, None, 1 << 40),
        ] {
            assert_eq!(kind_of(SB.call(table, forged)), FaultKind::BadReply, "{forged:?}");
        }
        // A worker may send no table at all.
        let honest = SB.call(table, (None, 1, 1, None, LEN)).ok();
        assert_eq!(honest, (BACKEND == Backend::Mpk).then(|| vec![secret]));
    }

    #[test]
    fn a_bad_reply_leaves_mut_arguments_untouched() {
        /// Changes every argument, and claims that `names` has `count` elements.
        #[sandboxed(in = SB)]
        fn change(
            numbers: &mut [u8],
            total: &mut u32,
            names: &mut [String],
            count: usize,
            result: u8,
        ) -> Result<bool, Fault> {
            numbers.fill(9);
            let _ = (total, names);
            let mut reply = request()[..size_of::<usize>() + numbers.len()].to_vec();
            reply.extend(9u32.to_ne_bytes());
            reply.extend(counted(count, &counted(1, b"9").repeat(count)));
            reply.extend(serde_fast::to_vec(&Ok::<u8, Fault>(result)).unwrap());
            forge(reply)
        }
        sandboxes!(SB);
        let attempt = |count, result| {
            let mut args = ([1; 4], 1, ["1".to_owned()]);
            (
                change(&mut args.0, &mut args.1, &mut args.2, count, result)
                    .map_err(|fault| fault.kind()),
                args,
            )
        };
        for (count, result) in [(0, 1), (2, 1), (1, 2)] {
            assert_eq!(
                attempt(count, result),
                (Err(FaultKind::BadReply), ([1; 4], 1, ["1".into()]))
            );
        }
        assert_eq!(attempt(1, 1), (Ok(true), ([9; 4], 9, ["9".into()])));
    }

    #[test]
    fn bytes_that_change_while_they_are_read_never_make_an_invalid_value() {
        const LEN: usize = 256 << 10;
        fn flicker((): ()) -> String {
            static RUNNING: std::sync::Barrier = std::sync::Barrier::new(2);
            let guest = Guest::current().unwrap();
            let mut writer = guest.mailbox.writer(0);
            writer.write(&counted(LEN, &vec![b'a'; LEN - 1])).unwrap();
            let last = writer.claim(1).unwrap() as usize;
            thread::spawn(move || {
                // SAFETY: the mailbox stays mapped for as long as the guest lives.
                let last = unsafe { AtomicU8::from_ptr(last as *mut u8) };
                last.store(b'a', Relaxed);
                RUNNING.wait();
                loop {
                    last.fetch_xor(0x80, Relaxed);
                }
            });
            RUNNING.wait();
            guest.ask(ToHost::Reply { len: writer.payload().len });
            unreachable!()
        }
        sandboxes!(SB);
        for _ in 0..scaled(50) {
            match SB.call(flicker, ()) {
                Ok(text) => assert_eq!((text.len(), text.as_bytes()[LEN - 1]), (LEN, b'a')),
                Err(fault) => assert_eq!(fault.kind(), FaultKind::BadReply, "{fault}"),
            }
            SB.reset();
        }
    }

    #[test]
    fn padding_and_spare_capacity_do_not_cross() {
        const POISON: u8 = 0xa5;
        #[derive(Serialize, Deserialize)]
        #[repr(C)]
        struct Padded {
            small: u8,
            large: u64,
        }
        #[sandboxed(in = SB)]
        fn received(_one: &Padded, _many: &[Padded], _bytes: &Vec<u8>) -> Vec<u8> {
            request()
        }
        sandboxes!(SB);
        let mut padded = [const { MaybeUninit::<Padded>::uninit() }; 4];
        // SAFETY: the pointer covers the array, and any bytes are valid for both fields.
        let padded: &[Padded; 4] = unsafe {
            padded.as_mut_ptr().write_bytes(POISON, 4);
            for item in &mut padded {
                (&raw mut (*item.as_mut_ptr()).small).write(1);
                (&raw mut (*item.as_mut_ptr()).large).write(2);
            }
            &*black_box(padded.as_ptr()).cast()
        };
        let mut bytes = vec![POISON; 64];
        bytes.clear();
        bytes.extend(b"sent");
        let seen = received(&padded[0], padded, &bytes);
        assert!(
            seen.ends_with(b"sent") && !seen.windows(2).any(|pair| pair == [POISON; 2]),
            "{seen:x?}"
        );
    }

    #[test]
    fn nothing_of_a_discarded_guest_is_readable_by_the_next() {
        /// Spreads the complement of `key`, so that no request holds the secret, and says where.
        fn spread(key: u64) -> Vec<usize> {
            static STATIC: AtomicU64 = AtomicU64::new(0);
            STATIC.store(!key, Relaxed);
            let stack = black_box([!key; 32 << 10]);
            let heap = |len: usize| &raw const vec![!key; len].leak()[len / 2] as usize;
            let mut places =
                vec![STATIC.as_ptr() as usize, stack.as_ptr() as usize, heap(64), heap(1 << 17)];
            let mailbox = Guest::current().unwrap().mailbox;
            let in_mailbox = [1 << 10, 64 << 10, 1 << 20]
                .map(|at| mailbox.writer(at).claim(8).unwrap() as usize);
            for address in
                in_mailbox.into_iter().chain(map(PAGE, libc::PROT_READ | libc::PROT_WRITE))
            {
                // SAFETY: both kinds of place are aligned, writable and unused.
                unsafe { (address as *mut u64).write(!key) };
                places.push(address);
            }
            places
        }
        const KEY: u64 = 0x0123_4567_89ab_cdef;
        sandboxes!(SB);
        let found = |places: &[usize]| {
            let words = SB.call(
                |places: Vec<usize>| places.into_iter().map(peek).collect::<Vec<_>>(),
                places.to_vec(),
            );
            words.unwrap().iter().filter(|word| **word == Some(!KEY)).count()
        };
        let crash = || drop(SB.call(|()| -> () { std::process::abort() }, ()).unwrap_err());
        for discard in [&crash as &dyn Fn(), &|| SB.reset()] {
            let places = SB.call(spread, KEY).unwrap();
            assert_eq!(found(&places), places.len());
            discard();
            assert_eq!(found(&places), 0);
        }
    }
);
