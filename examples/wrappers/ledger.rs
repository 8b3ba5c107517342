//! rusqlite in a sandbox: a prepared statement, a transaction that commits and one that rolls back.
//!
//! ```text
//! cargo run -p sandgate-wrappers --example ledger
//! ```

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "the crate documents its own methods")]

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rusqlite::{Connection, Statement, Transaction};
use sandgate::{Sandbox, sandboxed};

#[sandboxed(in = sandbox, proxies(Statement, Transaction))]
impl Connection {
    pub fn open(sandbox: &Sandbox, path: impl AsRef<Path>) -> Result<Self>;
    pub fn execute_batch(&self, sql: &str) -> Result<()>;
    pub fn prepare(&self, sql: &str) -> Result<Statement<'_>>;
    pub fn transaction(&mut self) -> Result<Transaction<'_>>;
}

#[sandboxed(proxies(Statement))]
impl Transaction<'_> {
    pub fn prepare(&self, sql: &str) -> Result<Statement<'_>>;
    pub fn commit(self) -> Result<()>;
}

#[sandboxed]
impl Statement<'_> {
    // rusqlite takes any `Params`. The list picks the type that crosses.
    pub fn execute(&mut self, params: (&str, i64)) -> Result<usize>;

    /// Reads the rows in the guest, so that they cross in one call.
    pub fn balances(&mut self) -> Result<Vec<(String, i64)>> {
        let rows = self.query_map((), |row| Ok((row.get("name")?, row.get("balance")?)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}

pub(crate) const SCHEMA: &str =
    "create table accounts (name text primary key, balance integer check (balance >= 0))";

/// A sandbox that may write only in `folder`, where SQLite also keeps its journal.
pub(crate) fn sandbox_for(folder: &Path) -> Arc<Sandbox> {
    Sandbox::builder("ledger").allow_write([folder]).timeout(Duration::from_secs(60)).build()
}

/// An early return drops the transaction, which rolls it back.
fn transfer(connection: &mut ConnectionProxy, from: &str, to: &str, amount: i64) -> Result<()> {
    let transaction = connection.transaction()?;
    let mut add =
        transaction.prepare("update accounts set balance = balance + ?2 where name = ?1")?;
    for (name, change) in [(to, amount), (from, -amount)] {
        ensure!(add.execute((name, change))? == 1, "there is no account {name}");
    }
    drop(add);
    transaction.commit()
}

pub(crate) fn run(folder: &Path, out: &mut impl Write) -> Result<()> {
    let sandbox = sandbox_for(folder);
    let mut connection = ConnectionProxy::open(&sandbox, folder.join("ledger.db"))?;
    connection.execute_batch(SCHEMA)?;
    let mut insert = connection.prepare("insert into accounts values (?1, ?2)")?;
    for account in [("cash", 100), ("savings", 250)] {
        insert.execute(account)?;
    }
    drop(insert);

    for amount in [30, 500] {
        match transfer(&mut connection, "cash", "savings", amount) {
            Ok(()) => writeln!(out, "moving {amount}: committed")?,
            Err(error) => writeln!(out, "moving {amount}: {error}")?,
        }
        let balances = connection.prepare("select * from accounts order by name")?.balances()?;
        writeln!(out, "{balances:?}")?;
    }
    Ok(())
}

fn main() -> Result<()> {
    run(tempfile::tempdir()?.path(), &mut io::stdout())
}
