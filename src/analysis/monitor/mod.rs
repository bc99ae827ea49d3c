//! Incremental view maintenance, for the `always` invariants of a load and the others in a timeline
//! (Gupta, Mumick and Subrahmanian 1993; the weights are those of Budiu et al., "DBSP", 2023).
//!
//! An invariant that read its tables after every commit would make a run quadratic. So its query becomes a tree of
//! operators that remember their input. A commit enters as rows with the weight +1 or −1, and each operator
//! works out the change to its output from that alone.
//!
//! ```text
//! UPDATE of a row from 5 to 7   ──▶  (5) −1, (7) +1  ──▶  sum: (40) −1, (42) +1  ──▶  `<= 100`: no change
//! ```
//!
//! For a verdict, a view only ever vouches for an invariant. One that looks broken is judged by the executor, and so is one
//! whose view has given up: on an error, on the clock, or on SQL that `lower.rs` has no operators for.

mod lower;
mod operator;
#[cfg(test)]
mod tests;

use super::invariant::Origin;
use super::{Invariant, Invariants, Ledger};
use crate::model::Database;
use crate::plan::Plan;
use crate::scenario::When;
use crate::sql::{Row, SqlError};
use operator::{Bag, Operator, Round, add};

#[derive(Clone, Debug)]
pub struct Monitor<'e> {
    views: Vec<View<'e>>,
    /// How many rows of each of the ledger's tables the views have been told of.
    ledger_rows: [usize; 2],
}

#[derive(Clone, Debug)]
struct View<'e> {
    invariant: &'e Invariant,
    query: Operator,
    /// The query's result, with each row in slot 0.
    rows: Bag,
    holds: bool,
}

/// A row as it is committed now. `None` if it is gone.
struct Change {
    table: Origin,
    id: usize,
    row: Option<Row>,
}

/// A view cannot go on.
struct GaveUp;

impl From<SqlError> for GaveUp {
    fn from(_: SqlError) -> Self {
        Self
    }
}

impl<'e> Monitor<'e> {
    pub fn new(invariants: &'e Invariants, when: When) -> Self {
        let view = |invariant: &'e Invariant| {
            let query = lower::lower(&invariant.plan, &invariants.origins)?;
            Some(View { invariant, query, rows: Bag::default(), holds: false })
        };
        Self { views: invariants.at(when).filter_map(view).collect(), ledger_rows: [0; 2] }
    }

    /// Takes in what has been committed since the last call. An invariant that is `known` to fail needs no view.
    pub fn update(&mut self, databases: &mut [Database], ledger: &Ledger, known: &dyn Fn(&str) -> bool) {
        let mut changes = Vec::new();
        for (number, database) in databases.iter_mut().enumerate() {
            let rows = database.take_changed_rows();
            changes.extend(rows.map(|(table, id, row)| Change {
                table: Origin::Table(number, table),
                id,
                row,
            }));
        }
        for (table, seen) in self.ledger_rows.iter_mut().enumerate() {
            let rows = ledger.rows(table);
            let added = std::mem::replace(seen, rows.len())..rows.len();
            changes.extend(added.map(|id| Change {
                table: Origin::Ledger(table),
                id,
                row: Some(rows[id].clone()),
            }));
        }
        self.views.retain_mut(|view| !known(&view.invariant.name) && view.update(&changes).is_ok());
    }

    /// Whether an invariant holds, if it has a view.
    pub fn holds(&self, name: &str) -> Option<bool> {
        self.views.iter().find(|view| view.invariant.name == name).map(|view| view.holds)
    }
}

impl View<'_> {
    fn update(&mut self, changes: &[Change]) -> Result<(), GaveUp> {
        for (tuple, weight) in self.query.update(&mut Round::new(changes))? {
            add(&mut self.rows, tuple, weight);
        }
        let mut first_row =
            |_: &Plan, _| Ok(Vec::from_iter(self.rows.keys().next().and_then(|tuple| tuple[0].clone())));
        self.holds = self.invariant.holds(&mut first_row)?;
        Ok(())
    }
}
