//! Unique keys, exclusion constraints, `ON CONFLICT` and foreign keys. Their checks see uncommitted
//! rows, and wait for the transaction that wrote one.

use super::concurrent_change;
use crate::model::RowId;
use crate::model::exclusion::Place;
use crate::model::exec::constraints::{Check, Lookup};
use crate::model::exec::extent::Extent;
use crate::model::exec::{Executor, Step};
use crate::model::index::{Entry, KeyRange, Part, key_of, unique_part};
use crate::model::lock::{Mode, Resource};
use crate::model::table::View;
use crate::plan::{Insert, OnConflict};
use crate::schema::{IndexId, Table, TableId, Timing};
use crate::sql::{Isolation, LockStrength, Row, TableLock, Value, WaitPolicy};

/// Whether a duplicate in this index is a conflict for the upsert to resolve, and not an error.
pub fn is_arbiter(insert: &Insert, index: IndexId) -> bool {
    !matches!(insert.on_conflict, OnConflict::Fail)
        && insert.arbiters.as_ref().is_none_or(|arbiters| arbiters.contains(&index))
}

/// Whether a row can be a duplicate in a way that the upsert does not resolve.
fn has_other_keys(insert: &Insert, table: &Table) -> bool {
    let mut indexes = table.indexes.iter().enumerate();
    indexes.any(|(id, index)| index.unique && !is_arbiter(insert, id))
        || (insert.arbiters.is_some() && !table.exclusions.is_empty())
}

impl Executor<'_, '_> {
    /// Adds an entry, unless another row has its unique key. A version whose keys are not all the
    /// same gets an entry in every index, but only one that `is_new` can be a duplicate. The test on
    /// an upsert's arbiter waits for nobody.
    pub fn add_btree_entry(
        &mut self,
        table: TableId,
        index: IndexId,
        entry: Entry,
        is_new: bool,
        is_arbiter: bool,
    ) -> Step<Option<RowId>> {
        let timing = self.catalog.tables[table].indexes[index].timing;
        let mut duplicate = if is_new { self.find_duplicate(table, index, &entry)? } else { None };
        if timing == Timing::NotDeferrable && !is_arbiter {
            self.await_writer(table, duplicate)?;
        }
        self.check_index_conflicts_in(table, index, &entry)?;
        // A deferrable key is checked later only by the writer that came second.
        if duplicate.take_if(|_| timing != Timing::NotDeferrable).is_some() {
            self.schedule(Check::Unique { table, index, row: entry.row }, timing);
        }
        if duplicate.is_none() {
            self.store_entry(table, index, entry);
        }
        Ok(duplicate)
    }

    /// Another row that has the entry's unique key, or may yet have it.
    pub fn find_duplicate(&self, table: TableId, index: IndexId, entry: &Entry) -> Step<Option<RowId>> {
        let key = unique_part(&self.catalog.tables[table].indexes[index], &entry.key);
        let ids = key.into_iter().flat_map(|key| self.db.table(table).indexes[index].candidates(key));
        let others = ids.filter(|&id| id != entry.row);
        self.first_conflict(table, others, |row| Ok(self.has_entry(table, Some(index), row, entry)))
    }

    /// A row other than `id` that an exclusion constraint keeps apart from `row`, or may yet.
    pub fn find_excluded(
        &self,
        table: TableId,
        constraint: usize,
        id: RowId,
        row: &Row,
    ) -> Step<Option<RowId>> {
        let rule = &self.catalog.tables[table].exclusions[constraint];
        let Some(place) = Place::of(row, rule) else { return Ok(None) };
        let others = self.db.table(table).exclusions[constraint].near(place).filter(|&other| other != id);
        self.first_conflict(table, others, |other| {
            Ok(rule.conflict.eval_on(&[row, other])? == Value::Bool(true))
        })
    }

    /// The first of these rows that clashes, in any version that another open transaction may leave it with.
    fn first_conflict(
        &self,
        table: TableId,
        ids: impl Iterator<Item = RowId>,
        clashes: impl Fn(&Row) -> Step<bool>,
    ) -> Step<Option<RowId>> {
        for id in ids {
            let chain = self.db.table(table).chain(id);
            let is_undecided = chain.writer().is_some_and(|writer| writer != self.session);
            let versions = if is_undecided { chain.undecided() } else { &chain.0[chain.0.len() - 1..] };
            for row in versions.iter().filter_map(|version| version.row.as_ref()) {
                if clashes(row)? {
                    return Ok(Some(id));
                }
            }
        }
        Ok(None)
    }

    /// Waits while it is up to another transaction whether a conflict stands.
    pub fn await_writer(&mut self, table: TableId, conflict: Option<RowId>) -> Step<Option<RowId>> {
        if let Some(id) = conflict
            && let Some(writer) =
                self.db.table(table).chain(id).writer().filter(|&other| other != self.session)
        {
            self.await_transaction(writer, &Resource::Row(table, id))?;
        }
        Ok(conflict)
    }

    /// The row that `ON CONFLICT` is about, locked if it is to be updated.
    pub fn find_conflict(&mut self, insert: &Insert, row: &Row) -> Step<Option<RowId>> {
        let (table, is_update) =
            (insert.target.table, matches!(insert.on_conflict, OnConflict::Update { .. }));
        loop {
            let found = self.once(|this| {
                let found = this.find_arbiter_conflict(insert, row)?;
                this.await_writer(table, found)
            })?;
            // Whoever comes in here can put a row where none was found, or take away the one that was.
            self.pause_if(|this| match found {
                None => has_other_keys(insert, &this.catalog.tables[table]),
                Some(_) => is_update && this.isolation() >= Isolation::RepeatableRead,
            })?;
            let Some(id) = found else { return Ok(None) };
            if self.once(|this| this.lock_conflict(insert, id, row))? {
                return Ok(Some(id));
            }
        }
    }

    /// Returns whether the row that was found is still in the way.
    fn lock_conflict(&mut self, insert: &Insert, id: RowId, row: &Row) -> Step<bool> {
        let table = insert.target.table;
        if let OnConflict::Update { assignments, .. } = &insert.on_conflict {
            let sets_key =
                assignments.iter().any(|set| self.db.settings.key_columns[table].contains(&set.column));
            let strength = if sets_key { LockStrength::Update } else { LockStrength::NoKeyUpdate };
            self.lock_row(table, id, strength, WaitPolicy::Wait, false)?;
        }
        if self.isolation() >= Isolation::RepeatableRead {
            self.since_snapshot(table, id, LockStrength::Update)?;
            let view = self.view();
            self.snapshot_row(table, id, view, matches!(insert.on_conflict, OnConflict::Skip))?;
        } else if self.progress.has_stopped && self.find_arbiter_conflict(insert, row)? != Some(id) {
            self.db.locks.release_one(self.session, &Resource::Row(table, id), |_| true);
            return Ok(false);
        }
        Ok(true)
    }

    fn find_arbiter_conflict(&self, insert: &Insert, row: &Row) -> Step<Option<RowId>> {
        let table = insert.target.table;
        let definition = &self.catalog.tables[table];
        for index in (0..definition.indexes.len()).filter(|&index| is_arbiter(insert, index)) {
            if let Some(key) = key_of(self.catalog, table, index, row)?
                && let Some(id) = self.find_duplicate(table, index, &Entry { key, row: RowId::MAX })?
            {
                return Ok(Some(id));
            }
        }
        for constraint in (0..definition.exclusions.len()).filter(|_| insert.arbiters.is_none()) {
            if let Some(id) = self.find_excluded(table, constraint, RowId::MAX, row)? {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// A foreign key's own query. It `sees_newer_rows` than the transaction's snapshot where
    /// missing them would leave an orphan.
    pub fn lock_related_rows(
        &mut self,
        lookup: &Lookup,
        strength: LockStrength,
        sees_newer_rows: bool,
    ) -> Step<Vec<(RowId, Row)>> {
        let (table, latest) = (lookup.table, View::latest(self.session));
        let snapshot = self.transaction().snapshot.map(|snapshot| View { snapshot, ..latest });
        let columns = &self.catalog.tables[table].columns;
        let matches = |row: &Row| {
            let part = |&column: &usize| Part::Is(columns[column].ty.key(row[column].clone()));
            lookup.columns.iter().map(part).eq(lookup.key.iter().cloned())
        };
        if self.db.settings.locks_tables {
            let lock =
                if strength == LockStrength::Update { TableLock::RowExclusive } else { TableLock::RowShare };
            self.lock(&Resource::Table(table), Mode::table(lock), WaitPolicy::Wait)?;
        }
        let found = self.once(|this| {
            let view = snapshot.filter(|_| !sees_newer_rows).unwrap_or(latest);
            let in_index = |index| Extent::Ranges(index, vec![KeyRange::prefix(lookup.key.clone())]);
            let extent = lookup.index.map_or(Extent::Everything, in_index);
            this.lock_predicate(table, &extent);
            let mut found = Vec::new();
            for id in this.candidates(table, &extent, view) {
                found.extend(
                    this.snapshot_row(table, id, view, lookup.index.is_some())?
                        .filter(matches)
                        .map(|row| (id, row)),
                );
            }
            Ok(found)
        })?;
        let mut locked = Vec::new();
        for (id, _) in found {
            let row = |this: &Self, view| {
                this.db.table(table).chain(id).visible_row(view).filter(|row| matches(row)).cloned()
            };
            let chain = self.db.table(table).chain(id);
            if !sees_newer_rows && snapshot.is_some_and(|view| chain.has_key_update_after(view.snapshot)) {
                return Err(concurrent_change().into());
            }
            if row(self, latest).is_some() {
                self.lock_row(table, id, strength, WaitPolicy::Wait, false)?;
            }
            let is_unseen = strength == LockStrength::Update
                && snapshot.is_some_and(|view| row(self, view) != row(self, latest));
            match row(self, latest) {
                Some(row) if !is_unseen => locked.push((id, row)),
                _ if snapshot.is_some() => return Err(concurrent_change().into()),
                _ => {}
            }
        }
        Ok(locked)
    }
}
