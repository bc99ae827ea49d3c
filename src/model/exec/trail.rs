//! Follows values back to the table rows that they came from.
//!
//! A row counts as read only if it reaches a result or a `SET`. So a subquery tells the host
//! nothing: each of its rows keeps a *trail* of the table rows behind it, which is reported when
//! that row is used in turn.

use triomphe::Arc;

use super::query::check_size;
use super::{Current, Executor, Step};
use crate::model::TableRow;
use crate::plan::{Query, Slot};
use crate::sql::expr::QueryId;
use crate::sql::{Row, Value};

pub type Trail = Vec<TableRow>;

/// A subquery's rows, and the trail of each.
#[derive(Clone, Debug, Hash)]
pub struct Found {
    pub rows: Arc<Vec<Row>>,
    pub trails: Arc<Vec<Trail>>,
}

impl Executor<'_, '_> {
    pub(super) fn subquery_rows(&mut self, id: QueryId, enough: usize) -> Step<Found> {
        let subquery = &self.plan.subqueries[id];
        let find = |this: &mut Self| {
            let wants_values = std::mem::take(&mut this.wants_values);
            let (rows, trails) = this.collect_traced(&subquery.query, enough)?.into_iter().unzip();
            this.wants_values = wants_values;
            Ok(Found { rows: Arc::new(rows), trails: Arc::new(trails) })
        };
        if subquery.is_correlated() {
            return find(self);
        }
        if let Some(Some(found)) = self.progress.results.get(id) {
            return Ok(found.clone());
        }
        let found = self.unjournaled(find)?;
        self.progress.results.resize(self.plan.subqueries.len(), None);
        Ok(self.progress.results[id].insert(found).clone())
    }

    pub(super) fn collect_traced(&mut self, query: &Query, enough: usize) -> Step<Vec<(Row, Trail)>> {
        let mut rows = Vec::new();
        self.run_traced(query, |_, row, trail| {
            rows.push((row.iter().cloned().collect(), trail));
            check_size(rows.len())?;
            Ok(rows.len() < enough)
        })?;
        Ok(rows)
    }

    /// Runs a query, and gives what it reads to `sink` alone.
    pub(super) fn run_traced(
        &mut self,
        query: &Query,
        mut sink: impl FnMut(&mut Self, &[Value], Trail) -> Step<bool>,
    ) -> Step<()> {
        let mut outer = self.trail.replace(Trail::new());
        self.run(query, &mut |this, row| {
            let trail = std::mem::replace(&mut this.trail, outer.take()).unwrap_or_default();
            let wants_more = sink(this, row, trail)?;
            outer = this.trail.replace(Trail::new());
            Ok(wants_more)
        })?;
        self.trail = outer;
        Ok(())
    }

    /// Puts the table rows behind the row in `slot` into the frame with it.
    pub(super) fn relay(&mut self, slot: Slot, trail: &[TableRow]) {
        for relay in self.plan.relays.iter().filter(|relay| relay.via == slot) {
            let found = trail.iter().find(|read| read.slot == relay.from);
            self.frame[relay.to] = found
                .map_or_else(Current::default, |read| Current { row: Some(read.row.clone()), id: read.id });
        }
    }

    /// The row in `slot` is used, and so are those behind it.
    #[inline]
    pub(super) fn report_read(&mut self, slot: Slot) {
        let Current { row: Some(row), id } = &self.frame[slot] else { return };
        match &mut self.trail {
            Some(trail) => trail.push(TableRow { slot, id: *id, row: row.clone() }),
            None => self.host.read(slot, *id, row),
        }
        for relay in self.plan.relays.iter().filter(|relay| relay.via == slot) {
            self.report_read(relay.to);
        }
    }

    pub(super) fn report_trail(&mut self, reads: &[TableRow]) {
        match &mut self.trail {
            Some(trail) => trail.extend_from_slice(reads),
            None => reads.iter().for_each(|read| self.host.read(read.slot, read.id, &read.row)),
        }
    }
}
