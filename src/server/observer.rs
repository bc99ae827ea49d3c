//! Looks at a sandbox from outside: judges its invariants, and reads its tables.

use std::time::Duration;

use itertools::Itertools;

use super::mysql::HIDDEN_KEY;
use super::sql::{OWN_PREFIX, as_typed, quoted};
use super::{Connection, Error, Kind, ObjectKind, Result, Sandbox, Structure};
use crate::analysis::{self, Finding, Invariant, Ledger};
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
    tables: Vec<String>,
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
        Ok(Self { sandbox, connection, copied: [0; 2], tables: Vec::new() })
    }

    /// Empties the server's copy of the ledger, for another run.
    pub fn forget_ledger(&mut self) -> Result<()> {
        for (table, _) in
            Ledger::tables().iter().zip(std::mem::take(&mut self.copied)).filter(|&(_, rows)| rows > 0)
        {
            self.connection.run(&format!("DELETE FROM {OWN_PREFIX}{}", table.name))?;
        }
        Ok(())
    }

    /// The invariants of one kind that do not hold.
    pub fn broken(&mut self, when: When, ledger: &Ledger) -> Result<Vec<Finding>> {
        if self.sandbox.experiment.invariants.at(when).next().is_none() {
            return Ok(Vec::new());
        }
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
        let mut inquiry = Inquiry { observer: self, invariant, first: None, trouble: None };
        let finding = invariant.judge(&mut inquiry);
        match inquiry.trouble {
            Some(Error::Statement(_)) if invariant.at == When::Always => Ok(None),
            Some(Error::Statement(_)) | None => Ok(finding),
            Some(other) => Err(other.at(invariant.span)),
        }
    }

    fn ask(&mut self, invariant: &Invariant, plan: &Plan) -> Result<(Vec<String>, Vec<Row>)> {
        let Sandbox { experiment, instrumentation, .. } = self.sandbox;
        let query = invariant.query_of(plan, self.sandbox.kind().dialect());
        let template =
            self.sandbox.target(0).query(&query, &experiment.settings(0).catalog, instrumentation)?;
        let answer =
            self.sandbox.send(&mut *self.connection, &template).map_err(|error| self.sandbox.blame(error))?;
        Ok(match experiment.is_opaque() {
            true => (answer.columns.to_vec(), answer.rows.into_iter().map(Row::from_iter).collect()),
            false => {
                let names = plan.columns.iter().map(|column| column.name.clone()).collect();
                (names, self.typed(answer.rows, plan.columns.iter().map(|column| &column.ty)))
            }
        })
    }

    /// The scenario's tables in all its databases, as SQL names them.
    fn tables(&mut self) -> Result<Vec<String>> {
        if self.tables.is_empty() || self.sandbox.scripts.changes_schema {
            let structure = Structure::read(self.sandbox, &mut *self.connection)?;
            let tables = structure.of_kind(ObjectKind::Table);
            self.tables = tables.map(|id| structure.objects[id].path.clone()).collect();
        }
        Ok(self.tables.clone())
    }

    /// A hash of all rows and prepared transactions. `None` if some table is locked against readers.
    pub fn contents(&mut self) -> Result<Option<Fingerprint>> {
        match self.hash_contents() {
            Err(Error::Statement(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    fn hash_contents(&mut self) -> Result<Fingerprint> {
        let in_doubt = self.sandbox.history().in_doubt.keys().sorted().cloned().collect_vec();
        let mut tables = Vec::new();
        for table in self.tables()? {
            // The columns that count lost updates change even when no value does.
            let is_own = |(column, _): &(&String, &Value)| !column.starts_with(OWN_PREFIX);
            let answer = self.connection.query(&format!("SELECT * FROM {table}"), &[])?;
            let hash =
                |row: &Vec<Value>| fingerprint(&answer.columns.iter().zip(row).filter(is_own).collect_vec());
            tables.push(answer.rows.iter().map(hash).fold(0, Fingerprint::wrapping_add));
        }
        Ok(fingerprint(&(tables, in_doubt)))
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

/// The queries by which one invariant is judged.
struct Inquiry<'a, 's> {
    observer: &'a mut Observer<'s>,
    invariant: &'a Invariant,
    /// The whole claim's columns and rows. An explanation asks again, and must be of the state that failed.
    first: Option<(Vec<String>, Vec<Row>)>,
    trouble: Option<Error>,
}

impl analysis::Observer for Inquiry<'_, '_> {
    fn rows(&mut self, plan: &Plan, _: usize) -> std::result::Result<Vec<Row>, SqlError> {
        let is_whole = std::ptr::eq(plan, &self.invariant.plan);
        let known = self.first.clone().filter(|_| is_whole);
        match known.map_or_else(|| self.observer.ask(self.invariant, plan), Ok) {
            Ok(answer) if is_whole => Ok(self.first.insert(answer).1.clone()),
            Ok((_, rows)) => Ok(rows),
            Err(Error::Statement(error)) if error.condition() != Condition::LockNotAvailable => Err(error),
            // A part that is no query by itself is only left out of the explanation.
            Err(Error::Refused(error)) if !is_whole => {
                Err(SqlError::new(Condition::DataException, error.message))
            }
            Err(other) => {
                self.trouble.get_or_insert(other);
                Err(SqlError::new(Condition::LockNotAvailable, "its tables are locked"))
            }
        }
    }

    fn columns(&self, _: &Plan) -> Vec<String> {
        self.first.iter().flat_map(|(columns, _)| columns).cloned().collect()
    }
}
