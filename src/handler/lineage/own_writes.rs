//! A request's own writes, which are no news to it. They follow the fate of their transactions.

use std::sync::Arc;

use itertools::Itertools;

use super::{Position, Reads, Sighting, SmallSet, TrackedTable};
use crate::fingerprint::Unhashed;
use crate::limits;
use crate::model::{RowId, TransactionStatus};
use crate::script::TwoPhase;
use crate::sql::{Row, Value};

#[derive(Clone, Debug, Hash)]
pub struct OwnWrite {
    pub table: Unhashed<Arc<TrackedTable>>,
    pub database: usize,
    /// The write's place among its transaction's changes.
    pub place: usize,
    pub id: RowId,
    /// `None` for an insertion.
    pub old: Option<Row>,
    pub new: Row,
    /// The columns in which the write is stale.
    pub stale: SmallSet,
}

impl OwnWrite {
    pub(super) fn is_to(&self, table: usize, sighting: &Sighting) -> bool {
        let row = self.old.as_ref().unwrap_or(&self.new);
        self.table.id == table && self.table.is_same_row((self.id, row), (sighting.id, &sighting.row))
    }

    /// What the request knows of a row after this write. A write that builds on another request's change
    /// tells it nothing.
    pub(super) fn on(&self, known: &[Value]) -> Row {
        let (width, mut row) = (self.table.width(), known.to_vec());
        row.resize(row.len().max(self.new.len()), Value::Null);
        for column in 0..width {
            if self.stale.contains(column) || self.old.as_ref().is_none_or(|old| old[column] == known[column])
            {
                for cell in self.table.cells_of(column).map(|(cell, _)| width + cell).chain([column]) {
                    if let Some(value) = row.get_mut(cell) {
                        *value = self.new.get(cell).cloned().unwrap_or_default();
                    }
                }
            }
        }
        row.into()
    }
}

impl Reads {
    /// Remembers a write of the request's own, which later writes must not be blamed for missing.
    pub fn wrote(&mut self, at: Position, mut write: OwnWrite) {
        if !at.program.counts_lost_updates {
            let project = |row: &[Value]| write.table.project((write.id, row), &write.table.watched);
            write.old = write.old.as_deref().map(|old| project(old).1);
            (write.id, write.new) = project(&write.new);
        }
        for read in self.all.iter_mut().filter(|read| read.is_open && read.table == write.table.id) {
            if !read.sightings.iter().any(|sighting| write.is_to(read.table, sighting)) {
                read.sightings
                    .push(Sighting::missed(write.id, write.old.as_ref().unwrap_or(&write.new).clone()));
            }
        }
        self.pending.push(write);
    }

    /// Whether some read would have found a new row of this table.
    pub fn has_missed_rows_of(&self, table: &TrackedTable) -> bool {
        self.all.iter().any(|read| read.is_open && read.table == table.id)
    }

    /// Only a table with a key has its deletions tracked.
    pub fn deleted(&mut self, table: &TrackedTable, row: &Row) {
        self.deleted.retain(|(other, gone)| *other != table.id || !table.is_same_row((0, row), (0, gone)));
        self.deleted.push((table.id, row.clone()));
    }

    /// The row with the same key as a new one, as it was when the attempt deleted it.
    pub fn predecessor(&self, table: &TrackedTable, row: &[Value]) -> Option<&Row> {
        let mut rows = self.deleted.iter().filter(|(other, _)| *other == table.id).map(|(_, gone)| gone);
        rows.rfind(|gone| table.is_same_row((0, row), (0, gone)))
    }

    /// Keeps the writes that a statement has committed, and forgets those that it has undone.
    #[inline]
    pub fn settle(&mut self, database: usize, status: TransactionStatus) {
        let is_here = |write: &OwnWrite| write.database == database;
        let kept = if status.has_committed { 0 } else { status.changes.unwrap_or(0) };
        let is_settled = |write: &OwnWrite| is_here(write) && write.place >= kept;
        if !self.pending.iter().rfind(|write| is_here(write)).is_some_and(is_settled) {
            return;
        }
        for read in self.all.iter_mut().chain(self.queued.iter_mut().map(|(_, read)| read)) {
            for sighting in &mut read.sightings {
                let writes = self.pending.iter().filter(|write| write.is_to(read.table, sighting));
                let Some((earlier, write)) = { writes }.find_position(|write| is_settled(write)) else {
                    continue;
                };
                if status.has_committed {
                    (sighting.written, sighting.writes_seen) = (sighting.known(read.table, &self.pending), 0);
                } else if earlier < sighting.writes_seen {
                    // Who read a version that is now undone has in effect read the one below it.
                    sighting.row = write.old.as_ref().unwrap_or(&write.new).clone();
                    sighting.writes_seen = earlier;
                }
            }
        }
        self.pending.retain(|write| !is_settled(write));
    }

    /// Prepared writes stay pending, apart from those of the database's next transaction.
    pub fn settle_prepared(&mut self, database: usize, step: TwoPhase) {
        let aside = database + limits::DATABASES;
        if step == TwoPhase::Prepare {
            let writes = self.pending.iter_mut().filter(|write| write.database == database);
            writes.for_each(|write| write.database = aside);
        } else {
            let has_committed = step == TwoPhase::Commit;
            self.settle(aside, TransactionStatus { has_committed, ..TransactionStatus::default() });
        }
    }
}
