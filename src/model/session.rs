//! Connections: what each remembers, and how its waits are watched and ended.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use super::exec::{Check, Progress};
use super::lock::{LockDuration, Mode, Resource};
use super::ssi::SsiId;
use super::{Database, RowId, SessionId, Time, recycle};
use crate::fingerprint::Unhashed;
use crate::schema::{IndexId, TableId};
use crate::sql::expr::SequenceId;
use crate::sql::{Condition, Isolation, TableLock, Value};

#[derive(Clone, Debug, Default, Hash)]
pub struct Session {
    pub phase: Phase,
    pub transaction: Transaction,
    /// The statement that has stopped half way.
    pub stopped: Option<Box<Progress>>,
    /// `None` stands for the default, which nearly every session has.
    pub state: Option<Box<SessionState>>,
    /// Whether the session's current statement has committed or prepared any changes.
    pub has_committed: bool,
    /// Whether that statement gave any row other values, or made or ended a prepared transaction.
    pub has_altered: bool,
}

/// How a statement leaves its session's transaction.
#[derive(Clone, Copy, Debug, Default)]
pub struct TransactionStatus {
    /// Whether the changes so far are committed or prepared.
    pub has_committed: bool,
    /// Whether the statement has changed what other sessions see.
    pub has_altered: bool,
    /// The number of changes in the transaction that is open now, if one is.
    pub changes: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub enum Phase {
    #[default]
    Idle,
    /// Inside a statement that commits by itself.
    Autocommit,
    Open,
    /// After an error, PostgreSQL takes nothing but a rollback.
    Failed,
    /// The transaction waits under this name for `COMMIT PREPARED`, and belongs to no connection.
    Prepared(Value),
}

/// What a session keeps from one transaction to the next.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct SessionState {
    pub defaults: Options,
    /// MySQL's `SET TRANSACTION` is about the next transaction.
    pub next: Options,
    /// The values that the session last drew from sequences, the latest last. `None` is `LAST_INSERT_ID()`.
    pub drawn: Vec<(Option<SequenceId>, i64)>,
    /// The tables that MySQL's `LOCK TABLES` has named, which are all that the session may use.
    pub locked_tables: Vec<(TableId, TableLock)>,
}

/// Settings that a script made itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Options {
    pub isolation: Option<Isolation>,
    pub read_only: Option<bool>,
    /// `Some(None)` waits for ever.
    pub lock_timeout: Option<Option<Duration>>,
    pub statement_timeout: Option<Option<Duration>>,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Transaction {
    pub options: Options,
    /// PostgreSQL's `now()`.
    pub started_at: i64,
    /// Whether the transaction has run a query, after which its level is fixed.
    pub has_started: bool,
    pub snapshot: Option<Time>,
    pub serial: Option<SsiId>,
    pub changes: Vec<Change>,
    pub savepoints: Vec<Savepoint>,
    /// Constraint checks that wait for the commit.
    pub deferred: Vec<Check>,
    /// Set by `SET CONSTRAINTS`.
    pub defers: Option<bool>,
    /// Whether the current statement has locked InnoDB's entries to check a unique or foreign key.
    pub checks_a_key: bool,
    /// InnoDB's lock structures, whose number decides who loses a deadlock.
    pub lock_structures: Unhashed<Vec<(TableId, LockStructure)>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockStructure {
    Intention { exclusive: bool },
    Entries(Option<IndexId>, Mode),
}

/// A version that a transaction added to a row.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub table: TableId,
    pub row: RowId,
    pub lost_updates: i64,
    pub alters_values: bool,
}

/// The version's stamp tells which row a change is to, wherever that is stored.
impl Hash for Change {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.table, self.lost_updates, self.alters_values).hash(hasher);
    }
}

#[derive(Clone, Debug, Hash)]
pub struct Savepoint {
    pub name: String,
    pub changes: usize,
    pub deferred: usize,
    /// Whether the transaction had run a query by then.
    pub has_started: bool,
    /// The rows that were locked or written under later savepoints, since released.
    pub inherited: BTreeSet<Resource>,
}

impl Options {
    pub fn or(self, other: Self) -> Self {
        Self {
            isolation: self.isolation.or(other.isolation),
            read_only: self.read_only.or(other.read_only),
            lock_timeout: self.lock_timeout.or(other.lock_timeout),
            statement_timeout: self.statement_timeout.or(other.statement_timeout),
        }
    }
}

impl Transaction {
    /// Makes it the default in place, so that its lists keep their memory.
    #[inline]
    pub fn reset(&mut self) {
        let Self {
            options,
            started_at,
            has_started,
            snapshot,
            serial,
            changes,
            savepoints,
            deferred,
            defers,
            checks_a_key,
            lock_structures,
        } = self;
        (*options, *started_at, *has_started, *snapshot, *serial, *defers, *checks_a_key) =
            Default::default();
        changes.clear();
        lock_structures.clear();
        recycle(savepoints);
        recycle(deferred);
    }

    pub fn has_inherited(&self, row: &Resource) -> bool {
        self.savepoints.iter().any(|savepoint| savepoint.inherited.contains(row))
    }

    pub fn lock_duration(&self) -> LockDuration {
        self.lock_duration_at(self.changes.len())
    }

    /// The duration of a lock that came with the `step`th change.
    pub fn lock_duration_at(&self, step: usize) -> LockDuration {
        let savepoints = self.savepoints.iter().take_while(|savepoint| savepoint.changes <= step).count();
        LockDuration::Transaction { savepoints: savepoints.try_into().unwrap_or(u16::MAX) }
    }
}

impl Database<'_> {
    #[inline]
    pub fn connect(&mut self) -> SessionId {
        self.closed.pop().unwrap_or_else(|| self.add_session())
    }

    #[inline(never)]
    fn add_session(&mut self) -> SessionId {
        self.sessions.push(Session::default());
        self.locks.add_session();
        self.sessions.len() - 1
    }

    /// Closes a connection, which rolls it back and frees its locks.
    #[inline]
    pub fn disconnect(&mut self, session: SessionId) {
        if self.needs_connection(session) {
            self.clean_up(session);
        }
        (self.sessions[session].has_committed, self.sessions[session].has_altered) = (false, false);
        self.closed.push(session);
    }

    #[inline(never)]
    fn clean_up(&mut self, session: SessionId) {
        self.locks.cancel_wait(session);
        self.locks.forget_woken(session);
        self.abandon_statement(session);
        self.roll_back(session);
        self.locks.release(session, |_, _| true);
        self.sessions[session].state = None;
    }

    /// Whether the session has anything that another connection would not: a transaction, a lock
    /// or a setting.
    #[inline]
    pub fn needs_connection(&self, session: SessionId) -> bool {
        let Session { phase, state, .. } = &self.sessions[session];
        match phase {
            Phase::Idle => self.holds_locks(session) || state.is_some(),
            _ => true,
        }
    }

    pub fn holds_locks(&self, session: SessionId) -> bool {
        !self.locks.held(session).is_empty()
    }

    /// To be called once after each statement.
    #[inline]
    pub fn take_transaction_status(&mut self, session: SessionId) -> TransactionStatus {
        let is_open = self.in_transaction(session);
        let Session { has_committed, has_altered, transaction, .. } = &mut self.sessions[session];
        TransactionStatus {
            has_committed: std::mem::take(has_committed),
            has_altered: std::mem::take(has_altered),
            changes: is_open.then_some(transaction.changes.len()),
        }
    }

    pub fn in_transaction(&self, session: SessionId) -> bool {
        matches!(self.sessions[session].phase, Phase::Open | Phase::Failed)
    }

    pub fn isolation(&self, session: SessionId) -> Isolation {
        self.sessions[session].transaction.options.isolation.unwrap_or(self.settings.isolation)
    }

    /// The resource that a session waits for.
    pub fn awaited(&self, session: SessionId) -> Option<&Resource> {
        self.locks.awaited(session).map(|(resource, _)| resource)
    }

    /// The sessions that this one waits for.
    pub fn blockers(&self, session: SessionId) -> Vec<SessionId> {
        self.locks.blockers(session)
    }

    /// How many sessions a deadlock search from this one has to look at.
    pub fn queue_length(&self, session: SessionId) -> usize {
        self.awaited(session).map_or(0, |resource| self.locks.waiters(resource))
    }

    /// How long a session waits for a lock before its statement fails.
    pub fn lock_timeout(&self, session: SessionId) -> Option<Duration> {
        let Session { stopped, transaction, .. } = &self.sessions[session];
        let own = stopped.as_ref().and_then(|progress| progress.own_timeout);
        let of_lock = own.or(transaction.options.lock_timeout).unwrap_or(self.settings.lock_timeout);
        of_lock.into_iter().chain(transaction.options.statement_timeout.flatten()).min()
    }

    /// The members of a deadlock that `session` is in, starting with the one that the server would
    /// roll back.
    pub fn find_deadlock(&mut self, session: SessionId) -> Option<Vec<SessionId>> {
        loop {
            let mut cycle = self.locks.cycle_through(session)?;
            if self.rules().kills_lightest() {
                let lightest = (0..cycle.len()).min_by_key(|&place| self.weight(cycle[place]));
                cycle.rotate_left(lightest.unwrap_or(0));
            } else if self.locks.reorder(&cycle) {
                continue;
            }
            return Some(cycle);
        }
    }

    /// One who stands ahead of a member in a queue is on another cycle. Its loss ends nothing, but its timer
    /// does find a deadlock.
    pub fn bystanders(&self, session: SessionId, members: &[SessionId]) -> Vec<SessionId> {
        let others = self.locks.waited_for_by(session).into_iter().filter(|other| !members.contains(other));
        others.filter(|&other| self.locks.waited_for_by(other).contains(&session)).collect()
    }

    /// InnoDB sacrifices the transaction that has done least.
    fn weight(&self, session: SessionId) -> usize {
        let transaction = &self.sessions[session].transaction;
        transaction.changes.len() + transaction.lock_structures.len()
    }

    /// Ends a session's wait: its statement fails with `condition` when it is run again.
    pub fn interrupt(&mut self, session: SessionId, mut condition: Condition) {
        let of_statement = self.sessions[session].transaction.options.statement_timeout.flatten();
        if condition == Condition::LockNotAvailable
            && of_statement.is_some()
            && of_statement == self.lock_timeout(session)
        {
            condition = Condition::QueryCanceled;
        }
        if let Some(progress) = &mut self.sessions[session].stopped {
            progress.interruption = Some(condition);
        }
        self.locks.cancel_wait(session);
    }
}
