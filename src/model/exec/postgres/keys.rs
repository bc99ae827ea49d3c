//! Unique keys, exclusion constraints, `ON CONFLICT` and foreign keys. Their checks see uncommitted
//! rows, and wait for the transaction that wrote one.

use super::concurrent_change;
use crate::model::RowId;
use crate::model::exec::constraints::{Check, Lookup};
use crate::model::exec::extent::Extent;
use crate::model::exec::{Executor, Step};
use crate::model::index::{Entry, KeyRange, Part, hash_of, key_of, unique_part};
use crate::model::lock::{LockDuration, Mode, Request, Resource};
use crate::model::ssi::PredicateLock;
use crate::model::table::View;
use crate::plan::{Insert, OnConflict};
use crate::schema::{IndexId, TableId, Timing};
use crate::sql::{Isolation, LockStrength, Row, SqlError, TableLock, Value, WaitPolicy};

impl Executor<'_, '_> {
    /// Adds an entry, unless another row has its unique key. A version whose keys are not all the
    /// same gets an entry in every index, but only one that `is_new` can be a duplicate.
    pub fn add_btree_entry(
        &mut self,
        table: TableId,
        index: IndexId,
        entry: Entry,
        is_new: bool,
    ) -> Step<Option<RowId>> {
        let definition = &self.catalog.tables[table].indexes[index];
        let is_checked = is_new && definition.unique;
        let is_checked_now = is_checked && definition.timing == Timing::NotDeferrable;
        let duplicate = if is_checked_now { self.find_duplicate(table, index, &entry)? } else { None };
        if let Some(writer) = self.transaction().serial {
            self.db.ssi.write(writer, PredicateLock::Index(table, index), 0)?;
            self.db.ssi.write(writer, PredicateLock::Key(table, index, hash_of(&entry.key[..1])), 0)?;
        }
        if is_checked && !is_checked_now && self.may_have_duplicate(table, index, &entry) {
            self.schedule(Check::Unique { table, index, row: entry.row }, definition.timing);
        }
        if duplicate.is_none() {
            self.store_entry(table, index, entry);
        }
        Ok(duplicate)
    }

    /// A deferrable key is checked later only by the writer that came second.
    fn may_have_duplicate(&self, table: TableId, index: IndexId, entry: &Entry) -> bool {
        let key = unique_part(&self.catalog.tables[table].indexes[index], &entry.key);
        let ids = key.map_or(&[][..], |key| self.db.table(table).indexes[index].candidates(key));
        ids.iter().any(|&id| id != entry.row)
    }

    pub fn find_duplicate(&mut self, table: TableId, index: IndexId, entry: &Entry) -> Step<Option<RowId>> {
        let Some(key) = unique_part(&self.catalog.tables[table].indexes[index], &entry.key) else {
            return Ok(None);
        };
        let others =
            self.db.table(table).indexes[index].candidates(key).iter().copied().filter(|&id| id != entry.row);
        self.first_conflict(table, others.collect(), |this, row| {
            Ok(this.has_entry(table, Some(index), row, entry))
        })
    }

    pub fn find_excluded(
        &mut self,
        table: TableId,
        constraint: usize,
        row: &Row,
        id: Option<RowId>,
    ) -> Step<Option<RowId>> {
        let conflict = &self.catalog.tables[table].exclusions[constraint].conflict;
        let others =
            self.db.table(table).chains_from(0).map(|(other, _)| other).filter(|&other| Some(other) != id);
        self.first_conflict(table, others.collect(), |_, other| {
            Ok(conflict.eval_on(&[row, other])? == Value::Bool(true))
        })
    }

    /// The first of these rows that clashes. If an open transaction has yet to decide that, it waits.
    fn first_conflict(
        &mut self,
        table: TableId,
        ids: Vec<RowId>,
        clashes: impl Fn(&Self, &Row) -> Result<bool, SqlError>,
    ) -> Step<Option<RowId>> {
        for id in ids {
            let chain = self.db.table(table).chain(id);
            let writer = chain.writer().filter(|&writer| writer != self.session);
            let versions = if writer.is_some() { chain.undecided() } else { &chain.0[chain.0.len() - 1..] };
            let mut rows = versions.iter().filter_map(|version| version.row.as_ref());
            if !rows.try_fold(false, |found, row| Ok::<_, SqlError>(found || clashes(self, row)?))? {
                continue;
            }
            let Some(session) = writer else { return Ok(Some(id)) };
            let resource = Resource::Transaction(session);
            let duration = LockDuration::Transaction { savepoints: 0 };
            self.db.locks.record(&resource, Request { session, mode: Mode::EXCLUSIVE, duration });
            self.lock(&resource, Mode::AWAIT_END, WaitPolicy::Wait)?;
        }
        Ok(None)
    }

    /// The row that `ON CONFLICT` is about, locked if it is to be updated.
    pub fn find_conflict(&mut self, insert: &Insert, row: &Row) -> Step<Option<RowId>> {
        let table = insert.target.table;
        let Some(id) = self.find_arbiter_conflict(insert, row)? else { return Ok(None) };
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
        }
        Ok(Some(id))
    }

    fn find_arbiter_conflict(&mut self, insert: &Insert, row: &Row) -> Step<Option<RowId>> {
        let table = insert.target.table;
        let definition = &self.catalog.tables[table];
        for index in 0..definition.indexes.len() {
            if insert.arbiters.as_ref().is_none_or(|arbiters| arbiters.contains(&index))
                && let Some(key) = key_of(self.catalog, table, index, row)?
                && let Some(id) = self.find_duplicate(table, index, &Entry { key, row: RowId::MAX })?
            {
                return Ok(Some(id));
            }
        }
        for constraint in (0..definition.exclusions.len()).filter(|_| insert.arbiters.is_none()) {
            if let Some(id) = self.find_excluded(table, constraint, row, None)? {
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
