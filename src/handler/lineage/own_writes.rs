//! A request's own writes, which are no news to it. They follow the fate of their transactions.

use std::sync::Arc;

use itertools::Itertools;

use super::by_row::{ByRow, Tags, any_row};
use super::read::Read;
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
    /// The version by which the written row is known.
    fn row(&self) -> &Row {
        self.old.as_ref().unwrap_or(&self.new)
    }

    fn tags(&self) -> Tags {
        self.table.tags(self.id, self.row())
    }

    pub(super) fn is_to(&self, table: usize, sighting: &Sighting) -> bool {
        self.table.id == table && self.table.is_same_row((self.id, self.row()), (sighting.id, &sighting.row))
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

    /// Tells a read the fate of the settled writes to this row, if this is the first of them.
    fn settle_in(
        &self,
        read: &mut Read,
        pending: &ByRow<Self>,
        is_settled: impl Fn(&Self) -> bool,
        is_committed: bool,
    ) {
        let (table, writes) = (read.table, || pending.tagged(|| self.tags()));
        let settle = |sighting: &mut Sighting| {
            if !self.is_to(table, sighting) {
                return;
            }
            let first = writes()
                .filter(|write| write.is_to(table, sighting))
                .find_position(|write| is_settled(write));
            let Some((earlier, _)) = first.filter(|&(_, first)| std::ptr::eq(first, self)) else { return };
            if is_committed {
                sighting.absorb(table, writes());
            } else if earlier < sighting.writes_seen {
                // Who read a version that is now undone has in effect read the one below it.
                (sighting.row, sighting.writes_seen) = (self.row().clone(), earlier);
            }
        };
        read.sightings.edit_about(|| self.tags(), settle);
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
        self.all.edit_about(any_row, |read| {
            let is_seen = |read: &Read| {
                read.sightings.tagged(|| write.tags()).any(|seen| write.is_to(read.table, seen))
            };
            if read.is_open && read.table == write.table.id && !is_seen(read) {
                read.add_sighting(Sighting::missed(write.id, write.row().clone()), &write.table);
            }
        });
        self.pending.push(write, |write| write.tags());
    }

    /// Whether some read would have found a new row of this table.
    pub fn has_missed_rows_of(&self, table: &TrackedTable) -> bool {
        self.all.tagged(any_row).any(|read| read.is_open && read.table == table.id)
    }

    /// Only a table with a key has its deletions tracked.
    pub fn deleted(&mut self, table: &TrackedTable, row: &Row) {
        let is_other =
            |(other, gone): &mut (_, Row)| *other != table.id || !table.is_same_row((0, row), (0, gone));
        self.deleted.retain_about(|| table.tags(0, row), is_other);
        self.deleted.push((table.id, row.clone()), |_| table.tags(0, row));
    }

    /// The row with the same key as a new one, as it was when the attempt deleted it.
    pub fn predecessor(&self, table: &TrackedTable, row: &[Value]) -> Option<&Row> {
        let rows = self.deleted.tagged(|| table.tags(0, row)).filter(|(other, _)| *other == table.id);
        rows.map(|(_, gone)| gone).filter(|gone| table.is_same_row((0, row), (0, gone))).last()
    }

    /// Keeps the writes that a statement has committed, and forgets those that it has undone.
    #[inline]
    pub fn settle(&mut self, database: usize, status: TransactionStatus) {
        if !self.pending.is_empty() {
            self.settle_pending(database, status);
        }
    }

    #[inline(never)]
    fn settle_pending(&mut self, database: usize, status: TransactionStatus) {
        let kept = if status.has_committed { 0 } else { status.changes.unwrap_or(0) };
        let is_settled = |write: &OwnWrite| write.database == database && write.place >= kept;
        let here = self.pending.iter().rev().filter(|write| write.database == database);
        let mut count = 0;
        for write in here.take_while(|write| is_settled(write)) {
            let settle =
                |read: &mut Read| write.settle_in(read, &self.pending, is_settled, status.has_committed);
            self.all.edit_about(|| write.tags(), settle);
            self.queued.iter_mut().for_each(|queued| queued.edit_about(write.tags(), settle));
            count += 1;
        }
        while self.pending.pop_if(is_settled).is_some() {
            count -= 1;
        }
        if count > 0 {
            self.pending.retain(|write| !is_settled(write));
        }
    }

    /// Prepared writes stay pending, apart from those of the database's next transaction.
    pub fn settle_prepared(&mut self, database: usize, step: TwoPhase) {
        let aside = database + limits::DATABASES;
        if step == TwoPhase::Prepare {
            self.pending.edit(|write| {
                if write.database == database {
                    write.database = aside;
                }
            });
        } else {
            let has_committed = step == TwoPhase::Commit;
            self.settle(aside, TransactionStatus { has_committed, ..TransactionStatus::default() });
        }
    }
}
