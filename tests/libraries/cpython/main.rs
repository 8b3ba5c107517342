//! CPython's own tests of the operating system. Each that passes in a plain process must pass in a
//! guest, unless `exceptions.txt` gives the reason why not.
//!
//! The arguments are the modules to run, such as `test_os`. `service.rs` runs before them.

mod exceptions;
mod interpreter;
mod service;

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Instant;
use std::{env, fs};

use exceptions::Exceptions;
use libraries::*;
use sandgate::Sandbox;

const PASSED: &str = "passed";

/// A plain process that runs one module, while a guest does.
struct Outside {
    process: Child,
    verdicts: PathBuf,
}

impl Outside {
    const FLAG: &str = "--outside";

    fn start(module: &str) -> Self {
        let folder = new_folder(&format!("{module}-outside"));
        let verdicts = folder.with_extension("verdicts");
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([Self::FLAG, module]).arg(&verdicts).stdin(Stdio::null());
        command.current_dir(&folder).env("HOME", &folder).env("TMPDIR", &folder);
        Self { process: command.spawn().unwrap(), verdicts }
    }

    fn main(module: &str, verdicts: &str) {
        let line =
            |test: String| format!("{test}\t{}\n", interpreter::run((module.into(), test.clone())));
        let lines: String = interpreter::tests_of(module.into()).into_iter().map(line).collect();
        fs::write(verdicts, lines).unwrap();
    }

    /// The tests that have passed.
    fn finish(mut self) -> Vec<String> {
        assert!(self.process.wait().unwrap().success(), "the plain process failed");
        let lines = fs::read_to_string(&self.verdicts).unwrap();
        let pairs = lines.lines().map(|line| line.split_once('\t').unwrap());
        pairs.filter(|(_, verdict)| *verdict == PASSED).map(|(test, _)| test.to_owned()).collect()
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// The sandbox that runs the tests.
struct Inside {
    sandbox: &'static Sandbox,
    granted: PathBuf,
    folders: usize,
}

impl Inside {
    fn new() -> Self {
        let granted = new_folder("granted");
        // The interpreter needs none of these. Its tests look at accounts, connect to
        // themselves, make links, and call back through ctypes.
        let sandbox = sandbox("CPython")
            .allow_read(&["/etc/passwd", "/etc/group", "/etc/nsswitch.conf"])
            .allow_write(grant(&granted))
            .allow_env(&["PATH"])
            .allow_network()
            .allow_links()
            .allow_jit();
        Self { sandbox: keep(sandbox), granted, folders: 0 }
    }

    /// Moves on to a fresh guest, in an empty folder.
    fn start_afresh(&mut self) {
        fn enter(folder: PathBuf) {
            env::set_current_dir(&folder).unwrap();
            for name in ["HOME", "TMPDIR"] {
                // SAFETY: a fresh guest has one thread.
                unsafe { env::set_var(name, &folder) };
            }
        }
        self.folders += 1;
        let folder = self.granted.join(self.folders.to_string());
        fs::create_dir(&folder).unwrap();
        self.sandbox.reset();
        inside(self.sandbox, enter, folder);
    }

    fn run(&mut self, module: &str, test: &str) -> String {
        let verdict = self.sandbox.call(interpreter::run, (module.into(), test.into()));
        verdict.unwrap_or_else(|fault| {
            self.start_afresh();
            fault.to_string()
        })
    }
}

/// Runs a module on both sides, and returns what is wrong.
fn compare(module: &str, guest: &mut Inside, exceptions: &Exceptions) -> Vec<String> {
    let (start, outside) = (Instant::now(), Outside::start(module));
    guest.start_afresh();
    let tests = inside(guest.sandbox, interpreter::tests_of, module.into());
    let mut verdicts: HashMap<_, _> =
        tests.iter().map(|test| (test, guest.run(module, test))).collect();
    let outside = outside.finish();

    let (mut passed, mut failed, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    for test in &outside {
        let mut verdict = verdicts.remove(test).unwrap_or_else(|| "not defined".to_owned());
        if verdict != PASSED && !exceptions.cover(test) {
            // Some tests measure time, and some trip over what an exception has left behind.
            guest.start_afresh();
            match guest.run(module, test) {
                again if again == PASSED => {
                    println!("{test} passed only by itself. Before: {verdict}");
                    verdict = again;
                }
                again => problems.push(format!("{test}: {again}")),
            }
        }
        if verdict == PASSED { &mut passed } else { &mut failed }.push(test.as_str());
    }
    assert!(!outside.is_empty(), "no test of {module} passes outside");
    println!("{module}: {} of {}, in {:.0?}", passed.len(), outside.len(), start.elapsed());
    // An entry is still needed if its tests fail outside as well, on this machine.
    let others = verdicts.iter().filter(|(_, verdict)| *verdict != PASSED);
    failed.extend(others.map(|(test, _)| test.as_str()));
    let needless = exceptions.needless(&passed, &failed).into_iter();
    problems.extend(needless.map(|entry| format!("{entry}: passes, so it is no exception")));
    problems
}

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let [flag, module, verdicts] = &arguments[..]
        && flag == Outside::FLAG
    {
        Outside::main(module, verdicts);
        return ExitCode::SUCCESS;
    }
    service::check();
    let (mut guest, exceptions) = (Inside::new(), Exceptions::on(&backend()));
    let problems: Vec<String> =
        arguments.iter().flat_map(|module| compare(module, &mut guest, &exceptions)).collect();
    if problems.is_empty() {
        return ExitCode::SUCCESS;
    }
    println!("{}\n\n{}", refusals(guest.sandbox), problems.join("\n"));
    ExitCode::FAILURE
}
