//! What a step of a timeline read and wrote. The model knows the rows. Of a step on a server, only what
//! its text says is known.

use triomphe::Arc;

use crate::model::RowId;
use crate::schema::{ColumnId, TableId};
use crate::sql::expr::{ColumnRef, Env, Expr, QueryId, Special, VariableId, truth_of};
use crate::sql::{Row, SqlError, Value};

#[derive(Clone, Debug, Default)]
pub struct Dependencies {
    /// Tells the attempts of all requests apart.
    pub attempt: usize,
    pub database: usize,
    pub kind: StepKind,
    pub verb: Verb,
    /// The tables that it names, in lower case, and those of them that it writes to.
    pub tables: Vec<String>,
    pub targets: Vec<String>,
    /// Each `column = constant` of its `WHERE`, and each column that it sets.
    pub equalities: Vec<(String, String)>,
    pub assignments: Vec<(String, Operand)>,
    /// The rows that passed its conditions, as it saw them.
    pub reads: Vec<Touch>,
    /// The columns whose values could make a difference to its request.
    pub columns_read: Vec<(TableId, ColumnId)>,
    /// Whether a branch of its script tests what it found.
    pub is_tested: bool,
    pub searches: Vec<Search>,
    pub writes: Vec<Write>,
}

/// What follows a `=` in a statement's text.
#[derive(Clone, Debug)]
pub enum Operand {
    Constant(String),
    /// Arithmetic on numbers alone, such as `:n + 1` with its value filled in.
    Arithmetic,
    Other,
}

impl Operand {
    pub fn constant(&self) -> Option<&String> {
        if let Self::Constant(text) = self { Some(text) } else { None }
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Arithmetic) || self.constant().is_some_and(|text| text.parse::<f64>().is_ok())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StepKind {
    Statement,
    Begin,
    /// A commit, a rollback or a prepare.
    End,
    /// A call, an effect, a message, a replica's commit, or a fault that the request outlives.
    Event,
    /// A fault that takes work away: a crash, a lost message or a lost connection.
    Loss,
    /// A sleep, or nothing at all.
    #[default]
    Idle,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verb {
    Insert,
    Update,
    Commit,
    #[default]
    Other,
}

pub type RowKey = (usize, TableId, RowId);

#[derive(Clone, Debug, PartialEq)]
pub struct Touch {
    pub database: usize,
    pub table: TableId,
    pub id: RowId,
    pub values: Vec<Value>,
    /// Without its database.
    pub table_name: String,
    /// The row, in words.
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct Write {
    /// The row as it was written, or before it was deleted.
    pub row: Touch,
    /// `None` for a new row.
    pub old: Option<Vec<Value>>,
    pub is_delete: bool,
    /// Whether it loses an update.
    pub is_stale: bool,
    /// The step during which it was made, which is a later one if its own had to wait.
    pub made_at: usize,
    /// The step that committed it, or that rolled it back, if any did.
    pub committed_at: Option<usize>,
    pub undone_at: Option<usize>,
}

/// A scan by conditions that a row which it did not find could have met.
#[derive(Clone, Debug)]
pub struct Search {
    pub table: TableId,
    /// Those on the table's row alone.
    pub conditions: Vec<Expr>,
    pub variables: Vec<Value>,
}

impl Touch {
    pub fn key(&self) -> RowKey {
        (self.database, self.table, self.id)
    }
}

impl Write {
    pub fn changes(&self, column: ColumnId) -> bool {
        self.is_delete || self.old.as_ref().is_none_or(|old| old.get(column) != self.row.values.get(column))
    }
}

impl Dependencies {
    /// Whether a write to a row that the step looked at would have made a difference to it.
    pub fn is_affected_by(&self, write: &Write) -> bool {
        write.is_delete
            || write.old.is_none()
            || self
                .columns_read
                .iter()
                .any(|&(table, column)| table == write.row.table && write.changes(column))
    }
}

impl Search {
    /// Whether no condition rules a row out. One that needs a subquery, the clock or chance does not.
    pub fn may_find(&self, table: TableId, row: &[Value]) -> bool {
        let mut candidate = Candidate { row, variables: &self.variables };
        let rules_out = |condition: &Expr| {
            condition
                .eval(&mut candidate)
                .is_ok_and(|value| truth_of(&value).is_ok_and(|truth| truth != Some(true)))
        };
        self.table == table && !self.conditions.iter().any(rules_out)
    }
}

struct Candidate<'a> {
    row: &'a [Value],
    variables: &'a [Value],
}

struct Undecided;

impl From<SqlError> for Undecided {
    fn from(_: SqlError) -> Self {
        Self
    }
}

impl Env for Candidate<'_> {
    type Stop = Undecided;

    fn column(&self, column: ColumnRef) -> &Value {
        &self.row[column.column]
    }

    fn variable(&self, variable: VariableId) -> &Value {
        &self.variables[variable]
    }

    fn subquery(&mut self, _: QueryId, _: usize) -> Result<Arc<Vec<Row>>, Undecided> {
        Err(Undecided)
    }

    fn special(&mut self, _: Special, _: &[Value]) -> Result<Value, Undecided> {
        Err(Undecided)
    }
}
