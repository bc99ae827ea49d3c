//! The statements that steer a transaction or a session.

use super::Status;
use super::exec::{Executor, Step, Stop, fail};
use super::lock::{LockDuration, Mode, Resource};
use super::session::{Options, Phase, SessionState};
use crate::schema::TableId;
use crate::script::{Control, TwoPhase};
use crate::sql::{Condition, TableLock, Value, WaitPolicy};

impl Executor<'_, '_> {
    #[inline(never)]
    pub(super) fn control(&mut self, control: &Control) -> Step<Status> {
        let session = self.session;
        let is_open = self.db.in_transaction(session);
        match *control {
            Control::Begin { isolation, read_only, consistent_snapshot, .. } => {
                if self.rules().begin_commits() {
                    self.db.commit(session)?;
                    self.unlock_tables();
                } else if is_open {
                    return Ok(Status::Done);
                }
                self.db.begin(session, Phase::Open, self.host.now());
                let asked = Options { isolation, read_only: read_only.then_some(true), ..Options::default() };
                self.transaction().options = asked.or(self.transaction().options);
                if consistent_snapshot {
                    self.db.take_snapshot(session);
                    self.transaction().has_started = true;
                }
            }
            Control::Commit if self.db.sessions[session].phase == Phase::Open => {
                self.check_before_commit()?;
                return Ok(Status::Commits { flushes: self.db.has_work(session) });
            }
            Control::Commit | Control::Rollback => self.db.roll_back(session),
            Control::Savepoint(_) if !is_open && !self.rules().has_subtransactions() => {}
            Control::Savepoint(ref name) => {
                self.require_transaction("SAVEPOINT")?;
                self.db.set_savepoint(session, name);
            }
            Control::RollbackTo(ref name) => {
                self.db.roll_back_to(session, self.db.find_savepoint(session, name)?);
                self.db.sessions[session].phase = Phase::Open;
            }
            Control::Release(ref name) => {
                self.db.release_savepoint(session, self.db.find_savepoint(session, name)?)
            }
            Control::SetTransaction { isolation, read_only, session: lasting } => {
                self.set_transaction(Options { isolation, read_only, ..Options::default() }, lasting)?;
            }
            Control::SetLockTimeout { timeout, local, of_statement } => {
                let set = |options: &mut Options| {
                    *if of_statement { &mut options.statement_timeout } else { &mut options.lock_timeout } =
                        Some(timeout);
                };
                if is_open {
                    set(&mut self.transaction().options);
                }
                if !local {
                    set(&mut self.db.sessions[session].state.get_or_insert_default().defaults);
                }
            }
            Control::SetConstraints { deferred } if is_open => {
                self.transaction().defers = Some(deferred);
                if !deferred {
                    self.check_deferred()?;
                }
            }
            Control::SetConstraints { .. } => {}
            Control::UnlockTables => {
                if !self.locked_tables().is_empty() {
                    self.db.commit(session)?;
                    self.unlock_tables();
                }
            }
        }
        Ok(Status::Done)
    }

    #[inline(never)]
    fn set_transaction(&mut self, asked: Options, lasting: bool) -> Step<()> {
        let (is_for_next, is_open) =
            (self.rules().sets_next_transaction(), self.db.in_transaction(self.session));
        let changes_level = asked.isolation.is_some_and(|level| level != self.db.isolation(self.session));
        let session = &mut self.db.sessions[self.session];
        let options = match (lasting, is_for_next, is_open) {
            (true, ..) => &mut session.state.get_or_insert_default().defaults,
            (false, true, false) => &mut session.state.get_or_insert_default().next,
            (false, false, false) => return Ok(()),
            (false, false, true) if !(changes_level && session.transaction.has_started) => {
                &mut session.transaction.options
            }
            (false, _, true) => {
                let place = if is_for_next { "transaction" } else { "transaction's first query" };
                return fail(
                    Condition::ActiveSqlTransaction,
                    format!("SET TRANSACTION must come before the {place}"),
                );
            }
        };
        *options = asked.or(*options);
        Ok(())
    }

    #[inline(never)]
    pub(super) fn lock_tables(
        &mut self,
        named: &[(TableId, TableLock)],
        locks: &[(TableId, TableLock)],
        nowait: bool,
    ) -> Step<Status> {
        let duration = if self.rules().session_owns_table_locks() {
            self.once(|this| this.commit_implicitly())?;
            LockDuration::Session
        } else {
            self.require_transaction("LOCK TABLE")?;
            self.transaction().lock_duration()
        };
        let policy = if nowait { WaitPolicy::NoWait } else { WaitPolicy::Wait };
        for &(table, lock) in locks {
            self.once(|this| {
                this.lock_for(duration, &Resource::Table(table), Mode::table(lock), policy).map(drop)
            })?;
        }
        if duration == LockDuration::Session {
            self.db.sessions[self.session].state.get_or_insert_default().locked_tables = named.to_vec();
        }
        Ok(Status::Done)
    }

    /// MySQL's `LOCK TABLES` commits and drops earlier table locks. Inside `BEGIN` it stands for
    /// the manual's pattern with autocommit off, so a new transaction follows.
    fn commit_implicitly(&mut self) -> Step<()> {
        let (was_open, options) = (self.db.in_transaction(self.session), self.transaction().options);
        self.db.commit(self.session)?;
        self.unlock_tables();
        if was_open {
            self.db.begin(self.session, Phase::Open, self.host.now());
            self.transaction().options = options;
        }
        Ok(())
    }

    pub(super) fn locked_tables(&self) -> &[(TableId, TableLock)] {
        self.db.sessions[self.session].state.as_ref().map_or(&[], |state| &state.locked_tables)
    }

    fn unlock_tables(&mut self) {
        let state = &mut self.db.sessions[self.session].state;
        state.take_if(|state| {
            state.locked_tables.clear();
            **state == SessionState::default()
        });
        self.db.locks.release(self.session, |resource, _| matches!(resource, Resource::Table(_)));
    }

    #[inline(never)]
    pub(super) fn two_phase(&mut self, step: TwoPhase, name: Value) -> Step<Status> {
        let session = self.session;
        let name = Value::from(name.to_string());
        let phase = Phase::Prepared(name.clone());
        let prepared = self.db.sessions.iter().position(|other| other.phase == phase);
        match (step, prepared) {
            (TwoPhase::Prepare, _) if self.db.sessions[session].phase != Phase::Open => {
                self.db.roll_back(session)
            }
            (TwoPhase::Prepare, Some(_)) => {
                self.db.roll_back(session);
                return fail(Condition::DuplicateObject, format!("'{name}' is prepared already"));
            }
            (TwoPhase::Prepare, None) => {
                self.check_before_commit()?;
                if let Some(serial) = self.transaction().serial {
                    self.db.ssi.prepare(serial).inspect_err(|_| self.db.roll_back(session))?;
                }
                self.db.detach_prepared(session, phase);
                self.db.sessions[session].has_committed = true;
                self.db.sessions[session].has_altered = true;
            }
            _ if self.db.in_transaction(session) => {
                let message = "a prepared transaction cannot be ended from inside another";
                return fail(Condition::ActiveSqlTransaction, message);
            }
            (_, None) => {
                let message = format!("no transaction is prepared as '{name}'");
                return fail(Condition::UndefinedObject, message);
            }
            (_, Some(prepared)) => {
                match step {
                    TwoPhase::Commit => self.db.commit(prepared)?,
                    _ => self.db.roll_back(prepared),
                }
                self.db.disconnect(prepared);
                self.db.sessions[session].has_altered = true;
                return Ok(Status::Commits { flushes: true });
            }
        }
        Ok(Status::Done)
    }

    /// Runs the deferred checks. One that fails ends the transaction.
    fn check_before_commit(&mut self) -> Step<()> {
        self.check_deferred().inspect_err(|stop| {
            if let Stop::Failed(_) = stop {
                self.db.roll_back(self.session);
            }
        })
    }

    fn require_transaction(&self, statement: &str) -> Step<()> {
        if self.db.in_transaction(self.session) {
            return Ok(());
        }
        fail(Condition::NoActiveSqlTransaction, format!("{statement} works only inside a transaction"))
    }
}
