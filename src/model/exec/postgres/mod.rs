//! PostgreSQL's row locks. A statement finds its rows in a snapshot, and only then locks them. If one
//! has changed since, read committed tests the new version (`recheck.rs`), and the higher levels fail:
//! the first updater wins.

mod keys;
mod predicate;
mod recheck;

pub use keys::is_arbiter;

use smallvec::SmallVec;

use super::{Executor, Step};
use crate::model::lock::{Answer, LockDuration, Mode, Request, Resource};
use crate::model::table::{Stamp, View};
use crate::model::{Cells, RowId, SessionId};
use crate::plan::{Modify, Selection};
use crate::schema::TableId;
use crate::sql::{Condition, Isolation, LockStrength, Row, SqlError, Value, WaitPolicy};

/// What has become of a row since the statement's snapshot.
enum RowStatus {
    Unchanged,
    Updated(Row),
    /// Deleted, already written by this statement, or skipped as locked.
    Gone,
}

#[cold]
fn concurrent_change() -> SqlError {
    SqlError::new(Condition::SerializationFailure, "another transaction changed the row after this one began")
}

impl Executor<'_, '_> {
    /// Locks the rows in the frame for `SELECT … FOR UPDATE`, and says whether they still qualify.
    #[inline(never)]
    pub fn lock_selected(&mut self, selection: &Selection) -> Step<bool> {
        self.pause_point()?;
        let mut earlier = Vec::new();
        // The tables are locked in the order written, whichever is read first.
        for source in selection
            .slots
            .clone()
            .filter_map(|slot| selection.sources.iter().find(|source| source.slot == slot))
        {
            let Some((table, (strength, policy))) =
                source.scan().and_then(|scan| Some((scan.table, scan.lock?)))
            else {
                continue;
            };
            let id = self.frame[source.slot].id;
            self.last_row = Some((table, id));
            let scanned = self.frame[source.slot].row.clone();
            let locked = self.once(|this| {
                Ok(match this.lock_latest(table, id, strength, policy, false)? {
                    RowStatus::Unchanged => scanned,
                    RowStatus::Updated(row) => Some(row),
                    RowStatus::Gone => None,
                })
            })?;
            let Some(locked) = locked else { return Ok(false) };
            let scanned = &mut self.frame[source.slot].row;
            if scanned.as_ref() != Some(&locked) {
                earlier.push((source.slot, scanned.replace(locked)));
            }
        }
        Ok(earlier.is_empty() || self.recheck(selection, &mut earlier)?)
    }

    /// Locks the target of a write, and gives what it should become if it still qualifies.
    #[inline]
    pub fn lock_target(&mut self, modify: &Modify) -> Step<Option<Option<Cells>>> {
        let (table, slot) = (modify.target.table, modify.target.slot);
        let id = self.frame[slot].id;
        // Constraints are checked on the version in the snapshot, before any wait.
        let new = self.new_cells(modify)?;
        match self.lock_latest(table, id, self.strength_for(modify, &new), WaitPolicy::Wait, true)? {
            RowStatus::Unchanged => Ok(Some(new)),
            RowStatus::Gone => Ok(None),
            RowStatus::Updated(row) => self.retarget(modify, row),
        }
    }

    /// The same once more, with the target's newest version.
    #[inline(never)]
    fn retarget(&mut self, modify: &Modify, newest: Row) -> Step<Option<Option<Cells>>> {
        let (table, slot) = (modify.target.table, modify.target.slot);
        let (id, earlier) = (self.frame[slot].id, self.frame[slot].row.replace(newest));
        if !self.recheck(&modify.selection, &mut [(slot, earlier)])? {
            return Ok(None);
        }
        let new = self.new_cells(modify)?;
        self.lock_row(table, id, self.strength_for(modify, &new), WaitPolicy::Wait, true)?;
        Ok(Some(new))
    }

    #[inline]
    fn strength_for(&self, modify: &Modify, new: &Option<Cells>) -> LockStrength {
        self.strength_of_change(
            modify.target.table,
            self.frame[modify.target.slot].row.as_deref(),
            new.as_deref(),
        )
    }

    #[inline(always)]
    fn lock_latest(
        &mut self,
        table: TableId,
        id: RowId,
        strength: LockStrength,
        policy: WaitPolicy,
        writes: bool,
    ) -> Step<RowStatus> {
        let since = self.since_snapshot(table, id, strength)?;
        // A wait for a row that was then deleted ends with no lock.
        if matches!(since, RowStatus::Gone)
            && self.progress.has_stopped
            && self.db.table(table).chain(id).writer().is_none()
        {
            self.db.locks.release_one(self.session, &Resource::Row(table, id), |_| true);
        }
        let writes_now = writes && matches!(since, RowStatus::Unchanged);
        if matches!(since, RowStatus::Gone)
            || self.lock_row(table, id, strength, policy, writes_now)? == Answer::Busy
        {
            return Ok(RowStatus::Gone);
        }
        Ok(since)
    }

    #[inline(always)]
    fn since_snapshot(
        &mut self,
        table: TableId,
        id: RowId,
        strength: LockStrength,
    ) -> Result<RowStatus, SqlError> {
        let view = self.view();
        let chain = self.db.table(table).chain(id);
        let Some(latest) = chain.visible(View::latest(self.session)) else { return Ok(RowStatus::Gone) };
        match latest.stamp {
            Stamp::Active { step, .. } if step as usize >= view.own_steps => return Ok(RowStatus::Gone),
            Stamp::Committed(time) if time > view.snapshot => {}
            _ => return Ok(RowStatus::Unchanged),
        }
        if strength == LockStrength::KeyShare && !chain.has_key_update_after(view.snapshot) {
            Ok(RowStatus::Unchanged)
        } else if self.isolation() >= Isolation::RepeatableRead {
            Err(concurrent_change())
        } else {
            Ok(latest.row.clone().map_or(RowStatus::Gone, RowStatus::Updated))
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

    /// A new version inherits the strength of the lock that its writer has on the row.
    #[inline]
    pub fn is_key_update(&self, table: TableId, id: RowId, old: &Row, new: Option<&Row>) -> bool {
        self.strength_of_change(table, Some(old), new.map(|new| &**new)) == LockStrength::Update
            || self.db.locks.held_on(&Resource::Row(table, id), self.session).is_exclusive()
    }

    /// A session that `writes_now` and meets nobody needs no entry: the new version is the lock.
    #[inline(always)]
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
        let mode = Mode::row(strength);
        let is_heir = |grant: &&Request| {
            grant.session != self.session
                && mode.waits_for(grant.mode)
                && self.db.sessions[grant.session].transaction.has_inherited(&resource)
        };
        match self.db.locks.grants(&resource).iter().find(is_heir) {
            Some(heir) if policy == WaitPolicy::Wait => self.await_transaction(heir.session, &resource),
            _ => self.lock(&resource, mode, policy),
        }
    }

    /// Waits for the transaction that has written or locked a row.
    #[inline(never)]
    fn await_transaction(&mut self, session: SessionId, row: &Resource) -> Step<Answer> {
        let resource = match self.db.sessions[session].transaction.has_inherited(row) {
            true => Resource::TopTransaction(session),
            false => Resource::Transaction(session),
        };
        let duration = LockDuration::Transaction { savepoints: 0 };
        self.db.locks.record(&resource, Request { session, mode: Mode::EXCLUSIVE, duration });
        self.lock(&resource, Mode::AWAIT_END, WaitPolicy::Wait)
    }

    /// Enters in the lock table the locks that a writer's uncommitted versions stand for.
    #[inline(never)]
    fn record_writer(&mut self, writer: SessionId, table: TableId, id: RowId) {
        let versions = self.db.table(table).chain(id).undecided();
        let requests = versions.iter().filter_map(|version| {
            let Stamp::Active { step, .. } = version.stamp else { return None };
            let strength =
                if version.is_key_update { LockStrength::Update } else { LockStrength::NoKeyUpdate };
            let duration = self.db.sessions[writer].transaction.lock_duration_at(step as usize);
            Some(Request { session: writer, mode: Mode::row(strength), duration })
        });
        for request in requests.collect::<SmallVec<[_; 2]>>() {
            self.db.locks.record(&Resource::Row(table, id), request);
        }
    }

    /// Whether this very statement made the row's newest version.
    #[inline]
    pub fn is_written_already(&self, table: TableId, id: RowId) -> bool {
        let newest = self.db.table(table).chain(id).newest().map(|version| version.stamp);
        matches!(newest, Some(Stamp::Active { session, step })
            if session as SessionId == self.session && step as usize >= self.progress.first_change)
    }
}
