//! The executor. It is written as if it never had to stop. When a lock is busy, it unwinds with
//! [`Stop::Waits`], and later the statement runs again *from the top* (`journal.rs`). So a stopped
//! statement is plain data, which can be cloned and hashed like the rest.

mod constraints;
mod extent;
mod hash_join;
mod ids;
mod innodb;
mod insert;
mod journal;
mod locking;
mod modify;
mod postgres;
mod provenance;
mod query;
mod scan;
mod special;
mod workspace;
mod write;

use std::fmt::Display;
use std::sync::LazyLock;

use triomphe::Arc;

pub use constraints::{Check, missing_parent};
use workspace::Current;
pub use workspace::{Progress, Workspace};

use super::lock::{Mode, Resource};
use super::session::{Phase, Transaction};
use super::table::View;
use super::{Database, Host, Reply, RowId, Rules, SessionId, Status, recycle};
use crate::limits;
use crate::plan::{Command, Plan};
use crate::schema::{Catalog, TableId};
use crate::script::Control;
use crate::sql::expr::{ColumnRef, CompareRules, Env, QueryId, Special, VariableId};
use crate::sql::{Condition, Isolation, Row, SqlError, TableLock, Value, WaitPolicy};

/// Why a statement did not reach its end.
#[derive(Debug)]
pub enum Stop {
    Failed(SqlError),
    Waits,
    Paused,
}

impl From<SqlError> for Stop {
    fn from(error: SqlError) -> Self {
        Self::Failed(error)
    }
}

pub type Step<T> = Result<T, Stop>;

#[cold]
#[inline(never)]
pub fn fail<T>(condition: Condition, message: impl Display) -> Step<T> {
    Err(SqlError::new(condition, message.to_string()).into())
}

pub struct Executor<'a, 's> {
    pub(super) db: &'a mut Database<'s>,
    pub(super) catalog: &'s Catalog,
    pub(super) session: SessionId,
    pub(super) host: &'a mut dyn Host,
    plan: &'a Plan,
    variables: &'a [Value],
    frame: &'a mut [Current],
    progress: &'a mut Progress,
    /// The rows that the statement has returned, and after them those that are on their way to a sink.
    output: &'a mut Vec<Value>,
    cursor: journal::Cursor,
    is_stepwise: bool,
    rows_examined: u32,
    rows_allowed: u32,
    /// The row that the statement has last locked or written, as it goes through a table.
    last_row: Option<(TableId, RowId)>,
    hash_tables: Option<Box<hash_join::HashTables>>,
    /// Where reads go instead of to the host.
    provenance: Option<provenance::Provenance>,
    /// Whether the statement is computing an output or a `SET`, as against a condition or a key.
    wants_values: bool,
    /// The rows that the last `SET` took its values from.
    set_from: Option<provenance::Provenance>,
}

impl Database<'_> {
    /// Starts a statement, or goes on with the one that stopped, which must be the same.
    pub fn execute(
        &mut self,
        session: SessionId,
        command: &Command,
        variables: &[Value],
        host: &mut dyn Host,
        reply: &mut Reply,
    ) -> Result<Status, SqlError> {
        static NO_PLAN: LazyLock<Plan> = LazyLock::new(Plan::default);
        let Reply { values, count, rows_examined, workspace } = reply;
        if let Some(progress) = self.sessions[session].stopped.take() {
            workspace.progress.resume(progress);
        } else {
            self.purge();
            workspace.progress.first_change = self.sessions[session].transaction.changes.len();
            workspace.progress.started_at = host.now();
        }
        recycle(values);
        *count = 0;
        let plan = command.plan().unwrap_or_else(|| &NO_PLAN);
        let mut executor = Executor::new(self, session, plan, variables, host, workspace, values);
        executor.rows_allowed = limits::ROWS_EXAMINED.saturating_sub(**rows_examined);
        let outcome = executor.command(command, count);
        **rows_examined += executor.rows_examined;
        let status = executor.conclude(outcome);
        executor.frame.iter_mut().for_each(|current| *current = Current::default());
        executor.progress.reset();
        status
    }

    /// Runs a query that takes no locks on the last committed state, unnoticed by everyone.
    pub fn observe(&mut self, plan: &Plan, enough: usize, host: &mut dyn Host) -> Result<Vec<Row>, SqlError> {
        let (session, now) = (self.connect(), host.now());
        self.begin(session, Phase::Autocommit, now);
        self.sessions[session].transaction.options.isolation = Some(Isolation::ReadCommitted);
        let (mut workspace, mut output) = (Workspace::default(), Vec::new());
        workspace.progress.started_at = now;
        let rows = Executor::new(self, session, plan, &[], host, &mut workspace, &mut output)
            .collect(&plan.root, enough);
        self.disconnect(session);
        rows.map_err(|stop| match stop {
            Stop::Failed(error) => error,
            Stop::Waits | Stop::Paused => unreachable!("the plan takes no locks"),
        })
    }

    pub(super) fn abandon_statement(&mut self, session: SessionId) {
        if let Some(progress) = self.sessions[session].stopped.take() {
            self.unpin_statement(&progress);
        }
    }

    #[inline]
    fn unpin_statement(&mut self, progress: &Progress) {
        if let (true, Some(snapshot)) = (progress.pins_snapshot, progress.snapshot) {
            self.history.unpin(snapshot);
        }
    }
}

impl<'a, 's> Executor<'a, 's> {
    #[inline]
    fn new(
        db: &'a mut Database<'s>,
        session: SessionId,
        plan: &'a Plan,
        variables: &'a [Value],
        host: &'a mut dyn Host,
        Workspace { frame, progress }: &'a mut Workspace,
        output: &'a mut Vec<Value>,
    ) -> Self {
        if frame.len() < plan.slots.len() {
            frame.resize_with(plan.slots.len(), Current::default);
        }
        Self {
            catalog: db.catalog(),
            is_stepwise: host.is_stepwise(),
            db,
            session,
            host,
            plan,
            variables,
            frame: &mut frame[..plan.slots.len()],
            progress,
            output,
            cursor: journal::Cursor::default(),
            rows_examined: 0,
            rows_allowed: limits::ROWS_EXAMINED,
            last_row: None,
            hash_tables: None,
            provenance: None,
            wants_values: false,
            set_from: None,
        }
    }

    #[inline(always)]
    fn command(&mut self, command: &Command, count: &mut u64) -> Step<Status> {
        match self.progress.interruption {
            None => {}
            Some(Condition::LockNotAvailable) if self.progress.own_timeout.is_some() => {}
            Some(condition) => return Err(SqlError::interruption(condition).into()),
        }
        let ends_failure = matches!(
            command,
            Command::Control(Control::Commit | Control::Rollback | Control::RollbackTo(_))
                | Command::TwoPhase(..)
        );
        if matches!(self.db.sessions[self.session].phase, Phase::Failed) && !ends_failure {
            let message = "the transaction has failed, and takes nothing but a rollback";
            return fail(Condition::InFailedSqlTransaction, message);
        }
        match command {
            Command::Data(_) => self.data(count),
            Command::Control(control) => self.control(control),
            Command::LockTables { tables, locks, nowait } => self.lock_tables(tables, locks, *nowait),
            Command::Opaque(_) | Command::Application => {
                unreachable!("an opaque experiment runs only on a server")
            }
            Command::TwoPhase(step, name) => {
                let name = name.eval(self)?;
                self.two_phase(*step, name)
            }
        }
    }

    #[inline(always)]
    fn data(&mut self, count: &mut u64) -> Step<Status> {
        let (plan, session) = (self.plan, self.session);
        if matches!(self.db.sessions[session].phase, Phase::Idle) {
            self.db.begin(session, Phase::Autocommit, self.progress.started_at);
        }
        self.transaction().has_started = true;
        let is_read_only = self.db.settings.is_replica || self.transaction().options.read_only == Some(true);
        if is_read_only
            && (plan.writes
                || (self.rules().read_only_forbids_row_locks()
                    && plan.scans().any(|scan| scan.lock.is_some())))
        {
            return fail(Condition::ReadOnlySqlTransaction, "the transaction is read-only");
        }
        if self.db.settings.locks_tables {
            self.once(Self::lock_used_tables)?;
        }
        if self.rules().always_takes_snapshot() {
            self.view();
        }
        if let (Some(index), Some(_)) = (&plan.unmodelled_index, self.transaction().serial) {
            let what = format_args!("what a serializable search locks in `{index}`, which is no B-tree");
            return fail(
                Condition::FeatureNotSupported,
                format_args!("racelab does not model {what}; run it with `--db postgres:`"),
            );
        }
        *count = self.run(&plan.root, &mut |this, _| {
            this.host.returned();
            Ok(true)
        })?;
        // A write in `WITH` happens even if nothing reads its rows, and then the last goes first.
        for (id, subquery) in plan.subqueries.iter().enumerate().rev() {
            if subquery.query.target().is_some() {
                self.subquery_rows(id, usize::MAX)?;
            }
        }
        self.run_checks()?;
        Ok(match self.db.sessions[session].phase {
            Phase::Autocommit => Status::Commits { flushes: self.db.has_work(session) },
            _ => Status::Done,
        })
    }

    #[inline(never)]
    fn lock_used_tables(&mut self) -> Step<()> {
        // PostgreSQL fixes a transaction's snapshot before it knows which tables to wait for.
        if self.rules().always_takes_snapshot() && self.isolation() >= Isolation::RepeatableRead {
            self.view();
        }
        let locked = self.locked_tables();
        if locked.is_empty() {
            return self.plan.table_locks.iter().try_for_each(|&(table, lock)| {
                self.lock(&Resource::Table(table), Mode::table(lock), WaitPolicy::Wait).map(drop)
            });
        }
        for &(table, lock) in &self.plan.tables {
            let is_enough = |&(other, held): &(_, TableLock)| {
                other == table && (held == TableLock::AccessExclusive || lock < TableLock::RowExclusive)
            };
            if !locked.iter().any(is_enough) {
                let message =
                    format!("`LOCK TABLES` does not cover this use of `{}`", self.catalog.tables[table].name);
                return fail(Condition::ObjectNotInPrerequisiteState, message);
            }
        }
        Ok(())
    }

    #[inline]
    fn conclude(&mut self, outcome: Step<Status>) -> Result<Status, SqlError> {
        let status = match outcome {
            Ok(status) => status,
            Err(stop) => return self.stop(stop),
        };
        self.transaction().checks_a_key = false;
        self.db.unpin_statement(self.progress);
        Ok(status)
    }

    #[inline(never)]
    fn stop(&mut self, stop: Stop) -> Result<Status, SqlError> {
        let status = match stop {
            Stop::Failed(error) => {
                self.db.unpin_statement(self.progress);
                self.db.fail(self.session, error.condition(), self.progress.first_change);
                self.transaction().checks_a_key = false;
                return Err(error);
            }
            Stop::Waits => Status::Waits,
            Stop::Paused => Status::Paused,
        };
        let mut progress = Box::new(std::mem::take(self.progress));
        progress.has_stopped = true;
        progress.waited = status == Status::Waits;
        if progress.snapshot.is_some() && self.transaction().snapshot.is_none() && !progress.pins_snapshot {
            self.db.history.pin();
            progress.pins_snapshot = true;
        }
        self.db.sessions[self.session].stopped = Some(progress);
        Ok(status)
    }

    #[inline]
    pub fn transaction(&mut self) -> &mut Transaction {
        &mut self.db.sessions[self.session].transaction
    }

    #[inline]
    pub fn rules(&self) -> Rules {
        Rules(self.catalog.dialect)
    }

    fn isolation(&self) -> Isolation {
        self.db.isolation(self.session)
    }

    /// What the statement's plain reads see.
    #[inline(always)]
    fn view(&mut self) -> View {
        let snapshot = *self.progress.snapshot.get_or_insert_with(|| self.db.take_snapshot(self.session));
        View { snapshot, session: self.session, own_steps: self.progress.first_change }
    }
}

impl Env for Executor<'_, '_> {
    type Stop = Stop;

    #[inline]
    fn column(&self, ColumnRef { slot, column }: ColumnRef) -> &Value {
        self.frame[slot].row.as_ref().map_or(&Value::Null, |row| &row[column])
    }

    #[inline]
    fn variable(&self, variable: VariableId) -> &Value {
        &self.variables[variable]
    }

    fn subquery(&mut self, id: QueryId, enough: usize) -> Step<Arc<Vec<Row>>> {
        let found = self.subquery_rows(id, enough)?;
        if self.wants_values
            && let Some(provenance) = found.provenances.first()
        {
            self.report_provenance(provenance);
        }
        Ok(found.rows)
    }

    fn special(&mut self, function: Special, arguments: &[Value]) -> Step<Value> {
        self.call(function, arguments)
    }

    fn look_up(&mut self, query: QueryId, value: &Value, rules: CompareRules) -> Option<Value> {
        self.is_among(query, value, rules)
    }
}
