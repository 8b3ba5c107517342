//! Sandboxes that are made and dropped at run time.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs};

use sandgate::Shared;

use super::*;

#[sandboxed(in = sandbox)]
fn read_file(sandbox: &Sandbox, path: &std::path::Path) -> Result<Option<String>, Fault> {
    Ok(fs::read_to_string(path).ok())
}

#[sandboxed(in = sandbox)]
fn first_byte(sandbox: &Sandbox, buffer: &Shared) -> Result<u8, Fault> {
    Ok(buffer[0])
}

fn variable(sandbox: &Sandbox, name: &str) -> Option<String> {
    sandbox.call(|name: String| env::var(name).ok(), name.into()).unwrap()
}

both_backends!(
    #[test]
    fn two_with_one_name_share_no_state_grant_handle_or_buffer() {
        builders!(2);
        let scratch = Scratch::new();
        let files = ["a", "b"].map(|name| scratch.join(name));
        files.iter().for_each(|file| fs::write(file, "secret").unwrap());
        let [a, b] = files.each_ref().map(|file| builder().allow_read([file]).build());
        assert_eq!([&a, &a, &b].map(|it| next(it).unwrap()), [1, 2, 1]);
        assert_eq!(read_file(&a, &files[0]).unwrap().as_deref(), Some("secret"));
        assert_eq!(read_file(&a, &files[1]).unwrap(), None);
        assert_eq!(read_file(&b, &files[0]).unwrap(), None);
        let buffer = Shared::read_only(&a, 1).unwrap();
        assert_eq!(first_byte(&a, &buffer).unwrap(), 0);
        assert_eq!(kind_of(first_byte(&b, &buffer)), FaultKind::Denied);
        crash(&a);
        assert_eq!((next(&a).unwrap(), next(&b).unwrap()), (1, 2));
        assert_eq!((a.stats().faults, b.stats().faults), (1, 1));
    }

    #[test]
    fn one_path_in_place_of_a_list_grants_that_path_and_not_the_root() {
        builders!(1);
        let scratch = Scratch::new();
        let file: PathBuf = scratch.join("granted");
        fs::write(&file, "text").unwrap();
        for sandbox in [builder().allow_read(&file), builder().allow_write(file.components())] {
            let sandbox = sandbox.build();
            assert_eq!(read_file(&sandbox, &file).unwrap().as_deref(), Some("text"));
            assert_eq!(read_file(&sandbox, "/etc/passwd".as_ref()).unwrap(), None);
        }
    }

    #[test]
    fn variables_come_from_any_list_of_pairs() {
        builders!(1);
        let map = HashMap::from([("A".to_owned(), "1".to_owned())]);
        let constant: &[(&str, &str)] = &[("A", "1")];
        let all = [builder().env([("A", "1")]), builder().env(constant), builder().env(&map)];
        for sandbox in all {
            assert_eq!(variable(&sandbox.build(), "A").as_deref(), Some("1"));
        }
        let fault = next(&builder().env([("A=B", "1")]).build()).unwrap_err();
        assert_mentions(fault, "\"A=B\": its name contains '='");
        let passed = builder().allow_env(vec!["PAT*".to_owned()]).build();
        assert_eq!(variable(&passed, "PATH"), env::var("PATH").ok());
    }

    #[test]
    fn a_fault_and_a_handle_outlive_their_sandbox() {
        builders!(1);
        let sandbox = builder().timeout(Duration::from_millis(20)).build();
        let fault = spin(&sandbox).unwrap_err();
        drop(sandbox);
        assert_mentions(fault, "sandbox \"tenant\"");
        let sandbox = builder().build();
        let handle = keep(&sandbox, 7).unwrap();
        assert_eq!(read(&handle).unwrap(), 7);
        drop(sandbox);
        assert_eq!(kind_of(read(&handle)), FaultKind::StaleHandle);
    }

    #[test]
    fn making_and_dropping_many_leaks_nothing() {
        // The allocator's caches would count as memory in use.
        alone!("GLIBC_TUNABLES" = "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1");
        builders!(1);
        let use_one = |number: usize| {
            let settings = builder().env([("NUMBER", number.to_string())]).allow_read(["/usr"]);
            let sandbox = match number % 4 {
                0 => settings,
                1 => settings.deadline(FOR_EVER).memory_limit(1 << 30).idle_timeout(FOR_EVER),
                2 => settings.spares(1).instances(2),
                _ => settings.temp_dir(1 << 20),
            }
            .build();
            match number % 3 {
                0 => drop(keep(&sandbox, 1).unwrap()),
                1 => sandbox.setup(|()| (), ()).unwrap(),
                _ => sandbox.snapshot(|()| (), ()).unwrap(),
            }
            let session = sandbox.session_until(std::time::Instant::now() + FOR_EVER).unwrap();
            assert_eq!(next(&session).unwrap(), 1);
        };
        (0..12).for_each(use_one);
        let (usage, heap) = (Usage::now(), heap_in_use());
        let count =
            env::var("SANDGATE_TEST_SANDBOXES").map_or(scaled(120), |it| it.parse().unwrap());
        (0..count).for_each(use_one);
        // Those that never start are cheap.
        (0..scaled(10_000)).for_each(|_| _ = builder().allow_read(["/usr"]).build().stats());
        usage.assert_no_growth();
        wait_until("the heap is back", || heap_in_use() <= heap + (4 << 10));
    }
);

/// The first ones get the protection keys, if there are any.
#[test]
fn two_hundred_are_alive_at_once() {
    const BACKEND: Backend = Backend::Process;
    alone!();
    let make = |number: usize| Sandbox::builder("tenant").env([("ID", number.to_string())]).build();
    let tenants: Vec<Arc<Sandbox>> = (0..scaled(200).max(20)).map(make).collect();
    for round in 1..=2 {
        for (number, tenant) in tenants.iter().enumerate() {
            assert_eq!(variable(tenant, "ID"), Some(number.to_string()));
            assert_eq!(next(tenant).unwrap(), round);
        }
    }
}
