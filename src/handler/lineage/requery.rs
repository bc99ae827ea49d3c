//! Evaluates parts of a statement without a database, from the variables and the rows of one slot.

use std::cell::Cell;

use itertools::Itertools;
use triomphe::Arc;

use super::Watch;
use crate::plan::{Plan, Query, Slot};
use crate::sql::expr::{Accumulator, ColumnRef, Env, Expr, QueryId, Special, VariableId};
use crate::sql::{Row, SqlError, Value};

/// What is known of a statement's surroundings. An expression that needs more has no value.
pub(super) struct Partial<'a> {
    variables: &'a [Value],
    now: Option<i64>,
    row: Option<(Slot, &'a [Value])>,
    /// Further columns, the later ones hiding the earlier and the row's.
    givens: Vec<(ColumnRef, Value)>,
    subquery: Option<(QueryId, Arc<Vec<Row>>)>,
    has_missed: Cell<bool>,
}

/// An expression has failed, or needs what is not known.
pub(super) struct Unknown;

impl From<SqlError> for Unknown {
    fn from(_: SqlError) -> Self {
        Self
    }
}

/// The row that a read is about, as a fresh query would meet it.
#[derive(Clone, Copy)]
pub(super) struct Fresh<'a> {
    pub row: &'a [Value],
    /// Whether the row satisfies the query's conditions.
    pub is_found: bool,
    /// The other rows that went into an aggregate.
    pub others: &'a [&'a [Value]],
}

impl<'a> Partial<'a> {
    #[inline]
    pub fn new(variables: &'a [Value], now: Option<i64>) -> Self {
        Self { variables, now, row: None, givens: Vec::new(), subquery: None, has_missed: Cell::new(false) }
    }

    #[inline]
    pub fn with_row(mut self, slot: Slot, row: &'a [Value]) -> Self {
        self.row = Some((slot, row));
        self
    }

    pub fn give(&mut self, column: ColumnRef, value: Value) {
        self.givens.push((column, value));
    }

    #[inline]
    pub fn value(&mut self, value: &Expr) -> Option<Value> {
        self.has_missed.set(false);
        value.eval(self).ok().filter(|_| !self.has_missed.take())
    }

    #[inline]
    pub fn test(&mut self, condition: &Expr) -> Option<bool> {
        self.has_missed.set(false);
        condition.test(self).ok().filter(|_| !self.has_missed.take())
    }

    /// Puts a fresh row in place of what a watched query found, so that the statement's outputs can be
    /// evaluated. `None` if its effect on them cannot be told.
    #[inline]
    pub fn requery(&mut self, plan: &Plan, watch: &Watch, fresh: Fresh<'a>) -> Option<()> {
        self.row = Some((watch.slot, fresh.row));
        let Some(search) = watch.search.filter(|search| search.is_aggregate || search.subquery.is_some())
        else {
            return Some(());
        };
        let Query::Select(select) = watch.query(plan) else { return None };
        if let Some(grouping) = &select.grouping {
            for (column, aggregate) in grouping.aggregates.iter().enumerate() {
                let mut total = Accumulator::default();
                for &row in fresh.others.iter().chain(fresh.is_found.then_some(&fresh.row)) {
                    self.row = Some((watch.slot, row));
                    aggregate.feed(&mut total, self).ok().filter(|()| !self.has_missed.take())?;
                }
                self.give(ColumnRef { slot: grouping.slot, column }, aggregate.finish(total).ok()?);
            }
        }
        if let Some(id) = search.subquery {
            let row: Vec<Value> =
                select.outputs.iter().map(|output| self.value(output)).collect::<Option<_>>()?;
            let rows = (fresh.is_found || search.is_aggregate).then(|| row.into());
            self.subquery = Some((id, Arc::new(rows.into_iter().collect_vec())));
        }
        Some(())
    }
}

impl Watch {
    fn query<'p>(&self, plan: &'p Plan) -> &'p Query {
        self.search.and_then(|search| search.subquery).map_or(&plan.root, |id| &plan.subqueries[id].query)
    }

    /// The conditions that decide whether the watched query finds a row.
    pub(super) fn conditions<'p>(&self, plan: &'p Plan) -> impl Iterator<Item = &'p Expr> {
        let selection = self.search.and_then(|_| self.query(plan).selection());
        selection.into_iter().flat_map(|selection| selection.conditions())
    }
}

impl Env for Partial<'_> {
    type Stop = Unknown;

    #[inline]
    fn column(&self, column: ColumnRef) -> &Value {
        match (self.givens.iter().rfind(|(given, _)| *given == column), self.row) {
            (Some((_, value)), _) => value,
            (None, Some((slot, row))) if slot == column.slot => &row[column.column],
            _ => {
                self.has_missed.set(true);
                &Value::Null
            }
        }
    }

    #[inline]
    fn variable(&self, variable: VariableId) -> &Value {
        &self.variables[variable]
    }

    fn subquery(&mut self, query: QueryId, _: usize) -> Result<Arc<Vec<Row>>, Unknown> {
        self.subquery.clone().filter(|(id, _)| *id == query).map(|(_, rows)| rows).ok_or(Unknown)
    }

    fn special(&mut self, function: Special, _: &[Value]) -> Result<Value, Unknown> {
        self.now.filter(|_| function.reads_clock()).map(Value::Timestamp).ok_or(Unknown)
    }
}
