//! One connection, which runs workers' statements and follows what becomes of their transactions.

mod control;
mod judge;
mod two_phase;

use std::sync::MutexGuard;
use std::time::Duration;

use super::history::{History, Write};
use super::sql::instrumentation::{MYSQL_END, MYSQL_START};
use super::sql::{Prepared, as_typed};
use super::{Answer, Connection, Error, Kind, Result, Sandbox};
use crate::handler::program::Form;
use crate::handler::{Interpreter, RandomSource, Response};
use crate::model::TransactionStatus;
use crate::plan::{Command, Plan};
use crate::sql::expr::Special;
use crate::sql::{Condition, SqlError, Value};

pub struct Session<'s> {
    sandbox: &'s Sandbox<'s>,
    connection: Box<dyn Connection>,
    database: usize,
    lock_timeout: Option<Duration>,
    state: State,
    savepoints: Vec<(String, usize)>,
    uncommitted: Vec<Write>,
    /// Whether the open transaction may have changed a row.
    has_written: bool,
    /// What the running statement has committed.
    standing: TransactionStatus,
    /// The name of the open transaction, if it is an XA branch.
    xid: Option<String>,
    /// Whether it holds settings, locks or ids beyond a transaction.
    is_marked: bool,
    /// Whether MySQL's `LOCK TABLES` is in force, and whether autocommit is off for its sake.
    has_locked_tables: bool,
    is_manual: bool,
    /// Those taken and not released, as far as the answers tell.
    named_locks: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    Open,
    /// PostgreSQL takes nothing but a rollback.
    Failed,
}

/// What came of one statement.
pub struct Visit {
    pub result: std::result::Result<Response, SqlError>,
    pub standing: TransactionStatus,
}

impl<'s> Session<'s> {
    pub fn open(sandbox: &'s Sandbox<'s>, database: usize, lock_timeout: Option<Duration>) -> Result<Self> {
        let mut session = Self {
            sandbox,
            connection: sandbox.connect(database)?,
            database,
            lock_timeout,
            state: State::Idle,
            savepoints: Vec::new(),
            uncommitted: Vec::new(),
            has_written: false,
            standing: TransactionStatus::default(),
            xid: None,
            is_marked: false,
            has_locked_tables: false,
            is_manual: false,
            named_locks: 0,
        };
        session.apply_settings()?;
        Ok(session)
    }

    /// Has PostgreSQL plan every statement. A new connection is slow to, and that would shift a race.
    pub fn warm_up(&mut self) {
        if self.sandbox.kind() == Kind::Postgres {
            let forms = self.sandbox.scripts.statements.iter().flatten();
            for prepared in forms.filter_map(|forms| forms.get(self.database)?.as_ref()) {
                // A statement that makes no sense without its values is merely not warmed up.
                _ = prepared.template.explanation().map(|text| self.connection.run(&text));
            }
        }
    }

    /// What the server's lock views call it.
    pub fn id(&self) -> i64 {
        self.connection.id()
    }

    /// Whether the worker must keep it for its next statement.
    pub fn is_needed(&self) -> bool {
        self.state != State::Idle || self.is_marked || self.holds_locks()
    }

    /// Whether it holds a lock that no rollback releases.
    pub fn holds_locks(&self) -> bool {
        self.has_locked_tables || self.named_locks > 0
    }

    /// Runs the statement that a worker of the `request` kind is at. The worker is yet to be answered.
    pub fn run(
        &mut self,
        request: usize,
        worker: &mut Interpreter,
        random: &mut RandomSource,
    ) -> Result<Visit> {
        let program = &self.sandbox.experiment.programs[request];
        let (_, statement) = worker.statement(program).expect("the worker asked for a statement");
        let form = statement.forms[self.database].as_ref().expect("the statement fits its database");
        let span = worker.instruction(program).and_then(|instruction| instruction.span);
        let done = |()| Response::default();
        let result = match &form.command {
            Command::Data(plan) => {
                let prepared = &self.sandbox.scripts.statements[request][worker.address()][self.database];
                self.data(prepared.as_ref().expect("every form is prepared"), form, plan, worker, random)
            }
            Command::Control(control) => self.control(control, self.sandbox.scripts.needs[request]).map(done),
            Command::LockTables { tables, nowait } => self.lock_tables(tables, *nowait).map(done),
            Command::TwoPhase(step, name) => {
                let name = worker.evaluate(name, random).map_err(Error::Statement);
                name.and_then(|name| self.two_phase(*step, &name)).map(done)
            }
        };
        let result = match result {
            Ok(scratch) => Ok(scratch),
            Err(Error::Statement(error)) => self.note_failure(error.condition()).map(|()| Err(error))?,
            Err(other) => return Err(other.at(span)),
        };
        let changes = (self.state != State::Idle).then_some(self.uncommitted.len());
        Ok(Visit { result, standing: TransactionStatus { changes, ..std::mem::take(&mut self.standing) } })
    }

    fn data(
        &mut self,
        prepared: &Prepared,
        form: &Form,
        plan: &Plan,
        worker: &mut Interpreter,
        random: &mut RandomSource,
    ) -> Result<Response> {
        let kind = self.sandbox.kind();
        let values = prepared.template.values(worker, random).map_err(Error::Statement)?;
        let is_noted = !self.sandbox.instrumentation.is_empty() && !form.tracking.writes.is_empty();
        // Several statements in one round trip cannot have bound values.
        let gathers = is_noted && kind == Kind::Mysql;
        let (mut text, bound) = prepared.template.fill(&values, kind, !gathers);
        if gathers {
            text = format!("{MYSQL_START}; {text}; {MYSQL_END}");
        }
        self.is_marked |= prepared.marks_session;
        self.sandbox.set_clock(&mut *self.connection, random.now)?;
        let Answer { mut rows, count } = self.connection.query(&text, &bound)?;
        self.count_named_locks(prepared, plan, &rows);

        let mut scratch = Response::default();
        scratch.reply.count = count;
        if gathers {
            scratch.reply.count = self.judge_gathered(&rows.remove(0)[0], count - 1, form, plan, worker);
        } else if !prepared.recorded.is_empty() {
            self.judge_returned(&rows, prepared, form, plan, worker, &mut scratch);
        }
        for row in rows {
            let typed = row
                .into_iter()
                .zip(&plan.columns)
                .map(|(value, column)| as_typed(value, &column.ty, kind.dialect()));
            scratch.reply.values.extend(typed);
        }
        self.has_written |= plan.writes && scratch.reply.count > 0;
        if self.state == State::Idle && plan.writes {
            self.committed();
        }
        Ok(scratch)
    }

    fn count_named_locks(&mut self, prepared: &Prepared, plan: &Plan, rows: &[Vec<Value>]) {
        let granted =
            rows.iter().filter(|row| !matches!(row[..], [Value::Bool(false) | Value::Int(0) | Value::Null]));
        if prepared.takes_named_lock {
            self.named_locks += granted.count();
        } else if plan.calls_unlock {
            let is_all = plan.calls(|function| function == Special::UnlockAll);
            self.named_locks = if is_all { 0 } else { self.named_locks.saturating_sub(granted.count()) };
        }
    }

    fn note_failure(&mut self, condition: Condition) -> Result<()> {
        match (self.sandbox.kind(), condition) {
            (Kind::Postgres, _) if self.state == State::Open => self.state = State::Failed,
            (Kind::Mysql, Condition::DeadlockDetected | Condition::SerializationFailure) => {
                self.roll_back()?
            }
            _ => {}
        }
        Ok(())
    }

    fn history(&self) -> MutexGuard<'s, History> {
        self.sandbox.history()
    }

    fn committed(&mut self) {
        if !self.uncommitted.is_empty() {
            self.history().commit(self.uncommitted.drain(..));
        }
        (self.state, self.standing.has_committed) = (State::Idle, true);
        self.standing.has_altered |= std::mem::take(&mut self.has_written);
        self.savepoints.clear();
    }

    /// Forgets the writes from this one on.
    fn undo(&mut self, first: usize) {
        if self.uncommitted.len() > first {
            self.history().has_undone_writes = true;
            self.uncommitted.truncate(first);
        }
    }
}
