//! How transactions begin, change rows, and end.

use std::collections::BTreeSet;

use super::exclusion::Place;
use super::lock::{LockDuration, Resource};
use super::session::{Change, Phase, Savepoint, Session, SessionState, Transaction};
use super::table::{Stamp, Version};
use super::{Database, RowId, SessionId, Time};
use crate::fingerprint::Unhashed;
use crate::schema::TableId;
use crate::sql::{Condition, Isolation, Row, SqlError};

/// A new version of a row, and what its writer knows about it.
pub struct Write {
    pub row: Option<Row>,
    pub rekeyed: bool,
    pub is_unchanged: bool,
    pub is_key_update: bool,
    pub lost_updates: i64,
}

impl Write {
    pub fn insertion(row: &Row) -> Self {
        Self {
            row: Some(row.clone()),
            rekeyed: true,
            is_unchanged: false,
            is_key_update: false,
            lost_updates: 0,
        }
    }
}

impl Database<'_> {
    #[inline]
    pub(super) fn begin(&mut self, session: SessionId, phase: Phase, now: i64) {
        let session = &mut self.sessions[session];
        session.phase = phase;
        session.transaction.started_at = now;
        if let Some(state) = &mut session.state {
            session.transaction.options = std::mem::take(&mut state.next).or(state.defaults);
            session.state.take_if(|state| **state == SessionState::default());
        }
    }

    /// The snapshot for a statement: the transaction's one from repeatable read up, else a new one.
    #[inline]
    pub(super) fn take_snapshot(&mut self, session: SessionId) -> Time {
        if self.isolation(session) < Isolation::RepeatableRead {
            self.history.now
        } else {
            self.transaction_snapshot(session)
        }
    }

    #[inline(never)]
    fn transaction_snapshot(&mut self, session: SessionId) -> Time {
        let detects_conflicts = self.isolation(session) == Isolation::Serializable && self.rules().uses_ssi();
        let transaction = &mut self.sessions[session].transaction;
        *transaction.snapshot.get_or_insert_with(|| {
            if detects_conflicts {
                transaction.serial =
                    Some(self.ssi.begin(self.history.now, transaction.options.read_only == Some(true)));
            }
            self.history.pin()
        })
    }

    #[inline(always)]
    pub(super) fn add_version(&mut self, session: SessionId, table: TableId, row: RowId, write: Write) {
        let changes = &mut self.sessions[session].transaction.changes;
        let stamp = Stamp::Active { session: session as u32, step: changes.len() as u32 };
        let Write { lost_updates, is_unchanged, is_key_update, .. } = write;
        changes.push(Change { table, row, lost_updates, alters_values: !is_unchanged });
        let is_no_op = is_unchanged && self.rules().skips_no_op_updates();
        let is_ordered = self.settings.shows_storage_order[table] && !self.rules().clusters_rows();
        if let (true, Some(new)) = (write.rekeyed, &write.row) {
            self.index_exclusions(table, row, new);
        }
        let table = self.table_mut(table);
        table.last_position += u64::from(is_ordered);
        let position = if is_ordered { table.last_position } else { 0 };
        let version = Version {
            row: write.row,
            stamp,
            position,
            rekeyed: Unhashed(write.rekeyed),
            is_no_op,
            is_key_update,
        };
        table.chain_mut(row).0.push(version);
    }

    #[inline(never)]
    fn index_exclusions(&mut self, table: TableId, id: RowId, row: &Row) {
        let rules = &self.catalog().tables[table].exclusions;
        for (index, rule) in self.table_mut(table).exclusions.iter_mut().zip(rules) {
            Place::of(row, rule).into_iter().for_each(|place| index.insert(place, id));
        }
    }

    /// Whether a commit would have anything to flush.
    #[inline]
    pub(super) fn has_work(&self, session: SessionId) -> bool {
        !self.sessions[session].transaction.changes.is_empty()
            || self.locks.held(session).iter().any(Resource::is_on_rows)
    }

    /// Makes a transaction's changes visible and frees its locks. If that would not be
    /// serializable, it rolls back instead.
    #[inline]
    pub fn commit(&mut self, session: SessionId) -> Result<(), SqlError> {
        let transaction = &self.sessions[session].transaction;
        if transaction.serial.is_some() || !transaction.changes.is_empty() {
            self.stamp_changes(session)?;
        }
        self.end(session);
        Ok(())
    }

    #[inline(never)]
    fn stamp_changes(&mut self, session: SessionId) -> Result<(), SqlError> {
        if let Some(serial) = self.sessions[session].transaction.serial {
            self.ssi.prepare(serial).inspect_err(|_| self.roll_back(session))?;
            self.ssi.commit(serial, self.history.now + 1);
        }
        self.history.now += 1;
        *self.has_committed = true;
        self.sessions[session].has_committed = true;
        if self.settings.has_replicas && !self.sessions[session].transaction.changes.is_empty() {
            self.publish(session);
        }
        let Session { transaction, has_altered, .. } = &mut self.sessions[session];
        for change in &transaction.changes {
            *has_altered |= change.alters_values;
            let chain = self.storage.tables[change.table].edit().chain_mut(change.row);
            for version in chain.0.iter_mut().rev().take_while(|version| version.writer().is_some()) {
                (version.stamp, version.is_no_op) = (Stamp::Committed(self.history.now), false);
            }
            self.history.committed(change.table, change.row, chain);
            self.lost_updates += change.lost_updates;
        }
        Ok(())
    }

    /// Moves a session's transaction to a session of its own. Its settings and session locks stay.
    pub(super) fn detach_prepared(&mut self, session: SessionId, phase: Phase) {
        let heir = self.connect();
        self.sessions[heir].transaction = std::mem::take(&mut self.sessions[session].transaction);
        (self.sessions[heir].phase, self.sessions[session].phase) = (phase, Phase::Idle);
        self.restamp(heir, heir);
        self.locks.hand_over(session, heir);
    }

    /// Marks the versions that a session's transaction has written as those of `writer`.
    pub(super) fn restamp(&mut self, session: SessionId, writer: SessionId) {
        for change in &self.sessions[session].transaction.changes {
            for version in &mut self.storage.tables[change.table].edit().chain_mut(change.row).0 {
                if let Stamp::Active { session, .. } = &mut version.stamp {
                    *session = writer as u32;
                }
            }
        }
    }

    #[inline(never)]
    pub(super) fn roll_back(&mut self, session: SessionId) {
        self.undo(session, 0, false);
        if let Some(serial) = self.sessions[session].transaction.serial {
            self.ssi.forget(serial);
        }
        self.end(session);
    }

    #[inline]
    fn end(&mut self, session: SessionId) {
        if self.holds_locks(session) {
            self.locks.release(session, |_, duration| duration != LockDuration::Session);
        }
        let session = &mut self.sessions[session];
        session.phase = Phase::Idle;
        let ended = &mut session.transaction;
        if let Some(snapshot) = ended.snapshot {
            self.history.unpin(snapshot);
        }
        ended.reset();
    }

    /// Takes back all but the first `kept` changes of a transaction.
    pub(super) fn undo_to(&mut self, session: SessionId, kept: usize) {
        self.undo(
            session,
            kept,
            self.rules().locks_entries() && self.isolation(session) >= Isolation::RepeatableRead,
        );
    }

    fn undo(&mut self, session: SessionId, kept: usize, keeps_gaps: bool) {
        while self.sessions[session].transaction.changes.len() > kept {
            let change = self.sessions[session].transaction.changes.pop().expect("there are more changes");
            if keeps_gaps {
                self.lock_undone_entries(session, change.table, change.row);
            }
            self.drop_newest_version(change.table, change.row);
        }
    }

    pub(super) fn set_savepoint(&mut self, session: SessionId, name: &str) {
        let replaces = !self.rules().has_subtransactions();
        let Transaction { savepoints, changes, deferred, has_started, .. } =
            &mut self.sessions[session].transaction;
        if replaces {
            savepoints.retain(|savepoint| savepoint.name != name);
        }
        let (changes, deferred) = (changes.len(), deferred.len());
        let (name, inherited) = (name.to_owned(), BTreeSet::new());
        savepoints.push(Savepoint { name, changes, deferred, has_started: *has_started, inherited });
    }

    pub(super) fn find_savepoint(&self, session: SessionId, name: &str) -> Result<usize, SqlError> {
        let savepoints = &self.sessions[session].transaction.savepoints;
        savepoints.iter().rposition(|savepoint| savepoint.name == name).ok_or_else(|| {
            SqlError::new(Condition::InvalidSavepointSpecification, format!("there is no savepoint `{name}`"))
        })
    }

    /// PostgreSQL frees the locks taken since the savepoint; InnoDB keeps them, unless the savepoint
    /// came before its first query.
    pub(super) fn roll_back_to(&mut self, session: SessionId, savepoint: usize) {
        let transaction = &mut self.sessions[session].transaction;
        transaction.savepoints.truncate(savepoint + 1);
        let Savepoint { changes, deferred, has_started, .. } = transaction.savepoints[savepoint];
        transaction.savepoints[savepoint].inherited.clear();
        transaction.deferred.truncate(deferred);
        self.undo_to(session, changes);
        if self.rules().has_subtransactions() {
            self.locks.roll_back_to(session, savepoint as u16);
        } else if !has_started {
            self.locks.release(session, |_, duration| duration != LockDuration::Session);
            let transaction = &mut self.sessions[session].transaction;
            transaction.lock_structures.clear();
            if let Some(snapshot) = transaction.snapshot.take() {
                self.history.unpin(snapshot);
            }
        }
    }

    pub(super) fn release_savepoint(&mut self, session: SessionId, savepoint: usize) {
        if savepoint > 0 && self.rules().has_subtransactions() {
            self.bequeath_rows(session, savepoint);
        }
        self.sessions[session].transaction.savepoints.truncate(savepoint);
        self.locks.merge_savepoints(session, savepoint as u16);
    }

    /// Whoever waits for a subtransaction that is released goes on to wait for its whole transaction, and so
    /// misses a rollback to an earlier savepoint. Without such a savepoint, the two waits are the same.
    fn bequeath_rows(&mut self, session: SessionId, savepoint: usize) {
        let Transaction { savepoints, changes, .. } = &mut self.sessions[session].transaction;
        let kept = LockDuration::Transaction { savepoints: savepoint as u16 };
        let locked = self.locks.held_since(session, savepoint as u16).iter().filter(|resource| {
            let mut grants = self.locks.grants(resource).iter();
            matches!(resource, Resource::Row(..))
                && grants.any(|grant| grant.session == session && grant.duration > kept)
        });
        let written = changes[savepoints[savepoint].changes..].iter();
        let rows: Vec<_> =
            written.map(|change| Resource::Row(change.table, change.row)).chain(locked.cloned()).collect();
        for resource in rows.iter().chain([&Resource::Transaction(session)]) {
            self.locks.wake_waiters(resource);
        }
        savepoints[savepoint - 1].inherited.extend(rows);
    }

    /// Leaves the transaction as the server does after a statement's error. The statement's changes
    /// begin at `first_change`.
    #[cold]
    pub(super) fn fail(&mut self, session: SessionId, condition: Condition, first_change: usize) {
        if !self.in_transaction(session) {
            self.roll_back(session);
        } else if self.rules().error_aborts_transaction() {
            match self.sessions[session].transaction.savepoints.len() {
                0 => self.roll_back(session),
                count => self.roll_back_to(session, count - 1),
            }
            self.sessions[session].phase = Phase::Failed;
        } else if condition == Condition::DeadlockDetected {
            self.roll_back(session);
        } else {
            self.undo_to(session, first_change);
        }
    }
}
