//! Looks at a sandbox from outside: judges its invariants, and reads its tables.

use std::time::Duration;

use itertools::Itertools;

use super::mysql::HIDDEN_KEY;
use super::sql::{OWN_PREFIX, as_typed, quoted};
use super::{Connection, Error, Kind, Result, Sandbox};
use crate::analysis::{Finding, Invariant, Ledger};
use crate::fingerprint::{Fingerprint, fingerprint};
use crate::plan::Plan;
use crate::scenario::When;
use crate::schema::TableId;
use crate::sql::{Condition, Row, SqlError, Type, Value};

/// A table that is locked against readers cannot be judged, and its holder may be waiting for the verdict.
const LOCK_TIMEOUT: Duration = Duration::from_millis(50);

pub struct Observer<'s> {
    sandbox: &'s Sandbox<'s>,
    connection: Box<dyn Connection>,
    /// How many rows of each of the ledger's tables the server has.
    copied: [usize; 2],
}

impl<'s> Observer<'s> {
    pub fn open(sandbox: &'s Sandbox<'s>) -> Result<Self> {
        let (mut connection, kind) = (sandbox.connect(0)?, sandbox.kind());
        connection.set_lock_timeout(Some(LOCK_TIMEOUT))?;
        let ledger = &sandbox.experiment.invariants.ledger;
        for (_, table) in Ledger::tables().iter().enumerate().filter(|&(id, _)| ledger.keeps(id)) {
            let columns =
                table.columns.iter().map(|(name, ty)| format!("{} {ty}", quoted(name, kind.dialect())));
            let key = if kind == Kind::Mysql { HIDDEN_KEY } else { "" };
            connection.run(&format!(
                "CREATE TABLE {OWN_PREFIX}{} ({} {key})",
                table.name,
                columns.format(", ")
            ))?;
        }
        Ok(Self { sandbox, connection, copied: [0; 2] })
    }

    /// The invariants of one kind that do not hold.
    pub fn broken(&mut self, when: When, ledger: &Ledger) -> Result<Vec<Finding>> {
        for (id, table) in Ledger::tables().iter().enumerate() {
            let (rows, columns) = (ledger.rows(id), table.columns.iter().map(|(name, _)| name.as_str()));
            let (name, new) =
                (format!("{OWN_PREFIX}{}", table.name), rows.get(self.copied[id]..).unwrap_or_default());
            match self.sandbox.insert(&mut *self.connection, &name, &columns.collect_vec(), new) {
                Err(Error::Statement(_)) if when == When::Always => return Ok(Vec::new()),
                other => other?,
            }
            self.copied[id] += new.len();
        }
        let invariants = self.sandbox.experiment.invariants.at(when);
        invariants.filter_map(|invariant| self.judge(invariant).transpose()).collect()
    }

    fn judge(&mut self, invariant: &Invariant) -> Result<Option<Finding>> {
        let mut trouble = None;
        // An explanation asks again, and must be of the state that failed.
        let mut first: Option<Vec<Row>> = None;
        let finding = invariant.judge(&mut |plan: &Plan, _| {
            let is_whole = std::ptr::eq(plan, &invariant.plan);
            let rows = first.clone().filter(|_| is_whole).map_or_else(|| self.ask(invariant, plan), Ok);
            match rows {
                Ok(rows) if is_whole => Ok(first.insert(rows).clone()),
                Ok(rows) => Ok(rows),
                Err(Error::Statement(error)) if error.condition() != Condition::LockNotAvailable => {
                    Err(error)
                }
                Err(other) => {
                    trouble.get_or_insert(other);
                    Err(SqlError::new(Condition::LockNotAvailable, "its tables are locked"))
                }
            }
        });
        match trouble {
            Some(Error::Statement(_)) if invariant.at == When::Always => Ok(None),
            Some(Error::Statement(_)) | None => Ok(finding),
            Some(other) => Err(other.at(invariant.span)),
        }
    }

    fn ask(&mut self, invariant: &Invariant, plan: &Plan) -> Result<Vec<Row>> {
        let query = invariant.query_of(plan, self.sandbox.kind().dialect());
        let template = self.sandbox.target(0).query(&query, &self.sandbox.instrumentation)?;
        let rows = self.sandbox.send(&mut *self.connection, &template)?.rows;
        Ok(self.typed(rows, plan.columns.iter().map(|column| &column.ty)))
    }

    /// A hash of all rows and prepared transactions. `None` if some table is locked against readers.
    pub fn contents(&mut self) -> Result<Option<Fingerprint>> {
        let in_doubt = self.sandbox.history().in_doubt.keys().sorted().cloned().collect_vec();
        let mut tables = Vec::new();
        for (database, (settings, _)) in self.sandbox.experiment.databases.iter().enumerate() {
            for table in 0..settings.catalog.tables.len() {
                match self.rows(database, table) {
                    Err(Error::Statement(_)) => return Ok(None),
                    rows => tables.push(rows?.iter().map(fingerprint).fold(0, Fingerprint::wrapping_add)),
                }
            }
        }
        Ok(Some(fingerprint(&(tables, in_doubt))))
    }

    pub fn rows(&mut self, database: usize, table: TableId) -> Result<Vec<Row>> {
        let table = &self.sandbox.experiment.settings(database).catalog.tables[table];
        let sql = format!("SELECT * FROM {}", self.sandbox.target(database).table(&table.name));
        let rows = self.connection.query(&sql, &[])?.rows;
        Ok(self.typed(rows, table.columns.iter().map(|column| &column.ty)))
    }

    fn typed<'t>(&self, rows: Vec<Vec<Value>>, types: impl Iterator<Item = &'t Type> + Clone) -> Vec<Row> {
        let dialect = self.sandbox.kind().dialect();
        let typed = |row: Vec<Value>| {
            row.into_iter().zip(types.clone()).map(|(value, ty)| as_typed(value, ty, dialect)).collect()
        };
        rows.into_iter().map(typed).collect()
    }
}
