//! A real server, made to go one step at a time as the model does.
//!
//! Each statement runs on a thread of its own. A step is over when every statement has either
//! answered or, by the server's own lock views, is waiting. Timers would make a run depend on how
//! fast it goes, so a lock timeout or a deadlock's victim is brought about by cancelling the statement.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Scope;
use std::time::{Duration, Instant};

use arcstr::ArcStr;
use rustc_hash::FxHashMap;

use super::server::{Call, Caller, Remote};
use super::{Aftermath, Backend, Connection, Dispatch, Execution, Moment, connection_failure};
use crate::analysis::{Finding, Ledger};
use crate::handler::{Environment, Interpreter, Response, Sequel};
use crate::model::SessionId;
use crate::scenario::When;
use crate::schema::TableId;
use crate::server::{Error, Kind, LockWait, Result, Sandbox, Timeouts};
use crate::source::Diagnostic;
use crate::sql::{Condition, Row, SqlError};

/// How long an answer may take before the lock views are asked, and between two askings.
const POLL: Duration = Duration::from_millis(1);

/// InnoDB has broken any deadlock that it sees long before this.
const DEADLOCK_DETECTION: Duration = Duration::from_millis(100);

/// A server may have its lock views turned off.
const LONGEST_STEP: Duration = Duration::from_secs(90);

pub struct Lockstep<'s, 'scope> {
    remote: Remote<'s>,
    scope: &'scope Scope<'scope, 's>,
    answers: (Sender<Call<'s>>, Receiver<Call<'s>>),
    /// The statements that have not answered.
    running: Vec<Running>,
    /// What the lock views call each connection that has been used.
    connections: BTreeMap<i64, Connection>,
    woken: VecDeque<Connection>,
    /// The cancelled statements, and what each is to fail with.
    interruptions: Vec<(Connection, Condition)>,
    /// The connections whose applications wait for something other than the database.
    away: Vec<Connection>,
    /// The SQL of the blocked statements, which the runtime executes again whenever they may have moved.
    blocked_texts: FxHashMap<Connection, ArcStr>,
    log: Vec<Logged>,
}

/// What has been done on the server, from which a search tells what each step has touched.
pub enum Logged {
    Executed { connection: Connection, sql: ArcStr, progress: Progress },
    Closed(Connection),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Progress {
    Blocked,
    Failed { in_transaction: bool },
    Done { rows: u64, in_transaction: bool },
}

struct Running {
    connection: Connection,
    caller: Caller,
    /// Whether only the server's own timer can end its wait in the right way, as with `GET_LOCK`.
    times_out_itself: bool,
    wait: Option<LockWait>,
}

impl Running {
    fn is_in(&self, wait: &LockWait) -> bool {
        self.caller.id == Some(wait.waiter)
    }
}

impl<'s, 'scope> Lockstep<'s, 'scope> {
    pub fn new(sandbox: &'s Sandbox<'s>, scope: &'scope Scope<'scope, 's>) -> Result<Self> {
        Ok(Self {
            remote: Remote::new(sandbox, Timeouts::Withheld)?,
            scope,
            answers: mpsc::channel(),
            running: Vec::new(),
            connections: BTreeMap::new(),
            woken: VecDeque::new(),
            interruptions: Vec::new(),
            away: Vec::new(),
            blocked_texts: FxHashMap::default(),
            log: Vec::new(),
        })
    }

    /// Fails with the first thing that went wrong with the server.
    pub fn take_failure(&mut self) -> Result<()> {
        self.remote.take_failure()
    }

    pub fn has_failed(&self) -> bool {
        self.remote.has_failed()
    }

    pub fn take_log(&mut self) -> Vec<Logged> {
        std::mem::take(&mut self.log)
    }

    /// Closes a connection in the middle of its request. It must not be blocked.
    pub fn abandon(&mut self, connection: Connection) {
        self.interruptions.retain(|(other, _)| *other != connection);
        self.prepare_to_disconnect(connection);
        self.remote.take_aftermath(connection);
        self.disconnect(connection);
        self.woken.clear();
    }

    /// Gets ready for another run on the same sessions.
    pub fn forget_ledger(&mut self) -> Result<()> {
        self.remote.forget_ledger()
    }

    /// A statement counts as leaving its transaction open until its aftermath says otherwise.
    fn note(
        &mut self,
        connection: Connection,
        sql: ArcStr,
        outcome: std::result::Result<Option<u64>, &SqlError>,
    ) {
        let progress = match outcome {
            Ok(None) => Progress::Blocked,
            Ok(Some(rows)) => Progress::Done { rows, in_transaction: true },
            Err(_) => Progress::Failed { in_transaction: true },
        };
        self.log.push(Logged::Executed { connection, sql, progress });
    }

    fn running(&self, connection: Connection) -> Option<&Running> {
        self.running.iter().find(|running| running.connection == connection)
    }

    fn wait_of(&self, connection: Connection) -> Option<&LockWait> {
        self.running(connection)?.wait.as_ref()
    }

    fn run(
        &mut self,
        connection: Connection,
        kind: usize,
        handler: &mut Interpreter,
        environment: &mut impl Environment,
        response: &mut Response,
    ) -> std::result::Result<Execution, SqlError> {
        if self.remote.has_failed() {
            return Err(connection_failure());
        } else if self.running(connection).is_some() {
            return Ok(Execution::Blocked);
        } else if self.remote.visit(connection).is_some_and(|visit| visit.is_away()) {
            self.away.push(connection);
            return Ok(Execution::Blocked);
        } else if !self.remote.sandbox.experiment.programs[kind].goes_to_application() {
            // The lock views must know the session before its statement goes out.
            let opened = self.remote.open(connection).map(drop);
            self.remote.unless_failed(opened).ok_or_else(connection_failure)?;
        }
        let interruption = self.interruptions.extract_if(.., |(other, _)| *other == connection).next();
        match (self.remote.execute(connection, kind, handler, environment, response), interruption) {
            (Ok(Execution::Pending), _) => {
                self.dispatch(connection, self.remote.sandbox.times_out_itself(kind, handler));
                self.run(connection, kind, handler, environment, response)
            }
            (Err(_), Some((_, condition))) => Err(SqlError::interruption(condition)),
            (result, _) => result,
        }
    }

    /// Makes the call that `remote` has ready, and waits for all that it sets off.
    fn dispatch(&mut self, connection: Connection, times_out_itself: bool) {
        let mut call = self.remote.next_call(&Ledger::default()).expect("a call has been prepared");
        let caller = call.caller().expect("its session is open");
        self.connections.extend(caller.id.map(|id| (id, connection)));
        let answers = self.answers.0.clone();
        self.scope.spawn(move || {
            Remote::carry_out(&mut call);
            answers.send(call).ok()
        });
        self.running.push(Running { connection, caller, times_out_itself, wait: None });
        self.settle(None);
    }

    /// Waits until each statement has answered or is blocked, and the `ending` one has answered.
    fn settle(&mut self, ending: Option<Connection>) {
        let (mut start, mut last_seen) = (Instant::now(), Vec::new());
        while !self.running.is_empty() && !self.remote.has_failed() {
            if let Ok(call) = self.answers.1.recv_timeout(POLL) {
                self.take_answer(call);
                continue;
            } else if self.running.iter().any(|running| running.caller.is_listening.load(SeqCst)) {
                start = Instant::now();
                continue;
            }
            let waits = within_time(start).and_then(|()| self.remote.sandbox.run.waits());
            let Some(mut waits) = self.remote.unless_failed(waits) else { return };
            waits.retain(|wait| self.running.iter().any(|running| running.is_in(wait)));
            // The views are not read at one instant, so several waits must be seen twice alike.
            let is_steady = waits.len() == self.running.len() && (waits.len() == 1 || waits == last_seen);
            let is_over = ending.is_none_or(|connection| self.running(connection).is_none());
            if is_steady && is_over && !self.is_left_to_the_server(&waits, start.elapsed()) {
                return waits.into_iter().for_each(|wait| self.note_wait(wait));
            }
            last_seen = waits;
        }
    }

    /// An application that is away may be waiting for one that is held. So it is looked for only once none
    /// is, which also keeps an order from depending on how soon it comes back.
    fn next_back(&mut self) -> Option<Connection> {
        if self.away.is_empty() || self.remote.visiting().any(|connection| !self.away.contains(&connection)) {
            return None;
        }
        let start = Instant::now();
        for place in (0..self.away.len()).cycle() {
            let is_back = self.remote.visit(self.away[place])?.comes_back(start);
            if self.remote.unless_failed(is_back)? {
                return Some(self.away.remove(place));
            }
        }
        None
    }

    fn take_answer(&mut self, call: Call<'s>) {
        let place = self.running.iter().position(|running| Some(running.connection) == call.connection());
        let Running { connection, wait, .. } = self.running.remove(place.expect("the call was made"));
        if wait.is_some() && !self.woken.contains(&connection) {
            self.woken.push_back(connection);
        }
        self.remote.complete(call, &Ledger::default());
    }

    /// A statement that now waits for something else has been woken, and may have closed a cycle.
    fn note_wait(&mut self, wait: LockWait) {
        let Some(running) = self.running.iter_mut().find(|running| running.is_in(&wait)) else { return };
        let has_moved = running.wait.as_ref().is_some_and(|before| before.object != wait.object);
        if has_moved && !self.woken.contains(&running.connection) {
            self.woken.push_back(running.connection);
        }
        running.wait = Some(wait);
    }

    /// Whether the server is about to break a cycle of waits in its own way, after it has `lasted` so long.
    ///
    /// PostgreSQL reorders a lock's queue where that helps, so a cycle that runs through a queue may be no
    /// deadlock. InnoDB picks its victim at once, but follows only one blocker of each waiter. If that one is
    /// outside the cycle, it sees the deadlock only when that one has let go.
    fn is_left_to_the_server(&self, waits: &[LockWait], lasted: Duration) -> bool {
        let has_cycle = |through_queues| {
            let all: Vec<_> = waits.iter().collect();
            waits.iter().any(|wait| cycle(&all, vec![wait], through_queues).is_some())
        };
        let is_outside = |blocker: &i64| waits.iter().all(|wait| wait.waiter != *blocker);
        has_cycle(true)
            && match self.remote.sandbox.kind() {
                Kind::Postgres => !has_cycle(false),
                _ => {
                    lasted < DEADLOCK_DETECTION
                        || !waits.iter().flat_map(|wait| &wait.blockers).any(is_outside)
                }
            }
    }
}

fn within_time(start: Instant) -> Result<()> {
    if start.elapsed() < LONGEST_STEP {
        return Ok(());
    }
    let error = Diagnostic::new("a statement neither ends nor shows in the server's lock views");
    Err(Error::Unusable(error.help("on MySQL, `performance_schema` must list racelab's threads")))
}

/// Extends a `path` of waits to a cycle. A waiter is also blocked by those ahead of it in its queue.
fn cycle<'w>(waits: &[&'w LockWait], path: Vec<&'w LockWait>, through_queues: bool) -> Option<Vec<i64>> {
    let last = path.last()?;
    let is_next = |next: &&&LockWait| {
        last.blockers.contains(&next.waiter) && (through_queues || next.object != last.object)
    };
    waits.iter().filter(is_next).find_map(|&next| match path.iter().position(|&seen| seen == next) {
        Some(0) => Some(path.iter().map(|wait| wait.waiter).collect()),
        Some(_) => None,
        None => cycle(waits, [&path[..], &[next]].concat(), through_queues),
    })
}

impl Backend for Lockstep<'_, '_> {
    const HAS_OWN_COSTS: bool = true;

    fn connect(&mut self, database: usize) -> Connection {
        self.remote.connect(database)
    }

    fn execute(
        &mut self,
        connection: Connection,
        kind: usize,
        handler: &mut Interpreter,
        environment: &mut impl Environment,
        response: &mut Response,
    ) -> std::result::Result<Execution, SqlError> {
        let experiment = self.remote.sandbox.experiment;
        let sql = self.blocked_texts.remove(&connection).unwrap_or_else(|| {
            let text = handler.statement_text(&experiment.programs[kind], experiment.scenario.dialect);
            text.unwrap_or_default().into()
        });
        let result = self.run(connection, kind, handler, environment, response);
        let outcome = result
            .as_ref()
            .map(|&execution| (execution != Execution::Blocked).then_some(response.reply.count));
        if matches!(outcome, Ok(None)) {
            self.blocked_texts.insert(connection, sql.clone());
        }
        self.note(connection, sql, outcome);
        result
    }

    fn commit(&mut self, connection: Connection) -> std::result::Result<(), SqlError> {
        let result = self.remote.commit(connection);
        self.note(connection, "COMMIT".into(), result.as_ref().map(|()| Some(0)));
        self.settle(None);
        result
    }

    fn take_aftermath(&mut self, connection: Connection) -> Aftermath {
        let aftermath = self.remote.take_aftermath(connection);
        if let Some(Logged::Executed { connection: latest, progress, .. }) = self.log.last_mut()
            && let Progress::Failed { in_transaction } | Progress::Done { in_transaction, .. } = progress
            && *latest == connection
        {
            *in_transaction = aftermath.transaction.changes.is_some();
        }
        aftermath
    }

    fn take_sequel(&mut self, connection: Connection) -> Option<Sequel> {
        self.remote.take_sequel(connection)
    }

    fn holds_locks(&self, connection: Connection) -> bool {
        self.remote.holds_locks(connection)
    }

    fn prepare_to_disconnect(&mut self, connection: Connection) -> bool {
        if !self.remote.prepare_to_disconnect(connection) {
            self.dispatch(connection, false);
        }
        true
    }

    fn disconnect(&mut self, connection: Connection) {
        self.log.push(Logged::Closed(connection));
        self.away.retain(|&other| other != connection);
        self.blocked_texts.remove(&connection);
        self.remote.disconnect(connection);
    }

    fn next_woken(&mut self, database: usize) -> Option<Connection> {
        let place = self.woken.iter().position(|connection| connection.database == database);
        place.and_then(|place| self.woken.remove(place)).or_else(|| self.next_back())
    }

    fn describe_wait(&self, connection: Connection) -> Option<String> {
        let away = self.away.contains(&connection).then_some("something other than the database");
        self.wait_of(connection).map(|wait| wait.description).or(away).map(str::to_owned)
    }

    fn blockers(&self, connection: Connection) -> Vec<SessionId> {
        if self.away.contains(&connection) {
            return self
                .remote
                .visiting()
                .filter(|other| !self.away.contains(other))
                .map(|held| held.session)
                .collect();
        }
        let blockers = self.wait_of(connection).into_iter().flat_map(|wait| &wait.blockers);
        blockers.map(|id| self.connections.get(id).map_or(SessionId::MAX, |known| known.session)).collect()
    }

    fn lock_timeout(&self, connection: Connection) -> Option<Duration> {
        let running = self.running(connection)?;
        running.caller.lock_timeout.or(running.times_out_itself.then_some(LONGEST_STEP))
    }

    fn find_deadlock(&mut self, connection: Connection) -> Option<Vec<SessionId>> {
        let waits: Vec<_> = self.running.iter().filter_map(|running| running.wait.as_ref()).collect();
        let members = cycle(&waits, vec![self.wait_of(connection)?], false)?;
        let picks_victims = self.remote.sandbox.kind() == Kind::Postgres && !self.remote.has_failed();
        picks_victims.then(|| members.iter().map(|id| self.connections[id].session).collect())
    }

    fn interrupt(&mut self, connection: Connection, condition: Condition) {
        let Some(&Running { caller: Caller { id: Some(id), .. }, times_out_itself, .. }) =
            self.running(connection)
        else {
            return;
        };
        if !times_out_itself {
            self.interruptions.push((connection, condition));
            if let Some(application) = &self.remote.sandbox.application {
                application.interrupt(id, condition);
            }
            let cancelled = self.remote.sandbox.run.cancel(id);
            self.remote.unless_failed(cancelled);
        }
        self.settle(Some(connection));
    }

    fn violations(&mut self, when: When, moment: Moment, known: &dyn Fn(&str) -> bool) -> Vec<Finding> {
        self.remote.violations(when, moment, known)
    }

    fn may_have_changed(&mut self) -> bool {
        self.remote.may_have_changed()
    }

    fn committed_rows(&mut self, database: usize, table: TableId) -> Vec<Row> {
        self.remote.committed_rows(database, table)
    }
}

/// Whoever still waits is cut off, so that its thread ends.
impl Drop for Lockstep<'_, '_> {
    fn drop(&mut self) {
        if !self.running.is_empty() {
            self.remote.sandbox.run.disconnect().ok();
        }
    }
}
