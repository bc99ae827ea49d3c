//! `AUTO_INCREMENT`. A statement takes its ids from the counter in batches, so its rows are
//! numbered in a row whoever else inserts, and what it does not use is lost.

use std::ops::Range;

use super::{Executor, Step};
use crate::plan::{Insert, Query};
use crate::sql::expr::SequenceId;
use crate::sql::{Row, Value};

const LARGEST_BATCH: u32 = 65_535;

/// The ids that one statement has reserved.
#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Reserved {
    spare: Range<i64>,
    batches: u8,
    /// How many are still to come of the rows that the last batch was meant for.
    rows_left: u32,
    has_stored_one: bool,
}

impl Executor<'_, '_> {
    pub fn auto_increment(&mut self, insert: &Insert, counter: SequenceId, given: &Value) -> Step<i64> {
        let id = self.once(|this| {
            let id =
                given.as_int().filter(|&id| id != 0).map_or_else(|| this.next_id(insert, counter), Ok)?;
            let ids = &mut this.progress.ids;
            for next in [&mut this.db.storage.sequences[counter], &mut ids.spare.start] {
                *next = (*next).max(id.saturating_add(1));
            }
            ids.rows_left = ids.rows_left.saturating_sub(1);
            Ok(Value::Int(id))
        })?;
        Ok(id.as_int().unwrap_or_default())
    }

    fn next_id(&mut self, insert: &Insert, counter: SequenceId) -> Step<i64> {
        if !self.progress.ids.spare.is_empty() {
            return Ok(self.progress.ids.spare.start);
        }
        let id = self.next_value(counter)?;
        let ids = &mut self.progress.ids;
        // Where the statement cannot tell how many rows will come, each batch is twice the last.
        ids.rows_left = match &insert.rows {
            _ if ids.rows_left > 0 => ids.rows_left,
            Query::Values(rows) => rows.len() as u32,
            _ => 2_u32.saturating_pow(ids.batches.into()).min(LARGEST_BATCH),
        };
        (ids.spare, ids.batches) =
            (id..id.saturating_add(ids.rows_left.into()), ids.batches.saturating_add(1));
        self.db.storage.sequences[counter] = ids.spare.end;
        Ok(id)
    }

    /// The first generated id that is stored is the session's `LAST_INSERT_ID()`.
    pub fn keep_id(&mut self, insert: &Insert, given: &[Value], row: &Row) {
        if let Some(id) = self.generated_id(insert, given, row)
            && !std::mem::replace(&mut self.progress.ids.has_stored_one, true)
        {
            self.remember_drawn(None, id);
        }
    }

    /// A row that is not stored leaves its id to the statement's next.
    pub fn give_id_back(&mut self, insert: &Insert, given: &[Value], row: &Row) {
        if let Some(id) = self.generated_id(insert, given, row) {
            self.progress.ids.spare.start = id;
        }
    }

    fn generated_id(&self, insert: &Insert, given: &[Value], row: &Row) -> Option<i64> {
        let columns = &self.catalog.tables[insert.target.table].columns;
        let column = columns.iter().position(|column| column.auto_increment.is_some())?;
        let was_given =
            insert.places[column].is_some_and(|place| !matches!(given[place], Value::Null | Value::Int(0)));
        row[column].as_int().filter(|_| !was_given)
    }
}
