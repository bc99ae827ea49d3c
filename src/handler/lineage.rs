//! Counts lost updates.
//!
//! Every write to a column descends from one earlier version: the one that it replaces or, if it is
//! stale, the one that its request had read. The lost updates are the writes that the final value
//! does not descend from.
//!
//! ```text
//! 0 ──▶ 1 ──▶ 2          writes: 3
//! └───▶ 1 (stale, last)  depth: 1     lost: 3 − 1 = 2
//! ```
//!
//! So two numbers per column are enough, and they ride in the row itself, in cells after the
//! table's own. A rollback then takes them back with the row, and no history is kept.

use std::hash::{Hash, Hasher};

use itertools::Itertools;
use rustc_hash::{FxHashSet, FxHasher};
use smallvec::SmallVec;

use crate::limits;
use crate::model::{Cells, RowId, TransactionStatus, Update};
use crate::plan::Slot;
use crate::schema::ColumnId;
use crate::script::TwoPhase;
use crate::sql::expr::VariableId;
use crate::sql::{Condition, SqlError, Value};

/// A set of variables. Those past the 127th share a bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TaintSet(u128);

impl TaintSet {
    const SHARED: Self = Self(1 << 127);

    pub fn of(variables: impl IntoIterator<Item = VariableId>) -> Self {
        Self(variables.into_iter().fold(0, |bits, variable| bits | 1 << variable.min(127)))
    }

    fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// The tracked columns that a statement reads and writes. A column is tracked if some script
/// could lose an update to it.
#[derive(Clone, Debug, Default)]
pub struct Tracking {
    pub reads: Vec<Watch>,
    /// What goes straight to a `SET`.
    pub inline_reads: Vec<Watch>,
    pub writes: Vec<WriteSite>,
}

#[derive(Clone, Debug)]
pub struct Tracked {
    /// Its number among the tracked columns of all databases.
    pub id: usize,
    pub column: ColumnId,
    /// Where a row keeps its lineage.
    pub cell: usize,
}

#[derive(Clone, Debug)]
pub struct Watch {
    pub slot: Slot,
    pub tracked: Tracked,
    /// The key that the table's rows are known by.
    pub key: Vec<ColumnId>,
    /// Where the value goes. With none, it goes straight to a `SET`.
    pub taint: TaintSet,
}

#[derive(Clone, Debug)]
pub struct WriteSite {
    pub slot: Slot,
    pub key: Vec<ColumnId>,
    /// The number of the table's own columns.
    pub width: usize,
    pub columns: Vec<ColumnWrite>,
}

#[derive(Clone, Debug)]
pub struct ColumnWrite {
    pub tracked: Tracked,
    /// Whether the new value is computed from the column as it is.
    pub builds_on_it: bool,
    /// Whether the `WHERE` looks at the column.
    pub tests_it: bool,
    /// The variables that the new value is computed from.
    pub from: TaintSet,
}

/// What one attempt has read of tracked columns.
#[derive(Clone, Debug, Default, Hash)]
pub struct Reads {
    all: SmallVec<[Read; 1]>,
    /// Its writes that may yet be rolled back, oldest first. They alter the reads once committed.
    pending: Vec<OwnWrite>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Read {
    column: u32,
    row: u64,
    value: Value,
    /// What this attempt has committed there since.
    written: Option<Value>,
    depth: u32,
    /// How many of the pending writes to its cell came before it.
    writes_seen: u32,
    /// The variables that hold the value, or something computed from it.
    taint: TaintSet,
    is_used: bool,
    /// Whether the running statement read it for its own `SET`.
    is_inline: bool,
}

#[derive(Clone, Debug, Hash)]
struct OwnWrite {
    column: u32,
    row: u64,
    database: usize,
    /// Its place among the transaction's changes.
    place: usize,
    /// The value and depth that it replaced, and those that it left.
    old: (Value, u32),
    new: (Value, u32),
    is_stale: bool,
}

/// A column's history in two numbers.
#[derive(Clone, Copy, Default)]
pub struct Lineage {
    writes: u32,
    pub depth: u32,
}

impl Lineage {
    pub fn in_cell(cell: Option<&Value>) -> Self {
        let bits = cell.and_then(Value::as_int).unwrap_or(0);
        Self { writes: (bits >> 32) as u32, depth: bits as u32 }
    }

    /// After one more write, which if it is `stale` descends from a version of that depth.
    #[inline]
    pub fn after(self, stale: Option<u32>) -> Self {
        match stale {
            // The row may have been deleted and made anew, with a shorter history.
            Some(depth) => Self { writes: self.writes.max(depth + 1) + 1, depth: depth + 1 },
            None => Self { writes: self.writes + 1, depth: self.depth + 1 },
        }
    }

    pub fn to_cell(self) -> Value {
        Value::Int(i64::from(self.writes) << 32 | i64::from(self.depth))
    }

    /// A row counts its worst column.
    pub fn lost_in(cells: &[Value]) -> i64 {
        let lost = cells
            .iter()
            .map(|cell| Self::in_cell(Some(cell)))
            .map(|line| line.writes.wrapping_sub(line.depth));
        lost.max().unwrap_or(0).into()
    }
}

/// A row is known by its key, which outlasts its place in storage.
fn identity(key: &[ColumnId], id: RowId, row: &[Value]) -> u64 {
    let mut hasher = FxHasher::default();
    match key {
        [] => id.hash(&mut hasher),
        _ => key.iter().for_each(|&column| row[column].hash(&mut hasher)),
    }
    hasher.finish()
}

impl Reads {
    pub fn clear(&mut self) {
        self.all.clear();
        self.pending.clear();
    }

    #[inline]
    pub fn note(&mut self, watches: &[Watch], slot: Slot, id: RowId, row: &[Value]) {
        for watch in watches.iter().filter(|watch| watch.slot == slot) {
            let is_inline = watch.taint == TaintSet::default();
            self.all.push(Read {
                column: watch.tracked.id as u32,
                row: identity(&watch.key, id, row),
                value: row[watch.tracked.column].clone(),
                written: None,
                writes_seen: 0,
                depth: Lineage::in_cell(row.get(watch.tracked.cell)).depth,
                taint: watch.taint,
                is_used: is_inline,
                is_inline,
            });
        }
    }

    /// An instruction has looked at these variables.
    #[inline]
    pub fn mark_used(&mut self, variables: TaintSet) {
        for read in &mut self.all {
            read.is_used |= read.taint.meets(variables);
        }
    }

    /// `variable` is now computed from the variables `from`.
    #[inline]
    pub fn assign(&mut self, variable: VariableId, from: TaintSet) {
        let target = TaintSet::of([variable]);
        for read in &mut self.all {
            if read.taint.meets(from) {
                read.taint.0 |= target.0;
            } else if target != TaintSet::SHARED {
                read.taint.0 &= !target.0;
            }
        }
    }

    /// Adds what a finished statement read, and forgets what it makes irrelevant.
    #[inline]
    pub fn absorb(&mut self, fresh: &mut Self) {
        // Tidying only when there is no room keeps a long loop from doing so at each turn.
        if !self.all.is_empty() && self.all.len() + fresh.all.len() > self.all.capacity() {
            self.drop_superseded();
        }
        for mut read in fresh.all.drain(..) {
            read.writes_seen = self.pending.iter().filter(|write| read.shares_cell(write)).count() as u32;
            self.all.push(read);
        }
    }

    /// Each rewrite is judged against all before it, so an endless loop of them would crawl.
    #[inline]
    pub fn check_limit(&self) -> Result<(), SqlError> {
        if self.pending.is_empty() || self.all.iter().all(|read| read.writes_seen <= limits::REWRITES) {
            return Ok(());
        }
        let message =
            format!("one transaction rewrites a row more than the limit of {} times", limits::REWRITES);
        Err(SqlError::new(Condition::ProgramLimitExceeded, message))
    }

    /// Keeps the writes that a statement has committed, and forgets those that it has undone.
    #[inline]
    pub fn settle(&mut self, database: usize, standing: TransactionStatus) {
        if self.pending.is_empty() {
            return;
        }
        let is_here = |write: &OwnWrite| write.database == database;
        if standing.has_committed {
            for read in &mut self.all {
                if self.pending.iter().any(|write| is_here(write) && read.shares_cell(write)) {
                    let (written, depth) = read.after(&self.pending);
                    (read.written, read.depth, read.writes_seen) = (written.cloned(), depth, 0);
                }
            }
            return self.pending.retain(|write| !is_here(write));
        }
        let kept = standing.changes.unwrap_or(0);
        let is_undone = |write: &OwnWrite| is_here(write) && write.place >= kept;
        if !self.pending.iter().rfind(|write| is_here(write)).is_some_and(is_undone) {
            return;
        }
        // Who read a version that is now undone has in effect read the one below it.
        for read in self.all.iter_mut().filter(|read| read.writes_seen > 0) {
            let seen =
                self.pending.iter().filter(|write| read.shares_cell(write)).take(read.writes_seen as usize);
            if let Some((earlier, write)) = { seen }.find_position(|write| is_undone(write)) {
                ((read.value, read.depth), read.writes_seen) = (write.old.clone(), earlier as u32);
            }
        }
        self.pending.retain(|write| !is_undone(write));
    }

    /// Prepared writes stay pending, apart from those of the database's next transaction.
    pub fn settle_prepared(&mut self, database: usize, step: TwoPhase) {
        let aside = database + limits::DATABASES;
        if step == TwoPhase::Prepare {
            self.pending
                .iter_mut()
                .filter(|write| write.database == database)
                .for_each(|write| write.database = aside);
        } else {
            self.settle(
                aside,
                TransactionStatus { has_committed: step == TwoPhase::Commit, ..TransactionStatus::default() },
            );
        }
    }

    /// A read that no variable holds matters only while it is the last one used of its column.
    fn drop_superseded(&mut self) {
        let mut used_later = FxHashSet::default();
        for place in (0..self.all.len()).rev() {
            let Read { column, row, taint, is_used, .. } = self.all[place];
            if taint == TaintSet::default() && (!is_used || used_later.contains(&(column, row))) {
                self.all.remove(place);
            } else if is_used && place > 0 {
                used_later.insert((column, row));
            }
        }
    }

    /// Forgets all that cannot make a later write stale.
    pub fn keep_only(&mut self, live: TaintSet, at_risk: &[usize]) {
        self.pending.retain(|write| at_risk.contains(&(write.column as usize)));
        self.all.retain(|read| {
            read.taint.0 &= live.0;
            at_risk.contains(&(read.column as usize))
        });
        self.drop_superseded();
    }

    /// Judges an update, and returns how many more updates are lost if it commits. Unless it
    /// `counts`, no lineage is kept and the answer is 1 for any stale write.
    #[inline]
    pub fn update(
        &mut self,
        inline: &Self,
        site: &WriteSite,
        database: usize,
        &Update { id, old, place, .. }: &Update,
        new: &mut Cells,
        counts: bool,
    ) -> i64 {
        let row = identity(&site.key, id, old);
        let mut is_any_stale = false;
        for write in &site.columns {
            let Tracked { id, column, cell } = write.tracked;
            let stale = self.stale_basis(inline, write, row, &old[..site.width], &new[..site.width]);
            let before = Lineage::in_cell(old.get(cell));
            let after = before.after(stale);
            let is_stale = stale.is_some();
            is_any_stale |= is_stale;
            self.pending.push(OwnWrite {
                column: id as u32,
                row,
                database,
                place,
                old: (old[column].clone(), before.depth),
                new: (new[column].clone(), if counts { after.depth } else { 0 }),
                is_stale,
            });
            if counts {
                if new.len() <= cell {
                    *new = (0..=cell).map(|place| new.get(place).cloned().unwrap_or(Value::Int(0))).collect();
                }
                new[cell] = after.to_cell();
            }
        }
        match counts {
            true => Lineage::lost_in(&new[site.width..]) - Lineage::lost_in(&old[site.width..]),
            false => is_any_stale.into(),
        }
    }

    /// Judges an update where depths are not known yet, and `marks` stand in for those of the old
    /// and the new version. Returns each tracked cell, with the mark that was read if the write is stale.
    pub fn update_marked(
        &mut self,
        site: &WriteSite,
        database: usize,
        &Update { id, old, place, .. }: &Update,
        new: &[Value],
        marks: [u32; 2],
    ) -> SmallVec<[(usize, Option<u32>); 1]> {
        let row = identity(&site.key, id, old);
        let judge = |write: &ColumnWrite| {
            let Tracked { id, column, cell } = write.tracked;
            let stale = self.stale_basis(&Self::default(), write, row, old, new);
            let (old, new) = ((old[column].clone(), marks[0]), (new[column].clone(), marks[1]));
            self.pending.push(OwnWrite {
                column: id as u32,
                row,
                database,
                place,
                old,
                new,
                is_stale: stale.is_some(),
            });
            (cell, stale)
        };
        site.columns.iter().map(judge).collect()
    }

    /// The rule itself: if a write is stale, the depth of the version that its request had read.
    #[inline]
    fn stale_basis(
        &self,
        inline: &Self,
        write: &ColumnWrite,
        row: u64,
        old: &[Value],
        new: &[Value],
    ) -> Option<u32> {
        let Tracked { id, column, .. } = write.tracked;
        let is_about_it = |read: &&Read| (read.column as usize, read.row) == (id, row) && read.is_used;
        let source = inline.all.iter().find(is_about_it);
        let source =
            source.or_else(|| self.all.iter().filter(is_about_it).find(|read| read.taint.meets(write.from)));
        let basis = source.or_else(|| self.all.iter().rfind(is_about_it));
        let takes_account = write.builds_on_it || (write.tests_it && source.is_none());
        let is_harmless = || {
            let is_constant = source.is_none() && !self.all.iter().any(|read| read.taint.meets(write.from));
            is_constant && new == old
        };
        basis.filter(|_| !takes_account).and_then(|read| {
            let (written, depth) = read.after(if read.is_inline { &[] } else { &self.pending });
            (!read.is_current(written, &old[column]) && !is_harmless()).then_some(depth)
        })
    }
}

impl Read {
    fn shares_cell(&self, write: &OwnWrite) -> bool {
        (self.column, self.row) == (write.column, write.row)
    }

    fn is_current(&self, written: Option<&Value>, value: &Value) -> bool {
        self.value == *value || written == Some(value)
    }

    /// Its `written` and `depth` if the pending writes stand.
    #[inline]
    fn after<'a>(&'a self, pending: &'a [OwnWrite]) -> (Option<&'a Value>, u32) {
        let (mut written, mut depth) = (self.written.as_ref(), self.depth);
        for write in pending.iter().filter(|write| self.shares_cell(write)).skip(self.writes_seen as usize) {
            if write.is_stale || self.is_current(written, &write.old.0) {
                (written, depth) = (Some(&write.new.0), write.new.1);
            }
        }
        (written, depth)
    }
}
