//! A real server as a backend. It does no waiting itself: each statement becomes a [`Call`] that
//! takes its session along to some thread, and brings it back with the answer.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use itertools::Itertools;

use super::{Aftermath, Backend, Connection, Dispatch, Execution, Moment, connection_failure};
use crate::analysis::{Finding, Ledger};
use crate::fingerprint::Fingerprint;
use crate::handler::{Environment, Interpreter, Response, Sequel};
use crate::model::SessionId;
use crate::scenario::When;
use crate::schema::TableId;
use crate::server::{Error, Observer, Pace, Request, Result, Sandbox, Session, Timeouts, Visit};
use crate::sql::{Condition, Row, SqlError};

pub struct Remote<'s> {
    pub(super) sandbox: &'s Sandbox<'s>,
    timeouts: Timeouts,
    /// For each database.
    pools: Vec<Pool<'s>>,
    calls: VecDeque<Call<'s>>,
    observer: Arc<Mutex<Observer<'s>>>,
    /// Whether the `always` invariants are due to be judged, and what earlier judgements found.
    wants_judging: bool,
    findings: Vec<Finding>,
    /// The rows as [`Backend::may_have_changed`] last saw them.
    contents: Option<Fingerprint>,
    /// The first thing that went wrong with the server.
    failure: Option<Error>,
}

#[derive(Default)]
struct Pool<'s> {
    slots: Vec<Slot<'s>>,
    free: Vec<SessionId>,
}

#[derive(Default)]
struct Slot<'s> {
    /// `None` until it is first used, and while a call has it.
    session: Option<Box<Session<'s>>>,
    /// The statement that has come back, and that its worker has yet to hear of.
    answered: Option<Box<Request>>,
    /// An application's request, which takes the session's place. `None` too while a call has it.
    visit: Option<Box<Visit<'s>>>,
}

pub struct Call<'s> {
    sandbox: &'s Sandbox<'s>,
    task: Task<'s>,
    failure: Option<Error>,
}

enum Task<'s> {
    /// Runs a statement or, without one, resets the session.
    Session {
        connection: Connection,
        session: Option<Box<Session<'s>>>,
        timeouts: Timeouts,
        request: Option<Box<Request>>,
    },
    /// Takes the next step of an application's request.
    Visit {
        connection: Connection,
        visit: Box<Visit<'s>>,
    },
    Judge {
        observer: Arc<Mutex<Observer<'s>>>,
        ledger: Ledger,
        findings: Vec<Finding>,
    },
}

/// Who makes a call, for those that watch it from outside.
pub(super) struct Caller {
    /// What the lock views call its connection. A step that sends no SQL is in none.
    pub id: Option<i64>,
    pub lock_timeout: Option<Duration>,
    /// Set once an application's statement is done, and the step waits only for what it sends next.
    pub is_listening: Arc<AtomicBool>,
}

impl Task<'_> {
    /// If its statement would commit by itself, the switch that leaves that commit to a step of its own.
    fn commit_to_hold(&mut self) -> Option<&mut bool> {
        match self {
            Self::Session { session: Some(session), request: Some(request), .. } => {
                session.autocommits(request).then_some(&mut request.holds_commit)
            }
            Self::Visit { visit, .. } => visit.autocommits().then_some(&mut visit.holds_commit),
            _ => None,
        }
    }
}

impl Call<'_> {
    /// `None` unless it has an open session or a visit.
    pub(super) fn caller(&self) -> Option<Caller> {
        let (id, lock_timeout, is_listening) = match &self.task {
            Task::Session { session: Some(session), .. } => {
                (Some(session.id()), session.lock_timeout(), Arc::default())
            }
            Task::Visit { visit, .. } => {
                (visit.id(), self.sandbox.experiment.strategy.lock_timeout, visit.listening_flag())
            }
            _ => return None,
        };
        Some(Caller { id, lock_timeout, is_listening })
    }

    pub(super) fn connection(&self) -> Option<Connection> {
        let (Task::Session { connection, .. } | Task::Visit { connection, .. }) = self.task else {
            return None;
        };
        Some(connection)
    }

    fn run(&mut self) -> Result<()> {
        match &mut self.task {
            Task::Session { connection, session, timeouts, request } => {
                let session = match session {
                    Some(session) => session,
                    None => {
                        session.insert(Session::open(self.sandbox, connection.database, *timeouts)?.into())
                    }
                };
                match request {
                    Some(request) => session.run(request),
                    None => session.reset(),
                }
            }
            Task::Visit { visit, .. } => visit.run(),
            Task::Judge { observer, ledger, findings } => {
                *findings = lock(observer).broken(When::Always, ledger)?;
                Ok(())
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no worker has panicked")
}

impl<'s> Remote<'s> {
    pub fn new(sandbox: &'s Sandbox<'s>, timeouts: Timeouts) -> Result<Self> {
        Ok(Self {
            sandbox,
            timeouts,
            pools: sandbox.experiment.databases.iter().map(|_| Pool::default()).collect(),
            calls: VecDeque::new(),
            observer: Arc::new(Mutex::new(Observer::open(sandbox)?)),
            wants_judging: false,
            findings: Vec::new(),
            contents: None,
            failure: None,
        })
    }

    /// Opens sessions ahead, so that no request's time goes into connecting.
    pub fn fill_pool(&mut self, database: usize, sessions: usize) -> Result<()> {
        let connections: Vec<_> = (0..sessions).map(|_| self.connect(database)).collect();
        for connection in connections.into_iter().rev() {
            self.open(connection)?.warm_up();
            self.disconnect(connection);
        }
        Ok(())
    }

    pub(super) fn open(&mut self, connection: Connection) -> Result<&mut Session<'s>> {
        let (sandbox, timeouts) = (self.sandbox, self.timeouts);
        Ok(match &mut self.slot(connection).session {
            Some(session) => session,
            unopened => unopened.insert(Session::open(sandbox, connection.database, timeouts)?.into()),
        })
    }

    pub(super) fn forget_ledger(&mut self) -> Result<()> {
        self.contents = None;
        lock(&self.observer).forget_ledger()
    }

    /// Fails with the first thing that went wrong with the server.
    pub fn take_failure(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Notes an error for [`Remote::take_failure`], since a [`Backend`] has no way to report one.
    pub fn unless_failed<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.failure.get_or_insert(error)).ok()
    }

    fn slot(&mut self, Connection { database, session }: Connection) -> &mut Slot<'s> {
        &mut self.pools[database].slots[session]
    }

    fn session(&self, Connection { database, session }: Connection) -> Option<&Session<'s>> {
        self.pools[database].slots[session].session.as_deref()
    }

    pub(super) fn visit(&mut self, connection: Connection) -> Option<&mut Visit<'s>> {
        self.slot(connection).visit.as_deref_mut()
    }

    /// The connections whose applications are between two steps.
    pub(super) fn visiting(&self) -> impl Iterator<Item = Connection> {
        let sessions = self.pools[0].slots.iter().positions(|slot| slot.visit.is_some());
        sessions.map(|session| Connection { database: 0, session })
    }

    /// The application's request that a connection is making, which begins with its first step.
    fn take_visit(
        &mut self,
        connection: Connection,
        kind: usize,
        handler: &Interpreter,
    ) -> Option<Box<Visit<'s>>> {
        let pace = if self.timeouts == Timeouts::Withheld { Pace::Lockstep } else { Pace::Load };
        let application = self.sandbox.application.as_ref()?;
        self.slot(connection).visit.take().or_else(|| application.visit(kind, handler, pace).map(Box::new))
    }

    fn session_task(&mut self, connection: Connection, request: Option<Box<Request>>) -> Task<'s> {
        let (session, timeouts) = (self.slot(connection).session.take(), self.timeouts);
        Task::Session { connection, session, timeouts, request }
    }

    fn send(&mut self, task: Task<'s>) {
        self.calls.push_back(Call { sandbox: self.sandbox, task, failure: None });
    }
}

impl<'s> Dispatch for Remote<'s> {
    type Call = Call<'s>;

    fn next_call(&mut self, ledger: &Ledger) -> Option<Call<'s>> {
        self.calls.pop_front().or_else(|| {
            let task = std::mem::take(&mut self.wants_judging).then(|| Task::Judge {
                observer: self.observer.clone(),
                ledger: ledger.clone(),
                findings: Vec::new(),
            });
            Some(Call { sandbox: self.sandbox, task: task?, failure: None })
        })
    }

    fn carry_out(call: &mut Call<'s>) {
        call.failure = call.run().err();
    }

    fn complete(&mut self, call: Call<'s>, present: &Ledger) -> bool {
        self.failure = self.failure.take().or(call.failure);
        match call.task {
            Task::Session { connection, session, request, .. } => {
                *self.slot(connection) = Slot { session, answered: request, visit: None };
            }
            Task::Visit { connection, visit } => self.slot(connection).visit = Some(visit),
            // Had the ledger grown meanwhile, the tables could be of a later moment than it.
            Task::Judge { ledger, findings, .. } if ledger.entries() == present.entries() => {
                self.findings.extend(findings);
            }
            Task::Judge { .. } => {}
        }
        !self.has_failed()
    }
}

/// The server does all waiting, timing out and breaking of deadlocks, so no statement is ever blocked.
impl Backend for Remote<'_> {
    const HAS_OWN_COSTS: bool = true;

    fn epoch(&self) -> i64 {
        self.sandbox.now()
    }

    fn connect(&mut self, database: usize) -> Connection {
        let Pool { slots, free } = &mut self.pools[database];
        let session = free.pop().unwrap_or_else(|| {
            slots.push(Slot::default());
            slots.len() - 1
        });
        Connection { database, session }
    }

    fn execute(
        &mut self,
        connection: Connection,
        kind: usize,
        handler: &mut Interpreter,
        environment: &mut impl Environment,
        response: &mut Response,
    ) -> std::result::Result<Execution, SqlError> {
        if let Some(result) = self.visit(connection).and_then(Visit::take_result) {
            *response = result?;
            return Ok(Execution::Done);
        } else if let Some(request) = self.slot(connection).answered.take() {
            let holds_commit = request.holds_commit;
            *response = request.into_result(handler).unwrap_or_else(|| Err(connection_failure()))?;
            return Ok(if holds_commit { Execution::Commits { flushes: true } } else { Execution::Done });
        }
        let mut task = match self.take_visit(connection, kind, handler) {
            Some(visit) => Task::Visit { connection, visit },
            None => {
                let request = Request::new(self.sandbox, kind, handler, environment);
                self.session_task(connection, Some(request.into()))
            }
        };
        if environment.is_stepwise()
            && let Some(holds_commit) = task.commit_to_hold()
        {
            *holds_commit = environment.pauses(None);
        }
        self.send(task);
        Ok(Execution::Pending)
    }

    /// Such a commit waits for no lock, so it needs no thread.
    fn commit(&mut self, connection: Connection) -> std::result::Result<(), SqlError> {
        match self.open(connection).and_then(Session::commit) {
            Err(Error::Statement(error)) => Err(error),
            other => self.unless_failed(other).ok_or_else(connection_failure),
        }
    }

    fn take_aftermath(&mut self, connection: Connection) -> Aftermath {
        let (transaction, needs_connection) = match self.slot(connection) {
            Slot { visit: Some(visit), .. } => (visit.take_status(), !visit.is_over()),
            Slot { session: Some(session), .. } => (session.take_status(), session.is_needed()),
            _ => return Aftermath::default(),
        };
        Aftermath { transaction, has_published: transaction.has_altered, lost_updates: 0, needs_connection }
    }

    fn take_sequel(&mut self, connection: Connection) -> Option<Sequel> {
        self.visit(connection)?.take_sequel()
    }

    fn holds_locks(&self, connection: Connection) -> bool {
        self.session(connection).is_some_and(Session::holds_locks)
    }

    fn prepare_to_disconnect(&mut self, connection: Connection) -> bool {
        let is_ready = self.has_failed() || !self.session(connection).is_some_and(Session::is_needed);
        if !is_ready {
            let reset = self.session_task(connection, None);
            self.send(reset);
        }
        is_ready
    }

    fn disconnect(&mut self, connection: Connection) {
        self.slot(connection).answered = None;
        self.slot(connection).visit = None;
        self.pools[connection.database].free.push(connection.session);
    }

    fn next_woken(&mut self, _: usize) -> Option<Connection> {
        None
    }

    fn describe_wait(&self, _: Connection) -> Option<String> {
        None
    }

    fn blockers(&self, _: Connection) -> Vec<SessionId> {
        Vec::new()
    }

    fn lock_timeout(&self, _: Connection) -> Option<Duration> {
        None
    }

    fn find_deadlock(&mut self, _: Connection) -> Option<Vec<SessionId>> {
        None
    }

    fn interrupt(&mut self, _: Connection, _: Condition) {}

    fn violations(&mut self, when: When, moment: Moment, known: &dyn Fn(&str) -> bool) -> Vec<Finding> {
        let judged = lock(&self.observer).broken(when, moment.ledger);
        let mut findings = self.unless_failed(judged).unwrap_or_default();
        findings.retain(|finding| !known(&finding.violation));
        findings
    }

    fn monitor(&mut self, _: Moment, _: &dyn Fn(&str) -> bool) -> Vec<Finding> {
        self.wants_judging = true;
        std::mem::take(&mut self.findings)
    }

    fn may_have_changed(&mut self) -> bool {
        let contents = lock(&self.observer).contents();
        let contents = self.unless_failed(contents).flatten();
        std::mem::replace(&mut self.contents, contents) != contents || contents.is_none()
    }

    fn committed_rows(&mut self, database: usize, table: TableId) -> Vec<Row> {
        let rows = lock(&self.observer).rows(database, table);
        self.unless_failed(rows).unwrap_or_default()
    }
}
