//! Uses each part of sandgate that asks something of the kernel or the loader.

use std::fs::{self, File};
use std::hint::black_box;
use std::net::UdpSocket;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use std::{env, io, process, thread};

use sandgate::{Dir, Fault, FaultKind, Sandbox, Shared, sandboxed};

static COUNT: AtomicU32 = AtomicU32::new(0);

#[sandboxed(in = sandbox)]
fn count(sandbox: &Sandbox) -> u32 {
    COUNT.fetch_add(1, SeqCst) + 1
}

#[sandboxed(in = sandbox)]
fn copy(sandbox: &Sandbox, mut from: &File, suffix: &Shared, into: &Dir) -> io::Result<()> {
    let mut staged = File::create("/tmp/staged")?;
    io::copy(&mut from, &mut staged)?;
    fs::write(into.path().join("copy"), [&fs::read("/tmp/staged")?, &suffix[..]].concat())
}

#[sandboxed(in = sandbox)]
fn echo(sandbox: &Sandbox, bytes: &[u8]) -> Vec<u8> {
    bytes.to_vec()
}

#[inline(never)]
pub fn write_wild((): ()) {
    // SAFETY: it ends only the guest.
    unsafe { black_box(0xdead0 as *mut u8).write(1) }
}

#[track_caller]
pub fn assert_fault(result: Result<(), Fault>, kind: FaultKind) -> Fault {
    let fault = result.unwrap_err();
    assert_eq!(fault.kind(), kind, "{fault}");
    fault
}

/// The sandbox must get `backend`, and have each of `report` in its report.
pub fn run(wanted: &str, backend: &str, report: &[&str]) {
    let builder = crate::sandbox(wanted).memory_limit(64 << 20).temp_dir(1 << 20);
    let sandbox = &*builder.allow_network().build();
    let said = sandbox.report().to_string();
    assert_eq!(sandbox.active_backend().unwrap().to_string(), backend, "{said}");
    assert!(report.iter().all(|part| said.contains(part)), "{said}");

    assert_eq!([count(sandbox), count(sandbox), COUNT.load(SeqCst)], [1, 2, 0]);
    use_files(sandbox);
    assert_eq!(count(sandbox), 3, "the guest has outlived its loans");
    sandbox.call(|()| thread::spawn(|| eprint!("")).join().unwrap(), ()).unwrap();
    let large = vec![7u8; 3 << 20];
    assert!(echo(sandbox, &large) == large);
    assert!(sandbox.call(|()| UdpSocket::bind("127.0.0.1:0").is_ok(), ()).unwrap());
    assert!(!sandbox.call(|()| File::open("/etc/passwd").is_ok(), ()).unwrap());
    survive_faults(sandbox);

    sandbox.snapshot(|()| COUNT.store(10, SeqCst), ()).unwrap();
    assert_eq!([count(sandbox), count(sandbox), count(&sandbox.session().unwrap())], [11, 12, 11]);
}

fn use_files(sandbox: &Sandbox) {
    let folder = env::temp_dir().join(format!("deployed-{}", process::id()));
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("original"), "text").unwrap();
    let mut suffix = Shared::read_only(sandbox, 1).unwrap();
    suffix[0] = b'!';
    let original = File::open(folder.join("original")).unwrap();
    copy(sandbox, &original, &suffix, &Dir::writable(&folder).unwrap()).unwrap();
    assert_eq!(fs::read(folder.join("copy")).unwrap(), b"text!");
    fs::remove_dir_all(folder).unwrap();
}

fn survive_faults(sandbox: &Sandbox) {
    let crash = assert_fault(sandbox.call(write_wild, ()), FaultKind::Memory);
    assert!(crash.to_string().contains("workout::write_wild"), "{crash}");
    assert_fault(sandbox.call(|()| process::exit(3), ()), FaultKind::Exit);
    assert_fault(sandbox.call(|()| panic!("on purpose"), ()), FaultKind::Panic);
    let hoard = |()| while !black_box(vec![1u8; 8 << 20]).leak().is_empty() {};
    assert_fault(sandbox.call(hoard, ()), FaultKind::OutOfMemory);
    thread::scope(|scope| {
        let spinner = scope.spawn(|| sandbox.call(|()| while black_box(true) {}, ()));
        while !spinner.is_finished() {
            thread::sleep(Duration::from_millis(50));
            sandbox.cancel();
        }
        assert_fault(spinner.join().unwrap(), FaultKind::Cancelled);
    });
    assert_eq!(count(sandbox), 1);
}
