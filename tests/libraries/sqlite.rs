//! SQLite locks its database against a second connection, keeps a write-ahead log, and vacuums
//! through a temporary file.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{fs, ptr, slice};

use libraries::*;
use sandgate::Sandbox;

type Database = *mut c_void;
type OnRow = unsafe extern "C" fn(&mut String, c_int, *const *const c_char, *mut c_void) -> c_int;

#[link(name = "sqlite3")]
unsafe extern "C" {
    fn sqlite3_open(path: *const c_char, database: &mut Database) -> c_int;
    fn sqlite3_exec(
        database: Database,
        sql: *const c_char,
        on_row: OnRow,
        rows: *mut c_void,
        message: *mut *mut c_char,
    ) -> c_int;
    fn sqlite3_errmsg(database: Database) -> *const c_char;
    fn sqlite3_close(database: Database) -> c_int;
}

/// Which of two connections does what, and how its answer must start.
type Script = [(usize, &'static str, &'static str)];

const CLOSE: &str = ".close";
const LOCKED: &str = "database is locked";

const LOCKS: &Script = &[
    (0, "CREATE TABLE t(n); INSERT INTO t VALUES (1); BEGIN EXCLUSIVE", "ok"),
    (1, "SELECT n FROM t", LOCKED),
    (0, "COMMIT; BEGIN IMMEDIATE; UPDATE t SET n = 2", "ok"),
    (1, "BEGIN; SELECT n FROM t", "ok 1"),
    (1, "UPDATE t SET n = 3", LOCKED),
    (0, "COMMIT", LOCKED),
    (1, "ROLLBACK", "ok"),
    (1, CLOSE, "ok"),
    // Closing one connection must not release the other's lock.
    (1, "SELECT n FROM t", LOCKED),
    (0, "COMMIT", "ok"),
    (1, "SELECT n FROM t", "ok 2"),
];

const WRITE_AHEAD_LOG: &Script = &[
    (0, "PRAGMA journal_mode = WAL; CREATE TABLE t(n); INSERT INTO t VALUES (1)", "ok wal"),
    (1, "BEGIN; SELECT n FROM t", "ok 1"),
    (0, "UPDATE t SET n = 2", "ok"),
    (1, "SELECT n FROM t", "ok 1"),
    (0, "PRAGMA wal_checkpoint(TRUNCATE)", "ok 1"),
    (1, "COMMIT; BEGIN IMMEDIATE; SELECT n FROM t", "ok 2"),
    (0, "UPDATE t SET n = 3", LOCKED),
    (1, "UPDATE t SET n = 4; COMMIT", "ok"),
    (0, "PRAGMA wal_checkpoint(TRUNCATE); SELECT n FROM t", "ok 0 0 0 4"),
];

/// What is left of the table is larger than the 2 MB of pages that SQLite keeps in memory.
const VACUUM: &Script = &[
    (
        0,
        "PRAGMA page_size = 65536; CREATE TABLE t(n, filling);
         WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 60)
         INSERT INTO t SELECT n, zeroblob(100000) FROM up; DELETE FROM t WHERE n % 3 = 0",
        "ok",
    ),
    (0, "VACUUM; PRAGMA freelist_count", "ok 0"),
    (1, "PRAGMA integrity_check; SELECT sum(n) FROM t", "ok ok 1200"),
];

static CONNECTIONS: [AtomicPtr<c_void>; 2] = [const { AtomicPtr::new(ptr::null_mut()) }; 2];

unsafe extern "C" fn append_row(
    rows: &mut String,
    count: c_int,
    values: *const *const c_char,
    _names: *mut c_void,
) -> c_int {
    // SAFETY: SQLite passes `count` values, each null or a C string.
    unsafe {
        for &value in slice::from_raw_parts(values, count as usize) {
            *rows += &format!(" {}", copy_text(value));
        }
    }
    0
}

/// Runs `sql` on a connection, which it opens if need be. Returns the rows or the error.
fn execute((path, connection, sql): (PathBuf, usize, String)) -> String {
    let mut database = CONNECTIONS[connection].swap(ptr::null_mut(), Relaxed);
    let mut rows = "ok".to_owned();
    // SAFETY: a connection is put back only while it is open. `append_row` gets the string that it
    // expects, and the texts are C strings.
    unsafe {
        if database.is_null() {
            assert_eq!(sqlite3_open(c_path(&path).as_ptr(), &mut database), 0);
        }
        if sql == CLOSE {
            assert_eq!(sqlite3_close(database), 0);
            return rows;
        }
        CONNECTIONS[connection].store(database, Relaxed);
        let sql = CString::new(sql).unwrap();
        match sqlite3_exec(
            database,
            sql.as_ptr(),
            append_row,
            (&raw mut rows).cast(),
            ptr::null_mut(),
        ) {
            0 => rows,
            _ => copy_text(sqlite3_errmsg(database)),
        }
    }
}

/// Plays the script on a new database, with each connection in a sandbox or, for `None`, in the
/// host. Returns the answers, and the files that are left with their sizes.
fn play(script: &Script, folder: &Path, places: [Option<&'static Sandbox>; 2]) -> Vec<String> {
    let steps = script.iter().chain(&[(0, CLOSE, "ok"), (1, CLOSE, "ok")]);
    let answers = steps.map(|&(connection, sql, _)| {
        let job = (folder.join("test.db"), connection, sql.to_owned());
        match places[connection] {
            Some(sandbox) => inside(sandbox, execute, job),
            None => execute(job),
        }
    });
    let mut answers: Vec<String> = answers.collect();
    for file in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        answers.push(format!("{:?}: {}", file.file_name(), file.metadata().unwrap().len()));
        fs::remove_file(file.path()).unwrap();
    }
    answers
}

fn play_outside(script: &Script, folder: &Path) -> Vec<String> {
    let answers = play(script, folder, [None, None]);
    for ((_, sql, start), answer) in script.iter().zip(&answers) {
        assert!(answer.starts_with(start), "{sql}: {answer}");
    }
    answers
}

fn main() {
    let folder = new_folder("databases");
    let writing = |name| sandbox(name).allow_write(grant(&folder));
    let [first, second] = ["first", "second"].map(|name| keep(writing(name)));

    for script in [LOCKS, WRITE_AHEAD_LOG] {
        let outside = play_outside(script, &folder);
        for other in [Some(first), Some(second), None] {
            assert_same(first, &play(script, &folder, [Some(first), other]), &outside);
        }
    }

    let outside = play_outside(VACUUM, &folder);
    let with_temp = keep(writing("with temp_dir").temp_dir(16 << 20));
    assert_same(with_temp, &play(VACUUM, &folder, [Some(with_temp); 2]), &outside);
    assert_ne!(play(VACUUM, &folder, [Some(first); 2]), outside, "temp_dir is not needed");
    assert_asks_for("temp_dir", first);
}
