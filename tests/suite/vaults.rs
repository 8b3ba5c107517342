//! A guest's memory is closed to the host and to other sandboxes, however many there are.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{mem, ptr, thread};

use sandgate::{Callback, HostMemory};

use crate::harness::*;

const PLACES: [&str; 3] = ["static", "heap", "stack"];

/// Makes a key in each of [`PLACES`], and returns it with its addresses.
fn make_key((): ()) -> (u64, [usize; 3]) {
    static KEY: AtomicU64 = AtomicU64::new(0);
    let key = RandomState::new().hash_one(0);
    KEY.store(key, Relaxed);
    let stack = black_box([key; 8192]);
    let places = [KEY.as_ptr().cast_const(), Box::into_raw(Box::new(key)), stack.as_ptr()];
    (key, places.map(|place| place.expose_provenance()))
}

fn stray_read(address: usize) -> u64 {
    // SAFETY: this runs only in a guest or a child process, where a crash is the expected end.
    unsafe { ptr::with_exposed_provenance::<u64>(address).read_volatile() }
}

fn many(count: usize) -> Vec<&'static Sandbox> {
    let make = |number| &*Box::leak(Box::new(Sandbox::named(format!("number {number}").leak())));
    (0..count).map(make).collect()
}

both_backends!(
    #[test]
    fn a_stray_read_in_the_host_does_not_get_the_key() {
        needs_backend!();
        let Some(case) = child_case() else {
            for case in PLACES.into_iter().chain(["callback", "thread"]) {
                let outcome = Child::this_test().case(case).run();
                assert_mentions(&outcome.stdout, "reading");
                // The host may have memory of its own at a worker's address.
                if BACKEND == Backend::Mpk || outcome.status.signal().is_some() {
                    assert_eq!(outcome.status.signal(), Some(libc::SIGSEGV), "{case}: {outcome}");
                } else {
                    outcome.assert_passed();
                }
            }
            return;
        };
        sandboxes!(VAULT);
        #[sandboxed(in = VAULT)]
        fn busy(callback: Callback<'_, (), ()>) -> Vec<u8> {
            callback.call(());
            vec![1; 1 << 20]
        }
        // A large result makes the host copy from the guest's memory. That must not leave it open.
        busy(Callback::new(&mut |()| ()));
        let (key, addresses) = VAULT.call(make_key, ()).unwrap();
        let address = addresses[PLACES.iter().position(|place| *place == case).unwrap_or(1)];
        assert_eq!(VAULT.call(stray_read, address).unwrap(), key);
        let read = move |()| {
            println!("reading");
            assert_ne!(stray_read(address), key);
        };
        match &*case {
            "callback" => drop(busy(Callback::new(&mut { read }))),
            "thread" => thread::spawn(move || read(())).join().unwrap(),
            _ => read(()),
        }
    }

    #[test]
    fn another_sandbox_does_not_get_the_key() {
        sandboxes!(OTHER, READABLE.host_memory(HostMemory::Readable), VAULT.allow_calls(&[&OTHER]));
        #[sandboxed(in = OTHER)]
        fn read_for_the_vault(address: usize) -> Result<u64, Fault> {
            Ok(stray_read(address))
        }
        let (key, addresses) = VAULT.call(make_key, ()).unwrap();
        for address in addresses {
            assert_eq!(VAULT.call(stray_read, address).unwrap(), key);
            let attempts = [
                OTHER.call(stray_read, address),
                READABLE.call(stray_read, address),
                VAULT.call(read_for_the_vault, address).unwrap(),
            ];
            for attempt in attempts {
                assert!(BACKEND != Backend::Mpk || attempt.is_err());
                assert_ne!(attempt.ok(), Some(key));
            }
        }
    }
);

/// Counts the pages of data under no key that have `word` twice in the middle.
fn open_pages_with(word: u64) -> usize {
    let (memory, mut range, mut found) = (File::open("/proc/self/mem").unwrap(), 0..0, 0);
    for line in fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        let hex = |text| u64::from_str_radix(text, 16).unwrap();
        match Vec::from_iter(line.split_whitespace())[..] {
            [addresses, "rw-p" | "rw-s" | "r--s", ..] => {
                let (start, end) = addresses.split_once('-').unwrap();
                range = hex(start)..hex(end);
            }
            ["ProtectionKey:", key] => {
                for page in mem::take(&mut range).step_by(4096).filter(|_| key == "0") {
                    let mut words = [[0; 8]; 2];
                    _ = memory.read_at(words.as_flattened_mut(), page + 2048);
                    found += usize::from(words == [word.to_ne_bytes(); 2]);
                }
            }
            _ => {}
        }
    }
    found
}

#[test]
fn a_snapshot_is_as_closed_as_its_guest() {
    const BACKEND: Backend = Backend::Mpk;
    const KEY: u64 = 0x5ec2_e75e_c2e7_5ec2;
    static SMALL: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];
    alone!();
    sandboxes!(VAULT);
    let fill = |()| {
        SMALL.iter().for_each(|word| word.store(KEY, Relaxed));
        black_box(vec![KEY; 1 << 16].leak());
    };
    VAULT.snapshot(fill, ()).unwrap();
    assert_eq!(open_pages_with(KEY), 0);
    black_box(vec![KEY; 1024].leak());
    assert_ne!(open_pages_with(KEY), 0);
}

#[test]
fn twenty_four_sandboxes_work_at_once_under_auto() {
    const BACKEND: Backend = Backend::Process;
    alone!();
    let (sandboxes, barrier) = (many(24), &Barrier::new(24));
    thread::scope(|scope| {
        for sandbox in &sandboxes {
            scope.spawn(move || {
                let made = sandbox.call(make_key, ());
                barrier.wait();
                let (key, [address, ..]) = made.unwrap();
                assert_eq!(sandbox.call(stray_read, address).unwrap(), key);
                assert_eq!(kind_of(sandbox.call(stray_read, 8)), FaultKind::Memory);
                assert_works(sandbox);
            });
        }
    });
}

#[test]
fn shutdown_gives_a_key_back() {
    const BACKEND: Backend = Backend::Mpk;
    alone!();
    static PINNED: Sandbox = Sandbox::named("pinned").backend(Backend::Mpk);
    let sandboxes = many(24);
    let backend = |index: usize| sandboxes[index].active_backend().unwrap();
    let with_keys = (0..24).take_while(|index| backend(*index) == Backend::Mpk).count();
    assert!((14..=15).contains(&with_keys), "{with_keys} sandboxes got keys");
    assert_mentions(sandboxes[with_keys].report(), "no protection key is free");
    assert_eq!(kind_of(PINNED.warm_up()), FaultKind::Unavailable);

    let (_, [address, ..]) = sandboxes[0].call(make_key, ()).unwrap();
    sandboxes[0].shutdown();
    assert_works(&PINNED);
    // The key's next owner gets nothing of the last one's.
    assert!(PINNED.call(stray_read, address).is_err());
    assert_eq!(backend(0), Backend::Process);
    PINNED.shutdown();
    assert_eq!(backend(23), Backend::Mpk);
}
