//! PostgreSQL's rules. A statement finds its rows in a snapshot, and only then locks them. If one
//! has changed since, read committed looks at the new version again, and the higher levels fail.

use smallvec::{SmallVec, smallvec};

use super::constraints::{Check, Lookup};
use super::extent::Extent;
use super::{Executor, Step};
use crate::model::index::{Entry, KeyRange, Part, hash_of, key_of, unique_part};
use crate::model::lock::{Answer, Mode, Request, Resource, Tenure};
use crate::model::ssi::{SerialId, Target};
use crate::model::table::{Stamp, View};
use crate::model::{Cells, RowId, SessionId};
use crate::plan::{Insert, Modify, OnConflict, Selection};
use crate::schema::{IndexId, TableId, Timing};
use crate::sql::{Condition, Isolation, LockStrength, Row, SqlError, TableLock, Value, WaitPolicy};

/// A serializable read remembers the index page that it passed, and about this many entries fit
/// one. In a larger index the model remembers just the key.
const PAGE_ENTRIES: usize = 400;

/// What has become of a row since the statement's snapshot.
enum Since {
    Unchanged,
    Updated(Row),
    /// Deleted, already written by this statement, or skipped as locked.
    Gone,
}

fn concurrent_change() -> SqlError {
    SqlError::new(Condition::SerializationFailure, "another transaction changed the row after this one began")
}

impl Executor<'_, '_> {
    /// Locks the rows in the frame for `SELECT … FOR UPDATE`, and says whether they still qualify.
    pub(super) fn lock_selected(&mut self, selection: &Selection) -> Step<bool> {
        self.checkpoint()?;
        let mut earlier = Vec::new();
        for source in &selection.sources {
            let Some((table, (strength, policy))) =
                source.scan().and_then(|scan| Some((scan.table, scan.lock?)))
            else {
                continue;
            };
            let id = self.frame[source.slot].id;
            let scanned = self.frame[source.slot].row.clone();
            let locked = self.once(|this| {
                Ok(match this.lock_latest(table, id, strength, policy, false)? {
                    Since::Unchanged => scanned,
                    Since::Updated(row) => Some(row),
                    Since::Gone => None,
                })
            })?;
            let Some(locked) = locked else { return Ok(false) };
            let scanned = &mut self.frame[source.slot].row;
            if scanned.as_ref() != Some(&locked) {
                earlier.push((source.slot, scanned.replace(locked)));
            }
        }
        Ok(earlier.is_empty() || self.still_qualifies(selection, &mut earlier)?)
    }

    /// Locks the target of a write, and gives what it should become if it still qualifies.
    #[inline]
    pub(super) fn claim(&mut self, modify: &Modify) -> Step<Option<Option<Cells>>> {
        let (table, slot) = (modify.target.table, modify.target.slot);
        let id = self.frame[slot].id;
        let strength = |this: &Self, new: &Option<Cells>| {
            this.strength_of_change(table, this.frame[slot].row.as_deref(), new.as_deref())
        };
        // Constraints are checked on the version in the snapshot, before any wait.
        let new = self.new_cells(modify)?;
        let earlier = match self.lock_latest(table, id, strength(self, &new), WaitPolicy::Wait, true)? {
            Since::Unchanged => return Ok(Some(new)),
            Since::Gone => return Ok(None),
            Since::Updated(row) => self.frame[slot].row.replace(row),
        };
        if !self.still_qualifies(&modify.selection, &mut [(slot, earlier)])? {
            return Ok(None);
        }
        let new = self.new_cells(modify)?;
        self.lock_row(table, id, strength(self, &new), WaitPolicy::Wait, true)?;
        Ok(Some(new))
    }

    #[inline]
    fn lock_latest(
        &mut self,
        table: TableId,
        id: RowId,
        strength: LockStrength,
        policy: WaitPolicy,
        writes: bool,
    ) -> Step<Since> {
        let since = self.since_snapshot(table, id, strength)?;
        // A wait for a row that was then deleted ends with no lock.
        if matches!(since, Since::Gone)
            && self.progress.has_stopped
            && self.db.table(table).chain(id).writer().is_none()
        {
            self.db.locks.release_one(self.session, &Resource::Row(table, id), |_| true);
        }
        let writes_now = writes && matches!(since, Since::Unchanged);
        if matches!(since, Since::Gone)
            || self.lock_row(table, id, strength, policy, writes_now)? == Answer::Busy
        {
            return Ok(Since::Gone);
        }
        Ok(since)
    }

    #[inline]
    fn since_snapshot(
        &mut self,
        table: TableId,
        id: RowId,
        strength: LockStrength,
    ) -> Result<Since, SqlError> {
        let view = self.view();
        let chain = self.db.table(table).chain(id);
        let Some(latest) = chain.visible(View::latest(self.session)) else { return Ok(Since::Gone) };
        match latest.stamp {
            Stamp::Active { step, .. } if step as usize >= view.own_steps => return Ok(Since::Gone),
            Stamp::Committed(time) if time > view.snapshot => {}
            _ => return Ok(Since::Unchanged),
        }
        let change =
            self.strength_of_change(table, chain.visible_row(view).map(|row| &**row), latest.row.as_deref());
        if !Mode::row(strength).waits_for(Mode::row(change)) {
            Ok(Since::Unchanged)
        } else if self.isolation() >= Isolation::RepeatableRead {
            Err(concurrent_change())
        } else {
            Ok(latest.row.clone().map_or(Since::Gone, Since::Updated))
        }
    }

    /// Only a change that a foreign key could mind keeps `FOR KEY SHARE` out.
    #[inline]
    fn strength_of_change(
        &self,
        table: TableId,
        old: Option<&[Value]>,
        new: Option<&[Value]>,
    ) -> LockStrength {
        let keys = &self.db.settings.key_columns[table];
        match old.zip(new) {
            Some((old, new)) if keys.iter().all(|&column| old[column] == new[column]) => {
                LockStrength::NoKeyUpdate
            }
            _ => LockStrength::Update,
        }
    }

    /// One who `writes_now` and meets nobody needs no entry: the new version is the lock.
    #[inline]
    fn lock_row(
        &mut self,
        table: TableId,
        id: RowId,
        strength: LockStrength,
        policy: WaitPolicy,
        writes_now: bool,
    ) -> Step<Answer> {
        let resource = Resource::Row(table, id);
        if let Some(writer) = self.db.table(table).chain(id).writer().filter(|&writer| writer != self.session)
        {
            self.record_writer(writer, table, id);
        }
        if writes_now && !self.db.locks.is_locked(&resource) {
            return Ok(Answer::Granted);
        }
        self.lock(&resource, Mode::row(strength), policy)
    }

    fn record_writer(&mut self, writer: SessionId, table: TableId, id: RowId) {
        let versions = self.db.table(table).chain(id).undecided();
        let requests = versions.iter().enumerate().filter_map(|(place, version)| {
            let Stamp::Active { step, .. } = version.stamp else { return None };
            let before = versions[..place].last().and_then(|before| before.row.as_deref());
            let mode = Mode::row(self.strength_of_change(table, before, version.row.as_deref()));
            Some(Request {
                session: writer,
                mode,
                tenure: self.db.sessions[writer].transaction.tenure_at(step as usize),
            })
        });
        for request in requests.collect::<Vec<_>>() {
            self.db.locks.record(&Resource::Row(table, id), request);
        }
    }

    /// Whether this very statement made the row's newest version.
    #[inline]
    pub(super) fn is_written_already(&self, table: TableId, id: RowId) -> bool {
        let newest = self.db.table(table).chain(id).newest().map(|version| version.stamp);
        matches!(newest, Some(Stamp::Active { session, step })
            if session as SessionId == self.session && step as usize >= self.progress.first_change)
    }

    /// Adds an entry, unless another row has its unique key. A version whose keys are not all the
    /// same gets an entry in every index, but only one that `is_new` can be a duplicate.
    pub(super) fn add_btree_entry(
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
            self.db.ssi.write(writer, Target::Index(table, index), 0)?;
            self.db.ssi.write(writer, Target::Key(table, index, hash_of(&entry.key[..1])), 0)?;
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

    pub(super) fn find_duplicate(
        &mut self,
        table: TableId,
        index: IndexId,
        entry: &Entry,
    ) -> Step<Option<RowId>> {
        let Some(key) = unique_part(&self.catalog.tables[table].indexes[index], &entry.key) else {
            return Ok(None);
        };
        let others =
            self.db.table(table).indexes[index].candidates(key).iter().copied().filter(|&id| id != entry.row);
        self.find_rival(table, others.collect(), |this, row| {
            Ok(this.has_entry(table, Some(index), row, entry))
        })
    }

    pub(super) fn find_excluded(
        &mut self,
        table: TableId,
        constraint: usize,
        row: &Row,
        id: Option<RowId>,
    ) -> Step<Option<RowId>> {
        let conflict = &self.catalog.tables[table].exclusions[constraint].conflict;
        let others =
            self.db.table(table).chains_from(0).map(|(other, _)| other).filter(|&other| Some(other) != id);
        self.find_rival(table, others.collect(), |_, other| {
            Ok(conflict.eval_on(&[row, other])? == Value::Bool(true))
        })
    }

    /// The first of these rows that clashes. If an open transaction has yet to decide that, it waits.
    fn find_rival(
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
            let tenure = Tenure::Transaction { savepoints: 0 };
            self.db.locks.record(&resource, Request { session, mode: Mode::EXCLUSIVE, tenure });
            self.lock(&resource, Mode::OUTLAST, WaitPolicy::Wait)?;
        }
        Ok(None)
    }

    /// The row that `ON CONFLICT` is about, locked if it is to be updated.
    pub(super) fn find_conflict(&mut self, insert: &Insert, row: &Row) -> Step<Option<RowId>> {
        let table = insert.target.table;
        let Some(id) = self.find_arbiter_rival(insert, row)? else { return Ok(None) };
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

    fn find_arbiter_rival(&mut self, insert: &Insert, row: &Row) -> Step<Option<RowId>> {
        let table = insert.target.table;
        let definition = &self.catalog.tables[table];
        for index in 0..definition.indexes.len() {
            if insert.arbiters.as_ref().is_none_or(|arbiters| arbiters.contains(&index))
                && let Some(key) = key_of(definition, index, row, self.catalog.dialect)?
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
    pub(super) fn lock_related_rows(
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
            this.note_extent(table, &extent);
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

    /// Remembers where a serializable scan looked, so that later writes there count against it.
    #[inline]
    pub(super) fn note_extent(&mut self, table: TableId, extent: &Extent) {
        if let Some(reader) = self.transaction().serial {
            self.note_extent_of(reader, table, extent);
        }
    }

    fn note_extent_of(&mut self, reader: SerialId, table: TableId, extent: &Extent) {
        let (index, prefixes): (_, SmallVec<[_; 1]>) = match extent {
            Extent::Everything => return self.db.ssi.read(reader, Target::Table(table)),
            Extent::Point(index, key) => (*index, smallvec![key.first()]),
            Extent::Ranges(index, ranges) => {
                let shared_first = |range: &'_ KeyRange| range.start.first() == range.end.first();
                (
                    *index,
                    ranges.iter().map(|range| range.start.first().filter(|_| shared_first(range))).collect(),
                )
            }
        };
        let is_large = self.db.table(table).indexes[index].len() > PAGE_ENTRIES;
        for first in prefixes {
            let key = first.filter(|_| is_large).map(|first| hash_of(std::slice::from_ref(first)));
            self.db
                .ssi
                .read(reader, key.map_or(Target::Index(table, index), |key| Target::Key(table, index, key)));
        }
    }

    pub(super) fn note_row(
        &mut self,
        reader: SerialId,
        table: TableId,
        id: RowId,
        view: View,
        by_index: bool,
    ) -> Result<(), SqlError> {
        let db = &mut *self.db;
        db.ssi.check_doomed(reader)?;
        let chain = db.storage.tables[table].chain(id);
        for version in &chain.0[chain.committed_by(view.snapshot)..] {
            let writer = match version.stamp {
                Stamp::Active { session, .. } => db.sessions[session as SessionId].transaction.serial,
                Stamp::Committed(time) => db.ssi.committed_at(time),
            };
            if let Some(writer) = writer.filter(|&writer| writer != reader) {
                db.ssi.passed_over(reader, writer)?;
            }
        }
        if by_index
            && chain.visible(view).is_some_and(|version| version.row.is_some() && version.writer().is_none())
        {
            db.ssi.read(reader, Target::Row(table, id));
        }
        Ok(())
    }

    pub(super) fn note_write(
        &mut self,
        writer: SerialId,
        table: TableId,
        id: RowId,
        replaced: Option<Stamp>,
    ) -> Result<(), SqlError> {
        if let Some(Stamp::Committed(time)) = replaced {
            self.db.ssi.write(writer, Target::Row(table, id), time)?;
            // Its own change now keeps others off the row, unless a savepoint can take that back.
            if self.transaction().savepoints.is_empty() {
                self.db.ssi.unread(writer, Target::Row(table, id));
            }
        }
        self.db.ssi.write(writer, Target::Table(table), 0)
    }
}
