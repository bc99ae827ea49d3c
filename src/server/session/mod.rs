//! One connection, which runs workers' statements and follows what becomes of their transactions.

mod control;
mod judge;
mod opaque;
mod two_phase;

use std::sync::MutexGuard;
use std::time::Duration;

use smallvec::smallvec;

use super::history::{History, Write};
use super::sql::instrumentation::{MYSQL_END, MYSQL_START};
use super::sql::{Needs, Prepared, Values, as_typed};
use super::{Answer, Connection, Error, Kind, Result, Sandbox};
use crate::handler::lineage::Writer;
use crate::handler::program::Form;
use crate::handler::{Environment, Interpreter, Response};
use crate::model::TransactionStatus;
use crate::plan::Command;
use crate::script::{Control, SessionLock};
use crate::sql::{Condition, SqlError, Value};
use judge::Judge;

pub struct Session<'s> {
    sandbox: &'s Sandbox<'s>,
    connection: Box<dyn Connection>,
    database: usize,
    timeouts: Timeouts,
    /// The lock timeout of the session, and that of its open transaction.
    lock_timeout: Option<Duration>,
    local_lock_timeout: Option<Option<Duration>>,
    state: State,
    savepoints: Vec<(String, usize)>,
    uncommitted: Vec<Write>,
    /// Whether the open transaction may have changed a row.
    has_written: bool,
    /// What the running statement has committed.
    status: TransactionStatus,
    /// The name of the open transaction, if it is an XA branch.
    xid: Option<String>,
    /// Whether it holds settings, locks or ids beyond a transaction.
    is_marked: bool,
    /// Whether opaque SQL may have left something in it that no statement of racelab's undoes.
    is_altered: bool,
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

/// What becomes of the lock timeouts of a strategy and its scripts.
#[derive(Clone, Copy, PartialEq)]
pub enum Timeouts {
    /// The server keeps them, the strategy's sped up as the load is.
    Kept { speed: f64 },
    /// The server never hears of them, and whoever drives it ends the waits.
    Withheld,
}

/// One statement on its way to a server and back.
pub struct Request {
    kind: usize,
    /// A copy of its handler, which has the original's reads on loan.
    handler: Interpreter,
    values: std::result::Result<Values, SqlError>,
    now: i64,
    /// Whether a commit that the statement would make by itself is left to [`Session::commit`].
    pub holds_commit: bool,
    result: Option<std::result::Result<Response, SqlError>>,
}

impl Request {
    /// The statement that a handler of this `kind` of request is at.
    pub fn new(
        sandbox: &Sandbox,
        kind: usize,
        handler: &mut Interpreter,
        environment: &mut impl Environment,
    ) -> Self {
        let values = match form(sandbox, kind, handler).command {
            Command::Data(_) | Command::Opaque(_) => {
                prepared(sandbox, kind, handler).template.values(handler, environment)
            }
            Command::TwoPhase(_, ref name) => handler.evaluate(name, environment).map(|name| smallvec![name]),
            Command::Control(_) | Command::LockTables { .. } | Command::Application => Ok(Values::new()),
        };
        let mut copy = handler.at_its_statement();
        std::mem::swap(copy.reads(), handler.reads());
        Self { kind, handler: copy, values, now: environment.now(), holds_commit: false, result: None }
    }

    /// Gives the handler its reads back. `None` means that the server has failed.
    pub fn into_result(
        mut self,
        handler: &mut Interpreter,
    ) -> Option<std::result::Result<Response, SqlError>> {
        std::mem::swap(self.handler.reads(), handler.reads());
        self.result
    }
}

fn form<'s>(sandbox: &'s Sandbox, kind: usize, handler: &Interpreter) -> &'s Form {
    let statement = handler.statement(&sandbox.experiment.programs[kind]);
    let (database, statement) = statement.expect("the handler is at a statement");
    statement.forms[database].as_ref().expect("the statement fits its database")
}

fn prepared<'s>(sandbox: &'s Sandbox, kind: usize, handler: &Interpreter) -> &'s Prepared {
    let prepared = &sandbox.scripts.statements[kind][handler.address()][handler.database()];
    prepared.as_ref().expect("every statement is prepared")
}

impl<'s> Session<'s> {
    pub fn open(sandbox: &'s Sandbox<'s>, database: usize, timeouts: Timeouts) -> Result<Self> {
        let mut session = Self {
            sandbox,
            connection: sandbox.connect(database)?,
            database,
            timeouts,
            lock_timeout: None,
            local_lock_timeout: None,
            state: State::Idle,
            savepoints: Vec::new(),
            uncommitted: Vec::new(),
            has_written: false,
            status: TransactionStatus::default(),
            xid: None,
            is_marked: false,
            is_altered: false,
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

    /// How long its next statement would wait for a lock.
    pub fn lock_timeout(&self) -> Option<Duration> {
        self.local_lock_timeout.filter(|_| self.state != State::Idle).unwrap_or(self.lock_timeout)
    }

    /// Runs a request's statement, and leaves the result in it.
    pub fn run(&mut self, request: &mut Request) -> Result<()> {
        let outcome =
            if request.holds_commit { self.execute_uncommitted(request) } else { self.execute(request) };
        request.result = Some(match outcome.map_err(|error| self.sandbox.blame(error)) {
            Ok(response) => Ok(response),
            Err(Error::Statement(error)) => self.note_failure(error.condition()).map(|()| Err(error))?,
            Err(other) => {
                let instruction =
                    request.handler.instruction(&self.sandbox.experiment.programs[request.kind]);
                return Err(other.at(instruction.and_then(|instruction| instruction.span)));
            }
        });
        Ok(())
    }

    /// Whether a request's statement would take locks, and then commit by itself.
    pub fn autocommits(&self, request: &Request) -> bool {
        const WRITES: &[&str] = &["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"];
        // A plain read would lock inside a transaction at InnoDB's serializable level.
        let is_postgres = self.sandbox.kind() == Kind::Postgres;
        let locks = match &form(self.sandbox, request.kind, &request.handler).command {
            Command::Data(plan) => plan.writes || (is_postgres && !plan.never_waits),
            Command::Opaque(command) => {
                let statement = &command.statement;
                let queries =
                    ["SELECT", "WITH"].iter().filter(|_| is_postgres && statement.text.contains('('));
                WRITES.iter().chain(queries).any(|verb| statement.starts(verb))
            }
            _ => false,
        };
        locks && self.state == State::Idle && !self.has_locked_tables
    }

    /// Deferred constraints are checked here, as they may wait and the commit must not.
    fn execute_uncommitted(&mut self, request: &mut Request) -> Result<Response> {
        self.control(&Control::PLAIN_BEGIN, Needs::default())?;
        let outcome = self.execute(request).and_then(|response| match self.sandbox.kind() {
            Kind::Postgres => self.connection.run("SET CONSTRAINTS ALL IMMEDIATE").map(|()| response),
            _ => Ok(response),
        });
        if let Err(Error::Statement(_)) = outcome {
            self.roll_back()?;
        }
        outcome
    }

    pub fn commit(&mut self) -> Result<()> {
        self.control(&Control::Commit, Needs::default())
    }

    /// How the statements since the last call have left its transaction.
    pub fn take_status(&mut self) -> TransactionStatus {
        let changes = (self.state != State::Idle).then_some(self.uncommitted.len());
        TransactionStatus { changes, ..std::mem::take(&mut self.status) }
    }

    fn execute(&mut self, Request { kind, handler, values, now, .. }: &mut Request) -> Result<Response> {
        let values = values.as_ref().map_err(|error| Error::Statement(error.clone()))?;
        let (form, done) = (form(self.sandbox, *kind, handler), |()| Response::default());
        match &form.command {
            Command::Data(plan) => {
                self.sandbox.set_clock(&mut *self.connection, *now)?;
                let (prepared, programs) =
                    (prepared(self.sandbox, *kind, handler), &self.sandbox.experiment.programs);
                let (at, reads) = handler.position(&programs[*kind]);
                let judge = Judge {
                    writer: Writer { programs, at, now: *now },
                    reads,
                    tracking: &form.tracking,
                    plan,
                };
                self.data(prepared, judge, values)
            }
            Command::Opaque(command) => {
                self.opaque(prepared(self.sandbox, *kind, handler), command, handler, values)
            }
            Command::Control(control) => self.control(control, self.sandbox.scripts.needs[*kind]).map(done),
            Command::LockTables { tables, nowait, .. } => self.lock_tables(tables, *nowait).map(done),
            Command::Application => unreachable!("an application has connections of its own"),
            Command::TwoPhase(step, _) => self.two_phase(*step, &values[0]).map(done),
        }
    }

    fn data(&mut self, prepared: &Prepared, mut judge: Judge, values: &[Value]) -> Result<Response> {
        let (kind, plan) = (self.sandbox.kind(), judge.plan);
        let is_instrumented = !self.sandbox.instrumentation.is_empty() && !judge.tracking.writes.is_empty();
        // Several statements in one round trip cannot have bound values.
        let gathers = is_instrumented && kind == Kind::Mysql;
        let (mut text, bound) = prepared.template.fill(values, kind, !gathers);
        if gathers {
            text = format!("{MYSQL_START}; {text}; {MYSQL_END}");
        }
        self.is_marked |= prepared.marks_session;
        let Answer { mut rows, count, .. } = self.connection.query(&text, &bound)?;
        self.count_named_locks(prepared, &rows);

        let mut response = Response::default();
        response.reply.count = count - u64::from(gathers);
        if gathers {
            self.judge_gathered(&rows.remove(0)[0], &mut judge);
        } else if !prepared.recorded.slots.is_empty() {
            self.judge_returned(&rows, prepared, &mut judge, &mut response);
        }
        if response.reply.count > 0 {
            judge.allow_for_insertions();
        }
        for row in rows {
            let typed = row
                .into_iter()
                .zip(&plan.columns)
                .map(|(value, column)| as_typed(value, &column.ty, kind.dialect()));
            response.reply.values.extend(typed);
        }
        self.has_written |= plan.writes && response.reply.count > 0;
        if self.state == State::Idle && plan.writes {
            self.committed();
        }
        Ok(response)
    }

    fn count_named_locks(&mut self, prepared: &Prepared, rows: &[Vec<Value>]) {
        let granted =
            rows.iter().filter(|row| !matches!(row[..], [Value::Bool(false) | Value::Int(0) | Value::Null]));
        self.named_locks = match prepared.session_lock {
            None => return,
            Some(SessionLock::Take) => self.named_locks + granted.count(),
            Some(SessionLock::Release) => self.named_locks.saturating_sub(granted.count()),
            Some(SessionLock::ReleaseAll) => 0,
        };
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
        (self.state, self.status.has_committed) = (State::Idle, true);
        self.status.has_altered |= std::mem::take(&mut self.has_written);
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
