use std::mem;
use std::path::Path;

use anyhow::Result;
use rusqlite::Connection;
use sandgate::FaultKind;
use tempfile::tempdir;

use self::example::{ConnectionProxy, SCHEMA, sandbox_for};
use crate::kind_of;

#[expect(dead_code, reason = "the tests call `run` instead of `main`")]
#[path = "../../ledger.rs"]
mod example;

const INSERT: &str = "insert into accounts values (?1, ?2)";
const SELECT: &str = "select * from accounts order by name";

/// What the file holds, as rusqlite reads it in the host.
fn stored(path: &Path) -> Result<Vec<(String, i64)>> {
    let connection = Connection::open(path)?;
    let mut select = connection.prepare(SELECT)?;
    Ok(select.query_map((), |row| row.try_into())?.collect::<Result<_, _>>()?)
}

/// Runs the same code on a `Connection` or its proxy, and gives each step's result as text.
macro_rules! exercise {
    ($connection:expr) => {{
        let mut connection = $connection;
        let mut steps = Vec::new();
        connection.execute_batch(SCHEMA)?;
        steps.push(connection.prepare("not sql").map(|_| 0).map_err(|error| error.to_string()));
        for (name, commit) in [("kept", true), ("dropped", false), ("gewölbe\0", true)] {
            let transaction = connection.transaction()?;
            let mut insert = transaction.prepare(INSERT)?;
            for balance in [-1, i64::MAX, 7] {
                steps.push(insert.execute((name, balance)).map_err(|error| error.to_string()));
            }
            drop(insert);
            if commit {
                transaction.commit()?;
            }
        }
        steps
    }};
}

#[test]
fn results_errors_and_the_file_are_as_outside() -> Result<()> {
    let folder = tempdir()?;
    let (inside, outside) = (folder.path().join("inside"), folder.path().join("outside"));
    let sandbox = sandbox_for(folder.path());
    let steps = exercise!(ConnectionProxy::open(&sandbox, &inside)?);
    assert_eq!(steps, exercise!(Connection::open(&outside)?));
    assert_eq!(steps.iter().filter(|step| step.is_ok()).count(), 3);

    let balances = ConnectionProxy::open(&sandbox, &inside)?.prepare(SELECT)?.balances()?;
    assert_eq!(balances, [("gewölbe\0".into(), i64::MAX), ("kept".into(), i64::MAX)]);
    assert_eq!(balances, stored(&inside)?);
    assert_eq!(balances, stored(&outside)?);
    Ok(())
}

#[test]
fn the_example_commits_one_transfer_and_rolls_back_the_other() -> Result<()> {
    let (folder, mut output) = (tempdir()?, Vec::new());
    example::run(folder.path(), &mut output)?;
    let balances = r#"[("cash", 70), ("savings", 280)]"#;
    assert_eq!(
        Vec::from_iter(str::from_utf8(&output)?.lines()),
        [
            "moving 30: committed",
            balances,
            "moving 500: CHECK constraint failed: balance >= 0",
            balances
        ]
    );
    assert_eq!(format!("{:?}", stored(&folder.path().join("ledger.db"))?), balances);
    Ok(())
}

#[test]
fn losing_the_guest_loses_only_the_open_transaction() -> Result<()> {
    let folder = tempdir()?;
    let (sandbox, path) = (sandbox_for(folder.path()), folder.path().join("db"));
    let mut connection = ConnectionProxy::open(&sandbox, &path)?;
    connection.execute_batch(SCHEMA)?;
    connection.prepare(INSERT)?.execute(("committed", 1))?;
    let transaction = connection.transaction()?;
    let mut insert = transaction.prepare(INSERT)?;
    insert.execute(("pending", 2))?;

    sandbox.reset();
    assert_eq!(kind_of(insert.execute(("late", 3))), FaultKind::StaleHandle);
    drop(insert);
    assert_eq!(kind_of(transaction.commit()), FaultKind::StaleHandle);
    assert_eq!(kind_of(connection.execute_batch("")), FaultKind::StaleHandle);
    let balances = ConnectionProxy::open(&sandbox, &path)?.prepare(SELECT)?.balances()?;
    assert_eq!(balances, [("committed".into(), 1)]);
    Ok(())
}

#[test]
fn a_forgotten_statement_keeps_its_connection_borrowed() -> Result<()> {
    let folder = tempdir()?;
    let sandbox = sandbox_for(folder.path());
    let mut connection = ConnectionProxy::open(&sandbox, folder.path().join("db"))?;
    mem::forget(connection.prepare("select 1")?);
    connection.execute_batch(SCHEMA)?;
    assert_eq!(kind_of(connection.transaction()), FaultKind::Panic);
    Ok(())
}

#[test]
fn a_database_outside_the_grant_is_refused() -> Result<()> {
    let (granted, other) = (tempdir()?, tempdir()?);
    let (sandbox, path) = (sandbox_for(granted.path()), other.path().join("db"));
    let error = ConnectionProxy::open(&sandbox, &path).unwrap_err();
    assert!(error.to_string().contains("unable to open database file"), "{error}");
    assert!(!path.exists());
    Ok(())
}
